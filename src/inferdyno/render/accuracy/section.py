"""To be written."""

from collections.abc import Iterator, Sequence

from inferdyno.render.blocks import Section
from inferdyno.render.charts.style import Chart
from inferdyno.spec.results import Run


def section(runs: Sequence[Run]) -> Section:
    """Empty where no run has any."""
    return Section("Accuracy", ())


def figures(runs: Sequence[Run]) -> Iterator[tuple[str, list[Chart]]]:
    """The charts that `report` also writes as files, by name."""
    yield from ()
