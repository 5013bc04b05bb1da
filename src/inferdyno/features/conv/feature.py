"""What convolution libraries add to a run."""

from inferdyno.features.conv.analysis.contests import convolution_outcome, with_convolutions
from inferdyno.features.conv.passes import count_cases
from inferdyno.features.conv.render.section import figures, section
from inferdyno.measuring.feature import Feature
from inferdyno.runner.hooks import Pass

FEATURE = Feature(
    after_timing=(Pass(count_cases),),
    derive=with_convolutions,
    outcome=convolution_outcome,
    section=section,
    figures=figures,
)
