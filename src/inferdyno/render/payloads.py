"""Tables and charts as the data that the page's scripts read."""

import json
from collections.abc import Iterable
from typing import Any

from inferdyno.render.blocks import Column, Table
from inferdyno.render.charts.style import ROW_HEIGHT, Chart, engine_colour, legend_width, theme


class Payloads:
    """Collects what the template comes across."""

    def __init__(self) -> None:
        self.stashed: list[str] = []

    def stash(self, block: Table | Chart) -> int:
        """Returns the number by which a script finds it."""
        self.stashed.append(_json(_table(block) if isinstance(block, Table) else _chart(block)))
        return len(self.stashed) - 1


def shared_json(engines: Iterable[str]) -> str:
    """What every table and chart needs."""
    return _json(
        {
            "colours": [(engine, engine_colour(engine)) for engine in sorted(engines)],
            "themes": {"light": theme(dark=False), "dark": theme(dark=True)},
            "rowHeight": ROW_HEIGHT,
        }
    )


def _json(data: dict[str, Any]) -> str:
    """With no `<`, so that no name can end the script element that holds it."""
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
