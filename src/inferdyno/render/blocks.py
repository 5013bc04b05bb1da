"""The parts that a section of the page is made of. All text is plain: the page escapes it."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from inferdyno.render.charts.style import Chart

NOT_RANKED = object()
"""Stands for a mismatch's timing in a number column, so that no sorting can put it first."""
REFERENCE = object()
"""Stands in a number column for the row that the others are compared with."""
MISSING = {-1: "not measured", -2: "not ranked", -3: "reference"}
"""What a number column says for each place that has no text."""


@dataclass(frozen=True)
class Column:
    """Distinct texts in sorting order, and each row's place among them.

    The browser thus sorts whole numbers and searches few strings, however many rows there are.
    A place of -1 is no value, -2 is `NOT_RANKED`, and -3 is `REFERENCE`.
    """

    title: str
    texts: tuple[str, ...]
    places: tuple[int, ...]
    kind: str
    """`number`, `text`, `name`, `prose` (wraps), `engine` (has a swatch), `status` (has a
    badge) or `words` (for the filter, and not the CSV). The CSV has a number's digits apart from
    its unit, and a range as two columns."""
    menu: bool = False
    """The table offers a menu that filters by this column. Menus of one name move together."""
    hidden: bool = False
    """It is not shown, but the filter, its menu and the CSV have it."""
    identifies: bool = False
    """On a phone and in print it is part of the row's name, wherever it stands."""
    searched: bool = True
    """The filter's words are looked for in it."""


@dataclass(frozen=True)
class Table:
    """Sortable, filterable and paged. A column of text that is empty in every row is left out."""

    title: str
    columns: Sequence[Column]
    note: str = ""
    main: str = ""
    """The title of the main figure: by default the number before a `95% interval`, or else the
    first. The columns before it name the row, and a phone keeps them in view."""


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
    """A menu that shows one option at a time. With one option there is no menu.

    It moves with every other menu of its label, a table's too. Print shows all its options.
    """

    label: str
    options: Sequence[tuple[str, "Block"]]

    @property
    def menu(self) -> tuple[str, ...]:
        """Neighbours with equal menus show it once."""
        return (self.label, *(name for name, _ in self.options))


Block = Table | Charts | Facts | Choice


@dataclass(frozen=True)
class Section:
    """A heading, an entry in the page's menu, and blocks. One with no blocks is left out."""

    title: str
    blocks: Sequence[Block]
    about: str = ""
    """Words that are true of all that it shows, for the filter."""

    @property
    def anchor(self) -> str:
        """Its name in the page's address."""
        return self.title.lower().replace(" ", "-")


def number_column(title: str, values: Iterable[Any], show: Callable[[Any], str]) -> Column:
    """Sorts by value, which may be a tuple. None reads "not measured"."""
    known: list[Any] = [None if isinstance(v, float) and math.isnan(v) else v for v in values]
    texts: list[str] = []
    places: dict[object, int] = {NOT_RANKED: -2, REFERENCE: -3}
    for value in sorted(set(known) - {None, *places}):
        text = show(value)
        if text not in texts[-1:]:
            texts.append(text)
        places[value] = len(texts) - 1
    rows = tuple(places.get(value, -1) for value in known)
    return Column(title, tuple(texts), rows, "number")


def change_column(
    title: str, values: Iterable[Any], show: Callable[[Any], str], references: Sequence[bool]
) -> list[Column]:
    """A number column that names the rows that are references. None if no row has a change."""
    marked = (REFERENCE if is_it else v for v, is_it in zip(values, references, strict=True))
    return if_measured(number_column(title, marked, show))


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


def unshown(column: Column) -> Column:
    """For the filter and the CSV alone."""
    return replace(column, hidden=True)


def if_varied(*columns: Column) -> list[Column]:
    """Shows the columns that tell rows apart. One with the same text in every row is `unshown`."""
    return [
        column if is_varied else unshown(column)
        for column in columns
        if (is_varied := len(set(column.places)) > 1) or (column.texts and column.kind != "number")
    ]


def chart_menu(label: str, charts: Sequence[Chart]) -> Choice:
    """One chart at a time, by its title."""
    return Choice(label, [(c.title.removeprefix(f"{label}: "), Charts([c])) for c in charts])
