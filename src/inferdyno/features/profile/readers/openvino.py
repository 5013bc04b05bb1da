"""The performance counters of OpenVINO's benchmark_app: its CSV and JSON reports, and its log."""

import re
import statistics
from collections import Counter
from dataclasses import replace

import msgspec

from inferdyno.features.profile.readers.text import (
    CutOffError,
    TimeColumnError,
    amount,
    csv_layout,
    decode_json,
    lines_of,
    mark_of,
    unit_ms,
)
from inferdyno.reading.table import Row, rows_in
from inferdyno.spec.profiles import HOST, KernelTime, Profile, assemble

TITLE = "OpenVINO report"
SOURCE = "openvino-counters"
_CSV = csv_layout("layername", lambda names: "layerName" in names and len(names) > 1)
_PRINTED = re.compile(
    r"(?:\[ INFO \] )?(.*?) *(?:Status\.)?(EXECUTED|NOT_RUN|OPTIMIZED_OUT) *layerType: (\S*?) *"
    r"(?:execType: (.*?) *)?realTime( \(ms\))?: (\S+?) *cpu(?:.*execType: (.*))?"
)
_REAL_TIME = r"realTime(?: \(ms\))?"
_TIME_LABEL = re.compile(r"layerType: \S* +(?:execType: \S* +)?(\w+(?: ?\W\w+\W)?): [\d.:]+ +cpu")
_ADDED = ("Reorder", "Input_layout", "Output", "Result", "<Extra>")
_PRECISIONS = {"f32": "fp32", "f16": "fp16", "i8": "int8", "u8": "int8"}
_PLUGINS = {
    "myriad": r"Myriad",
    "npu": r"^(?:DPU|Shave|SW|DMA)$",
    "gpu": r"_gpu|^jit:ir|^ocl:|^reorder_data|__[fiu]\d+$",
    HOST: r"^(?:jit_|brg|gemm_|ref_|acl_|unknown_|winograd|CPU$)",
}
"""A report does not name its device, but each plugin has its own way of naming kernels."""


class _Layer(msgspec.Struct, rename={"ms": "real_time", "op": "node_type"}):
    name: str
    ms: float
    status: str = "EXECUTED"
    op: str = ""
    exec_type: str = ""


class _Request(msgspec.Struct):
    nodes: list[_Layer]


class _Report(msgspec.Struct):
    avg_performance: _Request | None = None
    detailed_performance: list[_Request] = []


def recognises(text: str) -> bool:
    """By its header, its printed counters, or the first step of its log."""
    printed = "layerType: " in text and ("realTime" in text or "execType: " in text)
    return printed or "[Step 1/11]" in text or bool(_CSV.find(text))


def recognises_json(top: str) -> bool:
    """By either report's key."""
    return bool(re.search(r'"(?:avg|detailed)_performance"\s*:', top))


def read(name: str, text: str) -> Profile:
    """A report with a block for each infer request gives their mean."""
    if _CSV.find(text):
        return _profile(name, _csv_requests(text))
    latency = _printed_latency(text)
    if not latency and (errors := re.findall(r"\[ ERROR \] (.+)", text)):
        return Profile(name, SOURCE, "failed", errors[0].strip())
    if requests := _printed_requests(text):
        return replace(_profile(name, requests), latency_ms=latency)
    if not latency:
        raise CutOffError("it ends before any time is given")
    return Profile(name, SOURCE, latency_ms=latency)


def read_json(name: str, text: str) -> Profile:
    """What `-json_stats` writes."""
    report: _Report = decode_json(text, _Report)
    requests = [report.avg_performance] if report.avg_performance else report.detailed_performance
    for layer in (layer for request in requests for layer in request.nodes):
        layer.ms = amount(layer.ms, f"the time of {layer.name}")
    return _profile(name, [request.nodes for request in requests])


def _csv_requests(text: str) -> list[list[_Layer]]:
    blocks: list[list[Row]] = []
    closed = True
    # The sorted report's last heading ends in a line break, inside its quotes.
    for row in rows_in(re.sub(r'\(%\)\n+"', '(%)"', text), _CSV):
        # A header within a block is a repeat, unless the layers start again under it.
        names = [first.cells.get("layerName") for block in blocks[-1:] for first in block[:1]]
        if row.first and (closed or row.cells.get("layerName") in names):
            blocks.append([])
            closed = False
        total = row.cells.get("layerName") == "Total" and not row.cells.get("execStatus")
        closed = closed or total or row.text.lstrip(' "').startswith("Total time")
        if not closed:
            blocks[-1].append(row)
    if not (blocks and closed):
        raise CutOffError("it has no Total line")
    rows = [row for block in blocks for row in block]
    cells = (row.cells.get(_clock(row), "") for row in rows)
    mark = mark_of(cells, rows[0].header.delimiter if rows else ";", own=";")

    def layer(row: Row) -> _Layer:
        cells, clock = row.cells, _clock(row)
        name, unit = cells.get("layerName", ""), clock.removeprefix("realTime").strip(" ()")
        ms = amount(cells.get(clock), f"the time of {name}", mark) * unit_ms(unit or "ms")
        status = cells.get("execStatus", "EXECUTED")
        return _Layer(name, ms, status, cells.get("layerType", ""), cells.get("execType", ""))

    return [[layer(row) for row in block] for block in blocks]


