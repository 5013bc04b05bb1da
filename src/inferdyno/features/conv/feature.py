"""What convolution libraries add to a run."""

from inferdyno.features.conv.analysis.contests import convolution_outcome, with_convolutions
from inferdyno.features.conv.passes import count_cases
from inferdyno.features.conv.render.section import figures, section
from inferdyno.features.conv.render.wording import run_answers
from inferdyno.measuring.feature import Feature
from inferdyno.runner.hooks import Pass

FEATURE = Feature(
    after_timing=(Pass(count_cases),),
    derive=with_convolutions,
    outcome=convolution_outcome,
    answer=run_answers,
    section=section,
    figures=figures,
)
