"""A profile's charts: its slowest kernels, its operators, and the order of its devices."""

from collections.abc import Sequence
from itertools import cycle, groupby

from inferdyno.features.profile.render import wording
from inferdyno.features.profile.render.wording import percent, shortened, time_text
from inferdyno.render.charts.bars import bar, labelled_bars
from inferdyno.render.charts.style import (
    TOOLTIP,
    Chart,
    Spec,
    Unit,
    layered,
    row_axis,
    rows_height,
    zero_axis,
)
from inferdyno.render.rankings import numbered
from inferdyno.spec.profiles import HOST, KernelTime, Profile
from inferdyno.spec.words import count

_BARS = 10
_LABEL = 72
_PIECES = 2000
_ADDED = "added by the engine"
# Okabe and Ito's, with the host always in the first.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
_GREY = "#888888"


def profile_charts(profile: Profile, name: str) -> list[Chart]:
    """Empty for a profile with no kernels. `name` tells it from the report's others."""
    if profile.status != "ok" or not profile.total_ms:
        return _counter_chart(profile, name) if profile.status == "ok" else []
    return [
        _kernel_chart(profile, name),
        *_operator_chart(profile, name, profile.total_ms),
        *_device_chart(profile, name, profile.total_ms),
    ]


def _kind(kernel: KernelTime) -> str:
    return _ADDED if kernel.added else kernel.device or "kernel"


def _colour(profile: Profile, shown: Sequence[str]) -> Spec:
    others = [device for device in profile.devices if device != HOST]
    palette = {HOST: _COLOURS[0], **dict(zip(others, cycle(_COLOURS[1:]), strict=False))}
    kinds = list(dict.fromkeys(shown))
    scale = {"domain": kinds, "range": [palette.get(kind, _GREY) for kind in kinds]}
    return {"field": "kind", "type": "nominal", "scale": scale, "legend": {"title": None}}


def _bars(rows: list[Spec], title: str, unit: Unit, colour: Spec) -> Spec:
    labels = numbered(wording.told_apart([row["label"] for row in rows], _LABEL))
    rows = [{**row, "label": label} for row, label in zip(rows, labels, strict=True)]
    x = zero_axis("value", title, max(row["value"] for row in rows) * 1.32, unit)
    return labelled_bars(rows, "value", bar(x, colour))


def _axis_title(profile: Profile) -> str:
    time = "Estimated time" if profile.estimated else "Time"
    return f"{time} in the whole log" if profile.per == "log" else f"{time} per inference"


def _kernel_chart(profile: Profile, name: str) -> Chart:
    shown = [kernel for kernel in wording.slowest_first(profile)[:_BARS] if kernel.ms]
    rows = []
    for kernel in shown:
        text = f"{time_text(kernel.ms or 0)}, {percent(kernel.share)}"
        lines = (kernel.name, text, kernel.op, kernel.shapes, ", ".join(kernel.nodes))
        tip = "\n".join(shortened(line, 200) for line in dict.fromkeys(lines) if line)
        bar = {"value": kernel.ms, "text": text, "kind": _kind(kernel), "about": kernel.device}
        rows.append({"label": kernel.name, "tip": tip, **bar})
    covered = percent(sum(kernel.share or 0 for kernel in shown))
    note = f"{len(shown)} of {count(len(profile.kernels), 'kernel')}, with {covered} of the time."
    colour = _colour(profile, [_kind(kernel) for kernel in shown])
    return Chart(
        f"Slowest kernels: {name}", note, _bars(rows, _axis_title(profile), "time", colour)
    )


def _operator_chart(profile: Profile, name: str, total_ms: float) -> list[Chart]:
    sums = wording.by_operator(profile)
    rows = []
    for op, ms, kernels in sums[:_BARS]:
        text = f"{time_text(ms)}, {percent(ms / total_ms)}"
        tip = f"{op}\n{text}\n{count(kernels, 'kernel')}"
        devices = " ".join({k.device or "": None for k in profile.kernels if k.op == op})
        rows.append({"label": op, "value": ms, "text": text, "tip": tip, "about": devices})
    if not rows:
        return []
    note = f"{len(rows)} of {count(len(sums), 'operator')}, each summed over its kernels."
    spec = _bars(rows, _axis_title(profile), "time", {"value": "#44aa99"})
    return [Chart(f"Operators: {name}", note, spec)]


def _device_chart(profile: Profile, name: str, total_ms: float) -> list[Chart]:
    """A lane for each device, with its unbroken runs of kernels end to end."""
    rows: list[Spec] = []
    start = 0.0
    for device, members in groupby(profile.kernels, lambda kernel: kernel.device):
        kernels = list(members)
        ms = sum(kernel.ms or 0 for kernel in kernels)
        if device in profile.devices:
            part = profile.devices[device]
            label = f"{device}: {count(part.subgraphs, 'subgraph')}, {percent(part.share)}"
            names = shortened(", ".join(dict.fromkeys(k.op or k.name for k in kernels)), 200)
            tip = f"{device}\n{count(len(kernels), 'kernel')}, {time_text(ms)}\n{names}"
            # A piece that splits the graph may take no time, and must still be seen.
            end = start + max(ms, total_ms / 400)
            rows.append({"label": label, "kind": device, "from": start, "to": end, "tip": tip})
        start += ms
    if len(profile.devices) < 2 or len(rows) > _PIECES:
        return []
    labels = list(dict.fromkeys(row["label"] for row in rows))
    encoding = {
        "x": zero_axis("from", _axis_title(profile), total_ms * 1.005, "time"),
        "x2": {"field": "to"},
        "color": {**_colour(profile, list(profile.devices)), "legend": None},
    }
    spec = layered(
        rows,
        rows_height(len(labels)),
        {"y": row_axis(labels), "tooltip": TOOLTIP},
        {"mark": {"type": "bar", "size": 14}, "encoding": encoding},
    )
    return [Chart(f"Devices: {name}", "Kernels end to end, in the order of their source.", spec)]


def _counter_chart(profile: Profile, name: str) -> list[Chart]:
    """Of the first counter that is ever above zero."""
    readings = [
        (key, value, kernel)
        for kernel in profile.kernels
        for key, value in kernel.counters.items()
        if not isinstance(value, str) and value > 0
    ]
    if not readings:
        return []
    first = readings[0][0]
    highest = sorted((row for row in readings if row[0] == first), key=lambda row: -row[1])[:_BARS]
    rows = []
    for _, value, kernel in highest:
        text = wording.reading(value)
        tip = f"{shortened(kernel.name, 200)}\n{text}"
        rows.append({"label": kernel.name, "value": value, "text": text, "tip": tip})
    unit = profile.counter_units.get(first)
    title = f"{first} ({unit})" if unit else first
    spec = _bars(rows, title, "count" if highest[0][1] > 1e4 else "plain", {"value": _COLOURS[0]})
    return [Chart(f"Counters: {name}", "The highest readings. The file has no times.", spec)]
