"""The performance counters of OpenVINO's benchmark_app: its CSV and JSON reports, and its log."""

import re
import statistics
from collections import Counter
from dataclasses import dataclass, replace

import msgspec

from inferdyno.features.profile.readers.text import (
    CutOffError,
    DamagedError,
    amount,
    decode_json,
    delimiter_of,
    lines_of,
    mark_of,
    split_csv,
    unit_ms,
)
from inferdyno.spec.profiles import HOST, KernelTime, Profile, assemble

TITLE = "OpenVINO report"
SOURCE = "openvino-counters"
_HEADER = re.compile(r"^(?=.*layerName)(?=.*realTime).*", re.MULTILINE)
_PRINTED = re.compile(
    r"(?:\[ INFO \] )?(.*?) *(?:Status\.)?(EXECUTED|NOT_RUN|OPTIMIZED_OUT) *layerType: (\S*?) *"
    r"(?:execType: (.*?) *)?realTime( \(ms\))?: (\S+?) *cpu(?:.*execType: (.*))?"
)
_ADDED = ("Reorder", "Input_layout", "Output", "Result", "<Extra>")
_PRECISIONS = {"f32": "fp32", "f16": "fp16", "i8": "int8", "u8": "int8"}
_PLUGINS = {
    "myriad": r"Myriad",
    "npu": r"^(?:DPU|Shave|SW|DMA)$",
    "gpu": r"_gpu|^jit:ir|^ocl:|^reorder_data|__[fiu]\d+$",
    HOST: r"^(?:jit_|brg|gemm_|ref_|acl_|unknown_|winograd|CPU$)",
}
"""A report does not name its device, but each plugin has its own way of naming kernels."""


@dataclass(frozen=True)
class _Layer:
    name: str
    status: str
    op: str
    implementation: str
    ms: float


class _Node(msgspec.Struct):
    name: str
    real_time: float
    node_type: str = ""
    status: str = "EXECUTED"
    exec_type: str = ""


class _Request(msgspec.Struct):
    nodes: list[_Node]


class _Report(msgspec.Struct):
    avg_performance: _Request | None = None
    detailed_performance: list[_Request] = []


def recognises(text: str) -> bool:
    """By its header, its printed counters, or the first step of its log."""
    if "layerName" in text and _HEADER.search(text):
        return True
    return ("layerType: " in text and "realTime" in text) or "[Step 1/11]" in text


def recognises_json(top: str) -> bool:
    """By either report's key."""
    return bool(re.search(r'"(?:avg|detailed)_performance"\s*:', top))


def read(name: str, text: str) -> Profile:
    """A report with a block for each infer request gives their mean."""
    if _HEADER.search(text):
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

    def layer(node: _Node) -> _Layer:
        ms = amount(node.real_time, f"the time of {node.name}")
        return _Layer(node.name, node.status, node.node_type, node.exec_type, ms)

    return _profile(name, [[layer(node) for node in request.nodes] for request in requests])


def _csv_requests(text: str) -> list[list[_Layer]]:
    blocks: list[list[dict[str, str]]] = []
    titles: list[str] = []
    delimiter, clock, closed = ";", "", True
    # The sorted report's last heading ends in a line break, inside its quotes.
    for line in lines_of(re.sub(r'\(%\)\n+"', '(%)"', text)):
        if _HEADER.match(line):
            delimiter = delimiter_of(line)
            titles, closed = split_csv(line.rstrip(delimiter), delimiter), False
            clock = next((title for title in titles if title.startswith("realTime")), "")
            if "layerName" not in titles or not clock:
                raise DamagedError("its header lacks layerName or realTime")
            blocks.append([])
        elif not closed:
            cells = split_csv(line, delimiter) or line.split(delimiter)
            row = dict(zip(titles, cells, strict=False))
            total = row.get("layerName") == "Total" and not row.get("execStatus")
            if total or cells[0].startswith("Total time"):
                closed = True
            elif any(cells):
                blocks[-1].append(row)
    if not closed:
        raise CutOffError("it has no Total line")
    unit = re.search(r"\((.+)\)", clock)
    scale = unit_ms(unit[1] if unit else "ms")
    mark = mark_of((row.get(clock, "") for block in blocks for row in block), delimiter)

    def layer(row: dict[str, str]) -> _Layer:
        name = row.get("layerName", "")
        ms = amount(row.get(clock), f"the time of {name}", mark) * scale
        status = row.get("execStatus", "EXECUTED")
        return _Layer(name, status, row.get("layerType", ""), row.get("execType", ""), ms)

    return [[layer(row) for row in block] for block in blocks]


def _printed_requests(text: str) -> list[list[_Layer]]:
    requests: list[list[_Layer]] = []
    layers: list[_Layer] = []
    for line in lines_of(text):
        if "layerType: " in line and len(line) < 1000 and (row := _PRINTED.match(line)):
            # Until 2022.2 times were microseconds, or in Python hours:minutes:seconds.
            parts = [amount(part, f"the time of {row[1]}") for part in row[6].split(":")]
            seconds = sum(part * 60**power for power, part in enumerate(parts[:-4:-1]))
            ms = seconds * 1e3 if len(parts) > 1 else parts[0] if row[5] else parts[0] / 1e3
            layers.append(_Layer(row[1].strip(), row[2], row[3], row[4] or row[7] or "", ms))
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
    plugins = Counter(filter(None, (_plugin(row.implementation) for row in ran[0])))
    usual = max(plugins, key=plugins.__getitem__, default="unknown")
    kernels = []
    for same in calls.values():
        layer, added = same[0], same[0].op in _ADDED
        kernel = KernelTime(
            layer.name,
            op=layer.op or None,
            device=_plugin(layer.implementation) or usual,
            ms=statistics.fmean(row.ms for row in same) * len(same) / len(ran),
            nodes=() if added or layer.name.endswith("...") else (layer.name,),
            counters={"execType": layer.implementation} if layer.implementation else {},
            count=1,
            precision=None if added else _precision(layer.implementation),
            added=added,
        )
        kernels.append(kernel)
    return assemble(name, SOURCE, kernels)
