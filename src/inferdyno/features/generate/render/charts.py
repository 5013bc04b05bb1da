"""Speed against fidelity, and each target's tokens a second."""

from collections.abc import Sequence

from inferdyno.features.generate.render.metrics import kl_text
from inferdyno.features.generate.render.wording import figures_of, load_text, standing
from inferdyno.render.cases import common_words, target_labels
from inferdyno.render.charts.bars import bar, labelled_bars, whisker_note, whiskers
from inferdyno.render.charts.scatter import LEFT_AND_UP, scatter_chart
from inferdyno.render.charts.style import Chart, Key, Spec, engine_colour, log_axis, zero_axis
from inferdyno.render.rankings import numbered
from inferdyno.render.wording import duration, figure
from inferdyno.spec.generation import ENDPOINT
from inferdyno.spec.results import Result

_NO_LOSS = 1e-4
"""A logarithmic axis has no zero, and no smaller KL changes a choice."""
_HEADROOM = 1.22
_WIDEST = 2
"""Three processes can give an interval that would flatten all else."""
_AXES = {
    "decode_tokens_per_s": ("Tokens a second", "plain"),
    "ttft_ms": ("Time to the first token", "time"),
    "total_tokens_per_s": ("Tokens a second, over all streams", "plain"),
}


def _labels(rows: Sequence[Result]) -> list[str]:
    if rows[0].engine == ENDPOINT:
        return [f"{row.model}, {load_text(row)}" for row in rows]
    several = len({row.model for row in rows}) > 1
    named = zip(rows, target_labels(rows), strict=True)
    return numbered([f"{row.model}: {label}" if several else label for row, label in named])


def _datum(row: Result, label: str, name: str) -> Spec:
    own = figures_of(row)
    value, low, high = (getattr(own, f"{name}{end}") for end in ("", "_low", "_high"))
    lines = (
        label,
        f"{figure(own.decode_tokens_per_s)} tokens a second",
        f"first token after {duration(own.ttft_ms or 0)}",
        own.kl is not None and f"KL {kl_text(own.kl)}",
        standing(row),
    )
    tip, about = "\n".join(line for line in lines if line), common_words([row])
    return {"value": value, "low": low, "high": high, "tip": tip, "about": about}


def _top(data: Sequence[Spec]) -> float:
    highest = max(datum["high"] or datum["value"] for datum in data)
    return float(min(highest, _WIDEST * max(datum["value"] for datum in data)))


def _remark(row: Result) -> str:
    """The longest bar need not be one to ship."""
    own = figures_of(row)
    return f", {standing(row)}" if own.picked or own.over_limits else ""


def _bars(title: str, rows: Sequence[Result], name: str, labels: Sequence[str] = ()) -> Chart:
    axis, kind = _AXES[name]
    show, better = (duration, "Shorter") if kind == "time" else (figure, "Longer")
    data = [
        {
            **_datum(row, label, name),
            "label": label,
            "colour": engine_colour(row.engine),
            "text": show(getattr(row.generation, name)) + _remark(row),
        }
        for row, label in zip(rows, labels or _labels(rows), strict=True)
    ]
    x = zero_axis("value", axis, _HEADROOM * _top(data), kind)  # type: ignore[arg-type]
    spec = labelled_bars(data, "value", bar(x), *whiskers(data))
    return Chart(title, f"{better} is better. {whisker_note(spec['data']['values'])}", spec)


def decode_chart(title: str, rows: Sequence[Result], labels: Sequence[str] = ()) -> Chart:
    """A bar of tokens a second for each row."""
    return _bars(title, rows, "decode_tokens_per_s", labels)


def _tradeoff(title: str, rows: Sequence[Result], limit: float) -> Chart:
    several = len({row.model for row in rows}) > 1
    data = [
        {
            **_datum(row, label, "decode_tokens_per_s"),
            "series": row.engine,
            "name": f"{row.model if several else row.engine} {row.actual.precision}"
            + (" (pick)" if figures_of(row).picked else ""),
            "kl": max(figures_of(row).kl or 0, _NO_LOSS),
        }
        for row, label in zip(rows, _labels(rows), strict=True)
    ]
    top, limit = 1.08 * _top(data), max(limit, _NO_LOSS)
    is_cut = any((datum["high"] or 0) > top for datum in data)
    data = [{**datum, "high": datum["high"] and min(datum["high"], top)} for datum in data]
    kls = [_NO_LOSS / 2, 2 * limit, *(3 * datum["kl"] for datum in data)]
    x = log_axis("kl", "KL from the reference, nats a token", kls, "plain")
    line = {
        "data": {"values": [{"kl": limit}]},
        "mark": {"type": "rule", "strokeDash": [2, 3], "opacity": 0.6},
        "encoding": {"y": None},
    }
    note = (
        f"Up and to the left is better. The dotted line is the limit of {limit:g}, and a KL under "
        f"{_NO_LOSS:g} is drawn at that. {whisker_note(data)}"
    )
    note += " One that reaches the top runs off the scale." if is_cut else ""
    y, key = (
        zero_axis("value", "Tokens a second", top, "plain"),
        Key({r.engine: r.engine for r in rows}),
    )
    return scatter_chart(title, note, data, key, x, y, better=LEFT_AND_UP, behind=[line])


def generation_charts(title: str, rows: Sequence[Result], limit: float) -> dict[str, Chart]:
    """By the name of its file, for rows that have speeds. The one that shows the pick is first."""
    charts = {}
    checked = [row for row in rows if figures_of(row).kl is not None]
    if any((figures_of(row).kl or 0) > _NO_LOSS for row in checked):
        charts["fidelity"] = _tradeoff(f"Speed against fidelity: {title}", checked, limit)
    charts["decode"] = decode_chart(f"Decode: {title}", rows)
    charts["first_token"] = _bars(f"First token: {title}", rows, "ttft_ms")
    if rows[0].engine == ENDPOINT and all(figures_of(row).total_tokens_per_s for row in rows):
        charts["total"] = _bars(f"All streams: {title}", rows, "total_tokens_per_s")
    return charts
