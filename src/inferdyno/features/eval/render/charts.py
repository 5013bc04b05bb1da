"""Accuracy against latency, and memory over time."""

from collections import Counter
from collections.abc import Sequence
from pathlib import PureWindowsPath

from inferdyno.features.eval.render.wording import (
    Scored,
    figure_bounds,
    figure_name,
    figure_text,
    figure_value,
    model_title,
    percent,
    scored,
    sizes_text,
)
from inferdyno.render.cases import (
    interval_ms,
    precision_text,
    target_labels,
    valid_time_ms,
)
from inferdyno.render.charts.bars import whisker_note
from inferdyno.render.charts.scatter import LEFT_AND_UP, scatter_chart
from inferdyno.render.charts.style import TOOLTIP, Chart, Key, Spec, layered, log_axis, zero_axis
from inferdyno.render.origins import origin_text
from inferdyno.render.rankings import numbered, side_labels
from inferdyno.render.wording import timing
from inferdyno.spec.results import Result, Run

_TRACE_POINTS = 150
_POINTS_A_SYMBOL = 12
_MOST_TRACES = 8


def _point(pair: Scored, series: str, scale: float, *, with_machine: bool) -> Spec:
    result, accuracy = pair
    ms, value = valid_time_ms(result) or 0, figure_value(accuracy) or 0
    low, high = (
        (scale * end for end in bounds) if (bounds := figure_bounds(accuracy)) else (None, None)
    )
    five = "" if accuracy.top5 is None else f", top-5 {percent(accuracy.top5)}"
    where = f" on {result.system}" if with_machine else ""
    doubt = "suspect: " if accuracy.fault else ""
    tip = (
        f"{result.model}{where}",
        series,
        origin_text(result),
        timing(ms, interval_ms(result)),
        f"{figure_name(accuracy)} {figure_text(accuracy)}{five}",
        accuracy.fault,
    )
    return {
        "series": series,
        "name": f"{doubt}{model_title(result)} {precision_text(result)}{where}",
        "ms": ms,
        "score": scale * value,
        "low": low,
        "high": high,
        "tip": "\n".join(filter(None, tip)),
    }


def _data_text(run: Run) -> str:
    """Such as `200 images from val`. Another machine has the same data under another path."""
    name = PureWindowsPath(str(run.arguments.get("data") or "")).name  # It splits at both slashes.
    return sizes_text(scored(run.results)) + (f" from {name}" if name else "")


def tradeoff_charts(runs: Sequence[Run]) -> list[Chart]:
    """One for each figure and data set, since scores on different data cannot be ranked."""
    alike: dict[tuple[str, str], list[Scored]] = {}
    for run in runs:
        if pairs := [pair for pair in scored(run.results) if valid_time_ms(pair[0])]:
            data = _data_text(run)
            for pair in pairs:
                alike.setdefault((pair[1].figure, data), []).append(pair)
    sets = Counter(figure for figure, _ in alike)
    return [
        _tradeoff(valid, data, in_title=sets[figure] > 1) for (figure, data), valid in alike.items()
    ]


def _tradeoff(valid: Sequence[Scored], data: str, *, in_title: bool) -> Chart:
    """Each result, named by its model and by the precision that really ran."""
    first, results = valid[0][1], [result for result, _ in valid]
    name, is_share = figure_name(first), first.figure != "cosine"
    top, several = 100 if is_share else 1, len({result.system for result in results}) > 1
    labels = target_labels(results)
    rows = [_point(*each, top, with_machine=several) for each in zip(valid, labels, strict=True)]
    key = Key({label: result.engine for label, result in zip(labels, results, strict=True)})
    times = [row["ms"] for row in rows]
    x = log_axis("ms", f"Time per {first.noun}", [min(times) / 1.1, max(times) * 1.3], "time")
    ends = [row[end] for row in rows for end in ("low", "score", "high") if row[end] is not None]
    margin = 2 if is_share else max(0.1 * (1 - min(ends)), 0.001)
    domain = [max(0 if is_share else -1, min(ends) - margin), min(top, max(ends) + margin)]
    y = {
        "field": "score",
        "type": "quantitative",
        "title": f"{name}, %" if is_share else name,
        "scale": {"domain": domain, "nice": False},
        "axis": {"tickCount": 6},
    }
    title = f"{'Accuracy' if first.figure == 'top1' else name} against latency"
    title += f": {data}" if in_title else ""
    note = f"Scored on {data}. Up and to the left is better. {whisker_note(rows)}"
    return scatter_chart(title, note, rows, key, x, y, better=LEFT_AND_UP)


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
            seconds, mib = round(part[0, 0], 2), round(part[:, 1].max(), 1)
            tip = f"{label}\n{mib:,.0f} MiB at {seconds:g} s"
            rows.append({"series": label, "s": seconds, "mib": mib, "tip": tip})
            rows[-1]["size"] = 1 if len(rows) % _POINTS_A_SYMBOL else 45
    if not rows:
        return []
    colour, shape = Key({n: r.engine for n, r in zip(labels, traced, strict=True)}).channels(labels)
    encoding = {
        "x": zero_axis("s", "Seconds", max(row["s"] for row in rows) or 1, "plain"),
        "y": zero_axis("mib", "Resident MiB", 1.1 * max(row["mib"] for row in rows) or 1, "plain"),
        "color": colour,
    }
    size = {"field": "size", "type": "quantitative", "scale": None, "legend": None}
    points = {
        "mark": {"type": "point", "filled": True, "opacity": 1},
        "encoding": {"shape": shape, "size": size, "tooltip": TOOLTIP},
    }
    spec = layered(rows, 240, encoding, {"mark": {"type": "line", "strokeWidth": 1.5}}, points)
    note = "From the start of the process, through loading, to the last sample."
    return [Chart(f"Host memory: {traced[0].model}", note, spec)]
