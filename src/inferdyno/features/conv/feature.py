"""What convolution libraries add to a run. Drawing them needs SciPy, so that loads late."""

from collections.abc import Iterable, Sequence

from inferdyno.features.conv.analysis.contests import convolution_outcome, with_convolutions
from inferdyno.features.conv.passes import count_cases
from inferdyno.measuring.feature import Feature
from inferdyno.render.blocks import Section
from inferdyno.render.charts.style import Chart
from inferdyno.runner.hooks import Pass
from inferdyno.spec.results import Run


def _section(runs: Sequence[Run]) -> Section:
    if not any(run.selector or any(row.library for row in run.results) for run in runs):
        return Section("Convolutions", ())
    from inferdyno.features.conv.render.section import section

    return section(runs)


def _figures(runs: Sequence[Run]) -> Iterable[tuple[str, list[Chart]]]:
    from inferdyno.features.conv.render.section import figures

    return figures(runs)


FEATURE = Feature(
    after_timing=(Pass(count_cases),),
    derive=with_convolutions,
    outcome=convolution_outcome,
    section=_section,
    figures=_figures,
)
