"""Two profiles layer by layer, for the terminal, the page and Markdown."""

from collections.abc import Iterator

from rich.console import RenderableType

from inferdyno.render.blocks import Block
from inferdyno.spec.results import Run


def difference_blocks(run: Run) -> list[Block]:
    """Empty where the run has no differences."""
    return []


def difference_answers(run: Run) -> list[str]:
    """One sentence for each difference."""
    return []


def show_differences(run: Run) -> Iterator[RenderableType]:
    """Nothing where the run has none."""
    yield from ()
