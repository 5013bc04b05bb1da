"""Accuracy against latency, and memory over time."""

from collections.abc import Sequence

from inferdyno.features.eval.render.wording import Scored, percent, top1_text
from inferdyno.render.cases import interval_ms, precision_of, valid_time_ms
from inferdyno.render.charts.style import TOOLTIP, Chart, Key, Spec, layered, log_axis, zero_axis
from inferdyno.render.rankings import numbered, side_labels
from inferdyno.render.wording import timing
from inferdyno.spec.results import Result

_TRACE_POINTS = 300
_MOST_TRACES = 8


def _series(result: Result) -> str:
    return f"{result.engine} {result.requested.device} {precision_of(result)}"


def tradeoff_charts(pairs: Sequence[Scored]) -> list[Chart]:
    """Each valid result, with its model's name beside the slowest of that model."""
    valid = [(result, accuracy) for result, accuracy in pairs if valid_time_ms(result)]
    if not valid:
        return []
    rows: list[Spec] = [
        {
            "series": _series(result),
            "model": result.model,
            "ms": (ms := valid_time_ms(result) or 0),
            "top1": 100 * (accuracy.top1 or 0),
            "low": 100 * (accuracy.top1_low or 0),
            "high": 100 * (accuracy.top1_high or 0),
            "tip": f"{result.model}\n{_series(result)}\n{timing(ms, interval_ms(result))}\n"
            f"Top-1 {top1_text(accuracy)}, top-5 {percent(accuracy.top5)}",
        }
        for result, accuracy in valid
    ]
    names = list({row["model"]: row for row in sorted(rows, key=lambda row: row["ms"])}.values())
    colour, shape = Key({_series(r): r.engine for r, _ in valid}).channels(
        r["series"] for r in rows
    )
    times = [row["ms"] for row in rows]
    x = log_axis("ms", "Time per image", [*times, max(times) * 1.5], "time")
    domain = [max(0, min(r["low"] for r in rows) - 2), min(100, max(r["high"] for r in rows) + 2)]
    y = {"type": "quantitative", "title": "Top-1, %", "scale": {"domain": domain, "nice": False}}
    label = {"type": "text", "align": "left", "dx": 9, "fontSize": 11, "limit": 140}
    spec = layered(
        rows,
        320,
        {"x": x},
        {
            "mark": {"type": "rule", "opacity": 0.45},
            "encoding": {"y": {**y, "field": "low"}, "y2": {"field": "high"}, "color": colour},
        },
        {
            "mark": {"type": "point", "filled": True, "size": 80, "opacity": 1},
            "encoding": {
                "y": {**y, "field": "top1"},
                "color": colour,
                "shape": shape,
                "tooltip": TOOLTIP,
            },
        },
        {
            "data": {"values": names},
            "mark": label,
            "encoding": {"y": {**y, "field": "top1"}, "text": {"field": "model"}},
        },
    )
    note = "Up and to the left is better. Whiskers are 95% intervals of top-1."
    return [Chart("Accuracy against latency", note, spec)]


def memory_charts(results: Sequence[Result]) -> list[Chart]:
    """The traces of one model. Each point is the highest of the readings behind it."""
    traced = [r for r in results if r.samples is not None and len(r.samples.trace)][:_MOST_TRACES]
    labels = numbered(side_labels(traced))
    rows: list[Spec] = []
    for result, label in zip(traced, labels, strict=True):
        assert result.samples is not None
        trace = result.samples.trace
        step = len(trace) // _TRACE_POINTS + 1
        for part in (trace[start : start + step] for start in range(0, len(trace), step)):
            rows.append(
                {"series": label, "s": round(part[0, 0], 2), "mib": round(part[:, 1].max(), 1)}
            )
    if not rows:
        return []
    colour, _ = Key({n: r.engine for n, r in zip(labels, traced, strict=True)}).channels(labels)
    encoding = {
        "x": zero_axis("s", "Seconds", max(row["s"] for row in rows) or 1, "plain"),
        "y": zero_axis("mib", "Resident MiB", 1.1 * max(row["mib"] for row in rows) or 1, "plain"),
        "color": colour,
    }
    spec = layered(rows, 240, encoding, {"mark": {"type": "line", "strokeWidth": 1.5}})
    note = "From the start of the process, through loading, to the last image."
    return [Chart(f"Host memory: {traced[0].model}", note, spec)]