def _clock(row: Row) -> str:
    for title in row.header.names:
        if re.fullmatch(r"realTime(?: \([nuµm]?s\))?", title):
            return title
    raise TimeColumnError(row.header.names, "realTime (ms)")


def _printed_requests(text: str) -> list[list[_Layer]]:
    requests: list[list[_Layer]] = []
    layers: list[_Layer] = []
    for line in lines_of(text):
        if "layerType: " in line and len(line) < 1000 and (row := _PRINTED.match(line)):
            # Until 2022.2 times were microseconds, or in Python hours:minutes:seconds.
            parts = [amount(part, f"the time of {row[1]}") for part in row[6].split(":")]
            seconds = sum(part * 60**power for power, part in enumerate(parts[:-4:-1]))
            ms = seconds * 1e3 if len(parts) > 1 else parts[0] if row[5] else parts[0] / 1e3
            layers.append(_Layer(row[1].strip(), ms, row[2], row[3], row[4] or row[7] or ""))
        elif (label := _TIME_LABEL.search(line)) and not re.fullmatch(_REAL_TIME, label[1]):
            raise TimeColumnError([label[1]], "realTime (ms)")
        elif "Total time:" in line and layers:
            requests.append(layers)
            layers = []
    if layers:
        raise CutOffError("its counters have no total")
    return requests


def _printed_latency(text: str) -> dict[str, float]:
    labels = {"Median": "p50", "Latency": "p50", "Average": "mean", "AVG": "mean"}
    figures: dict[str, float] = {}
    pattern = r"\b(Median|Latency|Average|AVG|Min|Max|MIN|MAX): +([\d.]+) (ms|us)\b"
    for key, value, unit in re.findall(pattern, text):
        figures.setdefault(labels.get(key, key.lower()), amount(value, key) * unit_ms(unit))
    return figures


def _plugin(implementation: str) -> str | None:
    return next((name for name, sign in _PLUGINS.items() if re.search(sign, implementation)), None)


def _precision(implementation: str) -> str | None:
    """In a GPU kernel's name, a lone `f16` is a layout of 16 features."""
    found = re.search(r"(?i)_(fp?32|bf16|fp?16|[iu]8)$", implementation)
    if not found or (_plugin(implementation) != HOST and "__" not in implementation):
        return None
    return _PRECISIONS.get(found[1].lower(), found[1].lower())


def _profile(name: str, requests: list[list[_Layer]]) -> Profile:
    """Layers that were fused into others, or optimised away, are no kernels."""
    ran = [[row for row in rows if row.ms or row.status.endswith("EXECUTED")] for rows in requests]
    # An infer request that was never used lists every layer as not run.
    ran = [rows for rows in ran if any(row.ms for row in rows)]
    if not ran:
        return Profile(name, SOURCE, "failed", "No layer has a time: nothing ran.")
    calls: dict[tuple[str, int], list[_Layer]] = {}
    for rows in ran:
        # The log cuts names short, so that several layers may have the same one.
        seen = Counter[str]()
        for row in rows:
            seen[row.name] += 1
            calls.setdefault((row.name, seen[row.name]), []).append(row)
    plugins = Counter(filter(None, (_plugin(row.exec_type) for row in ran[0])))
    usual = max(plugins, key=plugins.__getitem__, default="unknown")
    kernels = []
    for same in calls.values():
        layer, added = same[0], same[0].op in _ADDED
        kernel = KernelTime(
            layer.name,
            op=layer.op or None,
            device=_plugin(layer.exec_type) or usual,
            ms=statistics.fmean(row.ms for row in same) * len(same) / len(ran),
            nodes=() if added or layer.name.endswith("...") else (layer.name,),
            counters={"execType": layer.exec_type} if layer.exec_type else {},
            count=1,
            precision=None if added else _precision(layer.exec_type),
            added=added,
        )
        kernels.append(kernel)
    return assemble(name, SOURCE, kernels)
