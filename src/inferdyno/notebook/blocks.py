"""The tables and charts of a run's page, which a notebook shows too."""

from collections.abc import Iterator

from inferdyno.measuring.registry import PAGE_ORDER, features
from inferdyno.render.blocks import Block
from inferdyno.render.page import filled, opened
from inferdyno.spec.results import Run


def blocks_of(run: Run) -> Iterator[Block]:
    """In the page's order, with every option of each menu."""
    for feature in features(PAGE_ORDER):
        if feature.section:
            yield from opened(filled(feature.section([run]).blocks))
