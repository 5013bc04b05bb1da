from collections.abc import Iterator, Sequence

from inferdyno.render.blocks import Section
from inferdyno.render.charts.style import Chart
from inferdyno.spec.results import Run


def section(runs: Sequence[Run]) -> Section:
    return Section("Generation", [])


def figures(runs: Sequence[Run]) -> Iterator[tuple[str, list[Chart]]]:
    return iter(())
