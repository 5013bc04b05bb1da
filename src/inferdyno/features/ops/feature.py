"""What an operator sweep adds to a run."""

from inferdyno.features.ops.analysis import with_ceilings
from inferdyno.features.ops.render.leaders import sweep_answers
from inferdyno.features.ops.render.section import figures, section
from inferdyno.measuring.feature import Feature

FEATURE = Feature(derive=with_ceilings, answer=sweep_answers, section=section, figures=figures)
