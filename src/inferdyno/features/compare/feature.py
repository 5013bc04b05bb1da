"""What a margin adds to a run."""

from inferdyno.features.compare.analysis import (
    comparison_outcome,
    comparison_policy,
    with_comparisons,
)
from inferdyno.features.compare.render.section import figures, section
from inferdyno.features.compare.render.wording import answers
from inferdyno.measuring.feature import Feature

FEATURE = Feature(
    policy=comparison_policy,
    derive=with_comparisons,
    outcome=comparison_outcome,
    answer=answers,
    section=section,
    figures=figures,
)
