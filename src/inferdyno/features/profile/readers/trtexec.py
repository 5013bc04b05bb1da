"""trtexec's layer profiles and timings, exported as JSON or printed in its log."""

import re
import statistics
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from inferdyno.features.profile.readers.text import (
    CutOffError,
    DamagedError,
    TimeColumnError,
    amount,
    decode_json,
    lines_of,
    spans_of,
)
from inferdyno.spec.codes import Code
from inferdyno.spec.profiles import KernelTime, Profile, assemble
from inferdyno.spec.target import Notice

TITLE = "trtexec file"
_PROFILE, _TIMING = "trtexec-profile", "trtexec-timing"
_TABLE = re.compile(r"=== Profile \((\d{1,15}) iterations ?\) ===")
_PREFIX = re.compile(r"\s*(?:\[[\d/:-]+\] )?(?:\[[IVWE]\])?")
_TITLES = re.compile(r"Time ?\(ms\)|Avg\.|Median|Time ?\(?%")
_FIGURE = r"(?:[\d.]+(?:e[-+]\d+)?|-?nan)"
_ADDED = re.compile(
    r"^Reformatting CopyNode|(?:input|output) reformatter \d+$| (?:to|from) nvm$| finish$| copy$"
)
_PLACEHOLDER = re.compile(r"\(Unnamed Layer\* \d+\)|^ONNXTRT_|^__my[el]|_myl\d")
_PARTS = {"computeMs": "compute", "h2dMs": "h2d", "inMs": "h2d", "d2hMs": "d2h", "outMs": "d2h"}
_DLA_WAIT = Notice(
    Code.HOST_SIDE_TIMES,
    "The DLA runs on its own, so its time shows in the copy that waits for it (`from nvm`).",
)


class _Layer(msgspec.Struct, rename="camel"):
    name: str | None = None
    count: int | None = None
    time_ms: float | None = None
    average_ms: float | None = None


def recognises(text: str) -> bool:
    """By its first or last line, or its table of layers."""
    signs = ("&&&& RUNNING TensorRT", "&&&& FAILED TensorRT", "=== Performance summary ===")
    return any(sign in text for sign in signs) or bool(_TABLE.search(text))


def recognises_json(top: str) -> bool:
    """By the keys of either file."""
    keys = r'"(?:averageMs|timeMs|latencyMs|computeMs)"\s*:|\A\s*\[\s*\{\s*"count"'
    return top.lstrip().startswith("[") and bool(re.search(keys, top))


def read_json(name: str, text: str) -> Profile:
    """What `--exportProfile` or `--exportTimes` writes."""
    if re.search(r'"(?:latencyMs|computeMs)"\s*:', text):
        return _timings(name, decode_json(text, list[dict[str, Any]]))
    rows: list[_Layer] = decode_json(text, list[_Layer])
    count = next((int(amount(r.count, "the count")) for r in rows if r.count is not None), None)
    layers = []
    for row in rows if count != 0 else ():
        if row.name is not None:
            mean = row.average_ms
            if mean is None and not re.search(r'"(?:timeMs|averageMs)"', text):
                raise TimeColumnError(decode_json(text, list[dict[str, Any]])[-1], "averageMs")
            if mean is None and count:
                mean = amount(row.time_ms, f"the time of {row.name}") / count
            layers.append((row.name, amount(mean, f"the time of {row.name}")))
    return _profile(name, layers, inferences=count)


def read(name: str, text: str) -> Profile:
    """The console's log, with `--dumpProfile` or without. Of several runs, the last counts."""
    runs = text.count("&&&& RUNNING TensorRT")
    text = text[max(text.rfind("&&&& RUNNING TensorRT"), 0) :]
    if "&&&& FAILED" in text:
        error = re.search(r"\[E\] (.+)", text)
        return Profile(name, _PROFILE, "failed", error[1].strip() if error else "trtexec failed.")
    gpu = re.search(r"Selected Device: (.+)", text)
    several = Notice(Code.SEVERAL_RUNS, f"The last of the log's {runs} runs is shown.")
    fields: dict[str, Any] = {
        "latency_ms": _printed_latency(text),
        "hardware": gpu[1].strip() if gpu else None,
        "warnings": (several,) if runs > 1 else (),
    }
    if tables := list(_TABLE.finditer(text)):
        count = int(tables[-1][1])
        layers = _printed_layers(text[tables[-1].end() :], count) if count else []
        return _profile(name, layers, inferences=count, **fields)
    if fields["latency_ms"]:
        queries = re.search(r"Timing trace has (\d{1,15}) queries", text)
        return Profile(name, _TIMING, inferences=int(queries[1]) if queries else None, **fields)
    if "&&&& PASSED" in text:
        raise DamagedError("trtexec ran no inference, as with --skipInference or --buildOnly")
    raise CutOffError("it ends before any time is given")


