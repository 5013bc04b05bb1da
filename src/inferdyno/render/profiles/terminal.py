"""To be written."""

from collections.abc import Iterator

from rich.console import RenderableType

from inferdyno.spec.results import Run


def show_profiles(run: Run) -> Iterator[RenderableType]:
    """Nothing where the run has none."""
    yield from ()
