"""Tables and charts as the data that the page's scripts read."""

import json
from collections.abc import Iterable
from typing import Any

from inferdyno.render.blocks import Column, Table
from inferdyno.render.charts.style import ROW_HEIGHT, Chart, engine_colour, legend_width, theme


class Payloads:
    """Collects what the template comes across."""

    def __init__(self) -> None:
        self._stashed: list[dict[str, Any]] = []

    def stash(self, block: Table | Chart) -> int:
        """Returns the number by which a script finds it."""
        self._stashed.append(_table(block) if isinstance(block, Table) else _chart(block))
        return len(self._stashed) - 1

    def json(self, engines: Iterable[str]) -> str:
        """With no `<`, so that no name can end the script element that holds it."""
        data = {
            "payloads": self._stashed,
            "colours": [(engine, engine_colour(engine)) for engine in sorted(engines)],
            "themes": {"light": theme(dark=False), "dark": theme(dark=True)},
            "rowHeight": ROW_HEIGHT,
        }
        return json.dumps(data, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")


def _column(column: Column) -> dict[str, Any]:
    """Places that are all zero are left out."""
    return {**vars(column), "places": column.places if any(column.places) else None}


def _table(table: Table) -> dict[str, Any]:
    return {
        "title": table.title,
        "main": table.main,
        "total": len(table.columns[0].places),
        "columns": list(map(_column, table.columns)),
    }


def _chart(chart: Chart) -> dict[str, Any]:
    return {
        "title": chart.title,
        "note": chart.note,
        "spec": chart.spec,
        "minWidth": chart.min_width,
        "legendWidth": legend_width(chart.spec),
    }
