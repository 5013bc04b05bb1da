"""The page's section on operator sweeps."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from inferdyno.features.ops.render.leaders import Lead, leads
from inferdyno.features.ops.render.overview import (
    heatmap_charts,
    lead_charts,
    overall_charts,
    system_charts,
)
from inferdyno.features.ops.render.points import (
    Point,
    pooled_ms,
    sweep_points,
    whole_sweeps,
)
from inferdyno.features.ops.render.scaling import roofline_charts, scaling_charts
from inferdyno.render.blocks import (
    Block,
    Charts,
    Choice,
    Section,
    Table,
    chart_menu,
    if_measured,
    if_varied,
    number_column,
    text_column,
    unshown,
)
from inferdyno.render.cases import (
    date_text,
    grouped,
    moment,
    operator_results,
    shape_text,
)
from inferdyno.render.charts.lines import CAUTION, trend_charts, trend_row
from inferdyno.render.charts.style import Chart, Key, Spec
from inferdyno.render.metrics import GFLOPS, INTERVAL, ROOFLINE, TYPICAL, metric_columns
from inferdyno.render.tables import date_columns, detail_columns, target_columns
from inferdyno.render.wording import duration, duration_range, flop_count, ratio_range, times
from inferdyno.spec.results import Result, Run
from inferdyno.spec.words import count


def operator_table(results: Sequence[Result]) -> Table:
    """Every operator result."""
    targets, note = target_columns(results)
    cached = {True: "yes", False: "no", None: None}
    names = [text_column("Operator", (r.operator for r in results), menu=True)]
    if any(r.model != r.operator for r in results):
        names.insert(0, text_column("Case", (r.model for r in results), "name"))
    columns = [
        names[0],
        *targets,
        *metric_columns(results, TYPICAL, INTERVAL, GFLOPS, ROOFLINE),
        text_column("In cache", (cached[r.cache_resident] for r in results)),
        number_column("FLOPs", (r.flops for r in results), flop_count),
        *names[1:],
        text_column("Shape", map(shape_text, results)),
        *date_columns(results),
        *detail_columns(results),
    ]
    if any(r.status == "ok" and r.latency_ms.typical is None for r in results):
        note += "A row imported with no typical latency shows its mean."
    return Table("Results", columns, note.strip())


def leader_table(leads: Sequence[Lead]) -> Table:
    """The two fastest engines on each operator."""
    won = ((lead.shapes_won, lead.shapes) for lead in leads)
    columns = [
        *if_varied(text_column("Machine", (lead.system for lead in leads), menu=True)),
        text_column("Operator", (lead.operator for lead in leads), menu=True),
        *if_varied(text_column("Precision", (lead.precision for lead in leads), menu=True)),
        text_column("Fastest", (lead.first for lead in leads), "engine", menu=True),
        number_column("Lead", (lead.ratio for lead in leads), times),
        *if_measured(number_column("95% interval", (x.bounds for x in leads), ratio_range)),
        text_column("Margin", (lead.margin for lead in leads), "status"),
        text_column("Next", (lead.second for lead in leads), "engine"),
        number_column("Shapes won", won, lambda pair: f"{pair[0]} of {pair[1]}"),
        number_column("Lead on the largest", (lead.largest_ratio for lead in leads), times),
    ]
    note = (
        "The lead is a geometric mean over the shapes that both measured on one machine. On small "
        "shapes it is mostly the cost of a call, so see the largest shape too."
    )
    return Table("Leaders", columns, note)


def operator_trends(points: Sequence[Point], key: Key) -> list[Chart]:
    """One for each machine and operator that was swept at several times."""
    charts = []
    by_operator = grouped(points, lambda point: (point.result.system, point.operator))
    for (system, operator), members in sorted(by_operator.items()):
        if len({point.result.timestamp for point in members}) < 2:
            continue
        by_series = grouped(members, lambda point: point.series)
        rows = [row for series in by_series.values() for row in _sweep_rows(series)]
        # An imported file may date each row, but a sweep's series share one place on the axis.
        for alike in grouped(rows, lambda row: row["sweep"]).values():
            start = min(row["at"] for row in alike)
            for row in alike:
                row |= {"at": start, "operator": operator, "system": system}
        note = f"The geometric mean of the shapes that all of a line's sweeps hold. {CAUTION}"
        charts += trend_charts(f"{operator} on {system}", note, rows, key)
    return charts


def trend_table(trends: Sequence[Chart]) -> Table:
    """The points of `operator_trends`."""
    rows = [row for chart in trends for row in chart.spec["data"]["values"]]
    dates = (date_text(datetime.fromtimestamp(row["at"], UTC).isoformat()) for row in rows)
    bounds = (row["low"] and (row["low"], row["high"]) for row in rows)
    columns = [
        text_column("Operator", (row["operator"] for row in rows), menu=True),
        *if_varied(text_column("Machine", (row["system"] for row in rows), menu=True)),
        text_column("Series", (row["series"] for row in rows), "engine"),
        unshown(text_column("Precision", (row["precision"] for row in rows))),
        text_column("Sweep", (row["name"] for row in rows)),
        text_column("Measured (UTC)", dates),
        number_column("Time", (row["y"] for row in rows), duration),
        number_column("95% interval", bounds, duration_range),
        number_column("Shapes", (row["shapes"] for row in rows), str),
    ]
    return Table("Trends", columns, "Each row is a point of a trend: a geometric mean of shapes.")


def _sweep_rows(points: Sequence[Point]) -> list[Spec]:
    """A file that several sweeps were appended to holds each shape several times."""
    seen = Counter[tuple[int, str]]()
    sweeps: dict[tuple[int, int], dict[str, tuple[datetime, Point]]] = {}
    for point in points:
        if when := moment(point.result.timestamp):
            seen[point.run, point.shape] += 1
            sweep = sweeps.setdefault((point.run, seen[point.run, point.shape]), {})
            sweep[point.shape] = when, point
    widest = max(sweeps.values(), key=len, default={})
    sweeps = {key: sweep for key, sweep in sweeps.items() if sweep.keys() & widest.keys()}
    shared = set.intersection(*map(set, sweeps.values())) if len(sweeps) > 1 else set()
    if not shared:
        return []
    rows = []
    for number, sweep in sweeps.items():
        moments, members = zip(*(sweep[shape] for shape in shared), strict=True)
        about = count(len(shared), "shape")
        first = members[0].result
        row = trend_row(points[0].series, min(moments), *pooled_ms(members), about, first)
        rows.append(
            {**row, "sweep": number, "shapes": len(shared), "precision": points[0].precision}
        )
    return rows


def section(runs: Sequence[Run]) -> Section:
    """Empty where no run holds operators."""
    rows = operator_results(runs)
    if not rows:
        return Section("Operators", ())
    points = sweep_points(rows)
    key = Key({point.series: point.result.engine for point in points})
    whole = whole_sweeps(runs, points)
    scaling = [
        (operator, Charts(charts))
        for operator, members in grouped(points, lambda point: point.operator).items()
        if (charts := scaling_charts(operator, members, key))
    ]
    found, trends = leads(whole), operator_trends(points, key)
    blocks: list[Block] = [
        Charts(lead_charts(found, key)),
        leader_table(found),
        operator_table([result for _, result in rows]),
        # With one series, how it scales says more than its mean.
        Charts(heatmap_charts(points) if found else []),
        Choice("Operator", scaling),
        chart_menu("Roofline", roofline_charts(runs, points, key)),
        Charts([] if found else heatmap_charts(points)),
        Charts(overall_charts(points, key, with_scaling=len(scaling) > 1)),
        Charts(system_charts(whole, key)),
        Choice("Trend of", [(c.title.removeprefix("Trend: "), Charts([c])) for c in trends]),
        trend_table(trends),
    ]
    return Section("Operators", blocks)


def figures(runs: Sequence[Run]) -> Iterator[tuple[str, list[Chart]]]:
    """The charts that `report` also writes as files, by name."""
    points = sweep_points(operator_results(runs))
    key = Key({point.series: point.result.engine for point in points})
    for operator, members in grouped(points, lambda point: point.operator).items():
        yield f"scaling_{operator}", scaling_charts(operator, members, key)
    yield "engine_comparison_overall", overall_charts(points, key)
    yield "operator_heatmap", heatmap_charts(points)
    whole = whole_sweeps(runs, points)
    yield "system_comparison", system_charts(whole, key)
    yield "operator_leads", lead_charts(leads(whole), key)
    yield "operator_trend", operator_trends(points, key)
    yield "roofline", roofline_charts(runs, points, key)
