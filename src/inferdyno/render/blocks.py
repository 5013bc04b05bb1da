"""The parts that a section of the page is made of. All text is plain: the page escapes it."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from inferdyno.render.charts.style import Chart

NOT_RANKED = object()
"""Stands for a mismatch's timing in a number column, so that no sorting can put it first."""


@dataclass(frozen=True)
class Column:
    """Distinct texts in sorting order, and each row's place among them.

    The browser thus sorts whole numbers and searches few strings, however many rows there are.
    A place of -1 is no value, and -2 is `NOT_RANKED`.
    """

    title: str
    texts: tuple[str, ...]
    places: tuple[int, ...]
    kind: str
    """`number`, `text`, `prose` (wraps), `name` (wraps on a phone), `engine` (has a swatch) or
    `status` (has a badge)."""
    menu: bool = False
    """The table offers a menu that filters by this column."""


@dataclass(frozen=True)
class Table:
    """Sortable, filterable and paged. A column of text that is empty in every row is left out."""

    title: str
    columns: Sequence[Column]
    note: str = ""


@dataclass(frozen=True)
class Charts:
    """Side by side where there is room."""

    charts: Sequence[Chart]


@dataclass(frozen=True)
class Facts:
    """Named values, then a command that can be copied."""

    pairs: Sequence[tuple[str, str]]
    command: str = ""


@dataclass(frozen=True)
class Choice:
    """A menu that shows one option at a time. With one option there is no menu."""

    label: str
    options: Sequence[tuple[str, "Block"]]


Block = Table | Charts | Facts | Choice


@dataclass(frozen=True)
class Section:
    """A heading, an entry in the page's menu, and blocks. One with no blocks is left out."""

    title: str
    blocks: Sequence[Block]


def number_column(title: str, values: Iterable[Any], show: Callable[[Any], str]) -> Column:
    """Sorts by value, which may be a tuple. None reads "not measured"."""
    known = [None if isinstance(v, float) and math.isnan(v) else v for v in values]
    texts: list[str] = []
    places: dict[object, int] = {NOT_RANKED: -2}
    for value in sorted(
        {value for value in known if value is not None and value is not NOT_RANKED}
    ):
        text = show(value)
        if text not in texts[-1:]:
            texts.append(text)
        places[value] = len(texts) - 1
    rows = tuple(places.get(value, -1) for value in known)
    return Column(title, tuple(texts), rows, "number")


def _natural_order(text: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text.casefold()), text


def text_column(
    title: str, values: Iterable[str | None], kind: str = "text", *, menu: bool = False
) -> Column:
    """Sorts as people do: `batch=4` before `batch=16`. None is an empty cell."""
    cells = list(values)
    texts = tuple(sorted(filter(None, set(cells)), key=_natural_order))
    places = {text: place for place, text in enumerate(texts)}
    return Column(title, texts, tuple(places.get(cell or "", -1) for cell in cells), kind, menu)


def if_measured(*columns: Column) -> list[Column]:
    """The columns that have a value in some row."""
    return [column for column in columns if column.texts]


def if_varied(*columns: Column) -> list[Column]:
    """The columns that tell rows apart."""
    return [column for column in columns if len(set(column.places)) > 1]


def chart_menu(label: str, charts: Sequence[Chart]) -> Choice:
    """One chart at a time, by its title."""
    return Choice(label, [(c.title.removeprefix(f"{label}: "), Charts([c])) for c in charts])
