"""Accuracy against latency, and memory over time."""

from collections.abc import Sequence

from inferdyno.features.eval.render.wording import (
    Scored,
    figure_bounds,
    figure_name,
    figure_text,
    figure_value,
    model_title,
    percent,
)
from inferdyno.render.cases import grouped, interval_ms, precision_text, valid_time_ms
from inferdyno.render.charts.style import TOOLTIP, Chart, Key, Spec, layered, log_axis, zero_axis
from inferdyno.render.rankings import numbered, side_labels
from inferdyno.render.wording import timing
from inferdyno.spec.accuracy import Accuracy
from inferdyno.spec.results import Result

_TRACE_POINTS = 300
_MOST_TRACES = 8


def _series(result: Result) -> str:
    return f"{result.engine} {result.requested.device} {precision_text(result)}"


def _point(result: Result, accuracy: Accuracy, scale: float) -> Spec:
    ms, value = valid_time_ms(result) or 0, figure_value(accuracy) or 0
    low, high = figure_bounds(accuracy) or (value, value)
    five = "" if accuracy.top5 is None else f", top-5 {percent(accuracy.top5)}"
    return {
        "series": _series(result),
        "model": model_title(result),
        "ms": ms,
        "score": scale * value,
        "low": scale * low,
        "high": scale * high,
        "tip": f"{result.model}\n{_series(result)}\n{timing(ms, interval_ms(result))}\n"
        f"{figure_name(accuracy)} {figure_text(accuracy)}{five}",
    }


def tradeoff_charts(pairs: Sequence[Scored]) -> list[Chart]:
    """One for each figure."""
    valid = (pair for pair in pairs if valid_time_ms(pair[0]))
    return list(map(_tradeoff, grouped(valid, lambda pair: pair[1].figure).values()))


def _tradeoff(valid: Sequence[Scored]) -> Chart:
    """Each result, with its model's name beside the slowest of that model."""
    first = valid[0][1]
    name, is_share = figure_name(first), first.figure != "cosine"
    top = 100 if is_share else 1
    rows = [_point(result, accuracy, top) for result, accuracy in valid]
    names = list({row["model"]: row for row in sorted(rows, key=lambda row: row["ms"])}.values())
    colour, shape = Key({_series(r): r.engine for r, _ in valid}).channels(
        r["series"] for r in rows
    )
    times = [row["ms"] for row in rows]
    x = log_axis("ms", f"Time per {first.noun}", [*times, max(times) * 1.5], "time")
    lowest, highest = min(r["low"] for r in rows), max(r["high"] for r in rows)
    margin = 2 if is_share else max(0.1 * (1 - lowest), 0.001)
    domain = [max(0 if is_share else -1, lowest - margin), min(top, highest + margin)]
    axis = f"{name}, %" if is_share else name
    y = {"type": "quantitative", "title": axis, "scale": {"domain": domain, "nice": False}}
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
                "y": {**y, "field": "score"},
                "color": colour,
                "shape": shape,
                "tooltip": TOOLTIP,
            },
        },
        {
            "data": {"values": names},
            "mark": label,
            "encoding": {"y": {**y, "field": "score"}, "text": {"field": "model"}},
        },
    )
    note = "Up and to the left is better. Whiskers are 95% intervals."
    return Chart(f"{'Accuracy' if first.figure == 'top1' else name} against latency", note, spec)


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
    note = "From the start of the process, through loading, to the last sample."
    return [Chart(f"Host memory: {traced[0].model}", note, spec)]