def _timings(name: str, rows: list[dict[str, Any]]) -> Profile:
    def column(key: str) -> list[float]:
        return [amount(str(row.get(key, "")), f"an inference's {key}") for row in rows]

    if not rows or not {"latencyMs", "computeMs"} & rows[0].keys():
        raise DamagedError("its first inference has no latencyMs")
    latency = statistics_of(column("latencyMs" if "latencyMs" in rows[0] else "computeMs"))
    parts = {f"{_PARTS[k]}_mean": statistics.fmean(column(k)) for k in _PARTS if k in rows[0]}
    return Profile(name, _TIMING, latency_ms={**latency, **parts}, inferences=len(rows))


def statistics_of(times_ms: Sequence[float]) -> dict[str, float]:
    """A percentile is given only if the sample has a 95% chance of holding a call beyond it."""
    figures = {"mean": statistics.fmean(times_ms)}
    if len(times_ms) > 1:
        spread = float(np.std(times_ms, ddof=1))
        figures |= {"std": spread, "min": min(times_ms), "max": max(times_ms)}
    for percent in (50, 90, 95, 99):
        if (percent / 100) ** len(times_ms) <= 0.05:
            figures[f"p{percent}"] = float(np.percentile(times_ms, percent))
    return figures


def _printed_latency(text: str) -> dict[str, float]:
    figures = {}
    if line := re.search(r"(?:\] |^)Latency: (min = .*)", text, re.MULTILINE):
        for key, value in re.findall(r"(min|max|mean|median|\(\d+%\)) = (\S+) ms", line[1]):
            label = "p50" if key == "median" else f"p{key[1:-2]}" if "%" in key else key
            figures[label] = amount(value, f"the {key} latency")
    # Before TensorRT 8, each figure had a line of its own.
    elif block := re.search(r"\] Host [Ll]atency\n((?:.*\n?){1,4})", text):
        for key, value in re.findall(r"\] (min|max|mean|median): (\S+) ms", block[1]):
            figures["p50" if key == "median" else key] = amount(value, f"the {key} latency")
    for title, part in (
        ("GPU Compute Time", "compute"),
        ("H2D Latency", "h2d"),
        ("D2H Latency", "d2h"),
    ):
        if mean := re.search(rf"{title}: min = .*?mean = (\S+) ms", text):
            figures[f"{part}_mean"] = amount(mean[1], title)
    return figures


def _printed_layers(text: str, count: int) -> list[tuple[str, float]]:
    """Since TensorRT 8.6 the name comes last. The total has more digits than the mean."""
    lines = (_PREFIX.sub("", line, count=1).strip() for line in lines_of(text))
    header = next(lines, "")
    width = len(re.findall(r"\((?:ms|%)\)|%", header))
    titles = [title[0] for title in spans_of(header)]
    if "Layer" in titles and len(titles) > width + 1:
        raise TimeColumnError(
            [t for t in titles if not re.search(r"Layer|\(ms\)|%", t)], "Time(ms)"
        )
    if not width or not _TITLES.search(header):
        raise CutOffError("its table of layers has no header")
    name_first = header.startswith("Layer")
    layers: list[tuple[str, float]] = []
    for line in lines:
        cells = line.rsplit(maxsplit=width) if name_first else line.split(maxsplit=width)
        if len(cells) <= width:
            continue
        layer, figures = (cells[0], cells[1:]) if name_first else (cells[-1], cells[:-1])
        if all(re.fullmatch(_FIGURE, figure) for figure in figures):
            if layer == "Total":
                return layers
            # With few iterations, the mean's four decimals are finer than the total's two.
            finer = figures[1] if count < 100 and width > 1 and len(figures[1]) > 4 else None
            ms = amount(finer or figures[0], f"the time of {layer}")
            layers.append((layer, ms if finer else ms / count))
    raise CutOffError("its table of layers has no Total line")


def _profile(name: str, layers: Sequence[tuple[str, float]], **fields: Any) -> Profile:
    if not layers:
        return Profile(name, _PROFILE, "failed", "The profile lists no layers: nothing ran.")
    # Myelin's fused nodes on the GPU are written in braces too.
    dla = any(layer.endswith((" to nvm", " from nvm")) for layer, _ in layers)
    kernels = []
    for layer, ms in layers:
        added = bool(_ADDED.search(layer))
        on_dla = layer.startswith("{") and not added and (dla or "ForeignNode" not in layer)
        device, nodes = "dla" if on_dla else "cuda", () if added else _nodes(layer)
        kernels.append(KernelTime(layer, device=device, ms=ms, nodes=nodes, count=1, added=added))
    if dla:
        fields["warnings"] = (*fields.get("warnings", ()), _DLA_WAIT)
    if any(kernel.device == "dla" for kernel in kernels):
        fields["split_by"] = tuple(k.name for k in kernels if k.device == "cuda" and not k.added)
    return assemble(name, _PROFILE, kernels, **fields)


def _nodes(layer: str) -> tuple[str, ...]:
    """A fused layer's name lists what went into it. Of a foreign node, only its two ends."""
    inside = re.sub(r"^\{(?:ForeignNode\[(.*)\]|(.*))\}$", r"\1\2", layer)
    parts = re.split(r" \+ | \|\| |, ?|\.\.\.|\bPWN\(", inside)
    names = (part.rstrip(")") if part.count(")") > part.count("(") else part for part in parts)
    return tuple(dict.fromkeys(name for name in names if name and not _PLACEHOLDER.search(name)))
