"""The page's section on histories."""

from collections.abc import Iterator, Sequence

from inferdyno.features.history.analysis import measured
from inferdyno.features.history.render import bounds_text, remark
from inferdyno.render.blocks import (
    REFERENCE,
    Block,
    Charts,
    Section,
    Table,
    if_measured,
    number_column,
    text_column,
)
from inferdyno.render.cases import common_words
from inferdyno.render.charts.lines import banded_lines, heights, point_row
from inferdyno.render.charts.style import Chart, Key, log_axis
from inferdyno.render.wording import change
from inferdyno.spec.history import History
from inferdyno.spec.results import Run


def _title(run: Run) -> str:
    return f"{' '.join(run.arguments.get('models', ()))} over {run.arguments.get('git')}"


def _table(run: Run, history: History) -> Table:
    points = [point for point in history.commits if point.ratio or point.reason]
    anchors = [remark(history, point) == "anchor" for point in points]
    ratios = (REFERENCE if is_it else p.ratio for p, is_it in zip(points, anchors, strict=True))
    bounds = (
        REFERENCE if is_it else (p.low, p.high) if p.low and p.high else None
        for p, is_it in zip(points, anchors, strict=True)
    )
    columns = [
        text_column("Commit", (point.commit[:8] for point in points), "name"),
        text_column("Subject", (point.subject for point in points)),
        number_column("Against the anchor", ratios, change),
        number_column("95% interval", bounds, lambda ends: bounds_text(*ends)),
        text_column("Finding", (remark(history, point) for point in points)),
        *if_measured(text_column("Reason", (point.reason for point in points))),
    ]
    return Table(_title(run), columns, "Each commit took turns with the anchor.")


def _chart(run: Run, history: History) -> Iterator[Chart]:
    if len(measured(history)) < 2:
        return
    engine = next(row.engine for row in run.results)
    rows = [
        point_row(
            engine,
            place,
            point.ratio,
            (point.low, point.high) if point.low and point.high else None,
            (f"{point.commit[:8]} {point.subject}", change(point.ratio), remark(history, point)),
        )
        for place, point in enumerate(history.commits)
        if point.ratio
    ]
    # Hashes are hexadecimal unless a run folder was edited, so nothing else enters the expression.
    names = {row["x"]: "".join(filter(str.isalnum, row["tip"][:7])) for row in rows}
    labels = " : ".join(f"datum.value == {at} ? '{name}'" for at, name in names.items())
    x = {
        "field": "x",
        "type": "quantitative",
        "title": "Commit, oldest first",
        "scale": {"domain": [-0.5, len(history.commits) - 0.5], "nice": False},
        "axis": {
            "values": list(names),
            "labelExpr": f"{labels} : ''",
            "labelAngle": -60,
            "labelOverlap": False,
        },
    }
    y = log_axis("y", "Latency over the anchor's", heights(rows), "plain")
    y["axis"]["labelExpr"] += " + '×'"
    note = "Lines join the commits that were measured."
    yield Chart(f"History: {_title(run)}", note, banded_lines(rows, Key({engine: engine}), x, y))


def _charts(runs: Sequence[Run]) -> list[Chart]:
    return [chart for run in runs if run.history for chart in _chart(run, run.history)]


def section(runs: Sequence[Run]) -> Section:
    """Empty where no run is a history."""
    tables: list[Block] = [_table(run, run.history) for run in runs if run.history]
    about = common_words(row for run in runs if run.history for row in run.results)
    return Section("History", [Charts(_charts(runs)), *tables], about)


def figures(runs: Sequence[Run]) -> Iterator[tuple[str, list[Chart]]]:
    """The charts that `report` also writes as files, by name."""
    yield "history", _charts(runs)
