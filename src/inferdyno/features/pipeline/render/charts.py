"""Charts of pipelines: stacked stages, mAP against FPS, and memory over time."""

from inferdyno.features.detection.render import map_text
from inferdyno.features.pipeline.render.wording import Named, fps_range, frame_rate, frame_stages_ms
from inferdyno.render.cases import precision_text, target_labels
from inferdyno.render.charts.bars import whisker_note
from inferdyno.render.charts.scatter import RIGHT_AND_UP, scatter_chart
from inferdyno.render.charts.style import (
    TOOLTIP,
    Chart,
    Key,
    Spec,
    layered,
    log_axis,
    row_axis,
    rows_height,
    zero_axis,
)
from inferdyno.render.wording import duration, figure, target_label
from inferdyno.spec.pipeline import STAGES

_STAGE_COLOURS = ("#888888", "#e69f00", "#009e73", "#56b4e9", "#cc79a7", "#0072b2", "#d55e00")
_LONG_RUN_S = 10


def stage_chart(named: Named, where: str) -> Chart:
    """A bar for each scenario, fastest first."""
    ordered = sorted(named, key=lambda pair: -(pair[1].fps or 0))
    rows, ends = [], []
    for label, row in ordered:
        stages, start = frame_stages_ms(row), 0.0
        for stage, ms in stages.items():
            tip = f"{label}\n{stage}: {duration(ms)}, {ms / sum(stages.values()):.0%}"
            rows.append(
                {"label": label, "stage": stage, "from": start, "to": start + ms, "tip": tip}
                | {"about": target_label(row)}
            )
            start += ms
        ends.append({"label": label, "from": start, "text": f"{figure(frame_rate(row)[0])} FPS"})
    top = 1.25 * max(end["from"] for end in ends)  # type: ignore[operator, type-var]
    colour = {
        "field": "stage",
        "type": "nominal",
        "scale": {"domain": STAGES, "range": _STAGE_COLOURS},
        "legend": {"title": None, "columns": 4},
    }
    spec = layered(
        rows,
        rows_height(len(ends)),
        {
            "y": row_axis(label for label, _ in ordered),
            "x": zero_axis("from", "Time per frame", top, "time"),
        },
        {
            "mark": {"type": "bar", "size": 14},
            "encoding": {"x2": {"field": "to"}, "color": colour, "tooltip": TOOLTIP},
        },
        {
            "data": {"values": ends},
            "mark": {"type": "text", "align": "left", "dx": 6},
            "encoding": {"text": {"field": "text"}},
        },
    )
    return Chart(f"Stages{where}", "The mean frame of one stream. Shorter is better.", spec)


def accuracy_charts(named: Named, where: str) -> list[Chart]:
    """A point for each scenario that has a mAP."""
    rows: list[Spec] = [
        {
            "series": series,
            "name": f"{row.scenario} {precision_text(row)}".strip(),
            "fps": frame_rate(row)[0],
            "map": row.accuracy.map,
            "low": row.accuracy.map_low,
            "high": row.accuracy.map_high,
            "engine": row.engine,
            "tip": f"{label}\nmAP {map_text(row.accuracy)} on {row.accuracy.samples:,} images\n"
            f"{figure(frame_rate(row)[0])} FPS (95%: {fps_range(row) or 'no interval'})",
        }
        for (label, row), series in zip(named, target_labels([r for _, r in named]), strict=True)
        if row.accuracy and row.accuracy.map is not None and frame_rate(row)[0]
    ]
    if not rows:
        return []
    speeds = [row["fps"] * margin for row in rows for margin in (0.9, 1.1)]
    top = 1.15 * max(0.01, *(row["high"] or row["map"] for row in rows))
    chart = scatter_chart(
        f"mAP against FPS{where}",
        f"Higher and further right is better. {whisker_note(rows)}",
        rows,
        Key({row["series"]: row["engine"] for row in rows}),
        log_axis("fps", "Frames per second", speeds, "plain"),
        zero_axis("map", "mAP", top, "plain"),
        better=RIGHT_AND_UP,
    )
    return [chart]


def memory_charts(named: Named, where: str) -> list[Chart]:
    """A line for each scenario that ran alone for long enough to show a trend."""
    rows: list[Spec] = [
        {"label": label, "s": seconds, "mib": mib, "tip": f"{label}\n{mib:,.0f} MiB"}
        for label, row in named
        if row.pipeline and row.pipeline.sustained
        if row.pipeline.sustained.duration_s >= _LONG_RUN_S
        for seconds, mib in row.pipeline.sustained.memory_trace
    ]
    if not rows:
        return []
    encoding = {
        "x": zero_axis("s", "Seconds", max(row["s"] for row in rows), "plain"),
        "y": zero_axis("mib", "Resident MiB", 1.1 * max(row["mib"] for row in rows), "plain"),
        "color": {"field": "label", "type": "nominal", "legend": {"title": None}},
    }
    line = {"mark": {"type": "line"}, "encoding": {"detail": {"field": "label"}}}
    points = {"mark": {"type": "circle", "size": 16}, "encoding": {"tooltip": TOOLTIP}}
    spec = layered(rows, 220, encoding, line, points)
    return [Chart(f"Memory{where}", "Each scenario run alone, over all its streams.", spec)]
