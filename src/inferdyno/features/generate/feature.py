"""What language models and servers add to a run."""

from inferdyno.features.generate.analysis import generation_outcome, with_generation
from inferdyno.features.generate.analysis_pick import generation_policy
from inferdyno.features.generate.passes import read_bandwidths
from inferdyno.features.generate.render.section import figures, section
from inferdyno.features.generate.render.wording import answers
from inferdyno.measuring.feature import Feature
from inferdyno.runner.hooks import Pass

FEATURE = Feature(
    after_timing=(Pass(read_bandwidths),),
    policy=generation_policy,
    derive=with_generation,
    outcome=generation_outcome,
    answer=answers,
    section=section,
    figures=figures,
)
