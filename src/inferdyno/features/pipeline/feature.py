"""What a pipeline adds to a run."""

from inferdyno.features.pipeline.analysis import pipeline_outcome, with_pipelines
from inferdyno.features.pipeline.passes import stream_cases
from inferdyno.features.pipeline.render.section import figures, section
from inferdyno.features.pipeline.render.wording import answers
from inferdyno.measuring.feature import Feature
from inferdyno.runner.hooks import Pass

FEATURE = Feature(
    after_timing=(Pass(stream_cases),),
    derive=with_pipelines,
    outcome=pipeline_outcome,
    answer=answers,
    section=section,
    figures=figures,
)
