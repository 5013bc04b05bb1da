"""The page's charts as Altair objects."""

from __future__ import annotations

import json
import textwrap
from typing import TYPE_CHECKING

from inferdyno.host.extras import require
from inferdyno.notebook.blocks import blocks_of
from inferdyno.render.blocks import Charts
from inferdyno.render.charts.style import Chart, Spec, at_width
from inferdyno.render.rankings import numbered
from inferdyno.spec.results import Run

if TYPE_CHECKING:
    import altair

_WIDTH = 480
_NOTE_LETTERS = 90


def _spec(chart: Chart) -> Spec:
    """With no theme, since Altair cannot combine charts that have one."""
    note = textwrap.wrap(chart.note, _NOTE_LETTERS)
    title = {"text": chart.title, "subtitle": note, "anchor": "start"}
    whole = {**at_width(chart.spec, max(_WIDTH, chart.min_width)), "title": title}
    plain: Spec = json.loads(json.dumps(whole))
    return plain


def charts(run: Run) -> dict[str, altair.LayerChart]:
    """By title."""
    library = require("altair", "notebook", "Run.charts()")
    found = [chart for b in blocks_of(run) if isinstance(b, Charts) for chart in b.charts]
    return {
        title: library.Chart.from_dict(_spec(chart))
        for title, chart in zip(numbered([chart.title for chart in found]), found, strict=True)
    }
