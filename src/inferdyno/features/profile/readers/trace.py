"""ONNX Runtime's traces, and our own, streamed: memory grows by a few numbers for each event."""

import math
import re
import statistics
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from inferdyno.features.profile.readers.json_stream import stream_items
from inferdyno.features.profile.readers.onnx_nodes import Node, device_of, kernel_of
from inferdyno.features.profile.readers.text import DamagedError, TimeColumnError, amount, unit_ms
from inferdyno.features.profile.readers.trtexec import statistics_of
from inferdyno.features.profile.readers.tvm import device_of as exported_device
from inferdyno.features.profile.readers.tvm import exported_fields, exported_kernel
from inferdyno.spec.profiles import KernelTime, Profile, assemble
from inferdyno.spec.target import Notice

TITLE = "trace"
SOURCE = "onnxruntime-trace"
_SUFFIX = "_kernel_time"
_COLD = 1.5
"""A first inference that takes this many times the others' median is a warm-up."""
_ASYNCHRONOUS = ("cuda", "tensorrt", "rocm", "migraphx", "dml", "webgpu")


class _Event(msgspec.Struct):
    name: str = ""
    cat: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float | None = None
    dur: float | None = None
    args: dict[str, Any] | None = None


@dataclass
class _Spans:
    """Every call of a node: when, how long, on which thread, and of which node."""

    starts: "array[float]" = field(default_factory=lambda: array("d"))
    lengths: "array[float]" = field(default_factory=lambda: array("d"))
    threads: "array[int]" = field(default_factory=lambda: array("q"))
    owners: "array[int]" = field(default_factory=lambda: array("q"))
    thread_numbers: dict[tuple[int | str, int | str], int] = field(default_factory=dict)
    nodes: dict[tuple[str, ...], tuple[int, Node]] = field(default_factory=dict)

    def add(self, event: _Event) -> None:
        details = event.args or {}
        about = (str(details.get(key, "")) for key in ("op_name", "provider", "node_index"))
        key = (event.name, *about)
        tensors = (details.get("input_type_shape"), details.get("output_type_shape"))
        if key not in self.nodes:
            node = Node(event.name.removesuffix(_SUFFIX), key[1], device_of(key[2]), tensors)
            self.nodes[key] = len(self.nodes), node
        index, node = self.nodes[key]
        if tensors != node.tensors:
            node.tensors, node.shapes_vary = tensors, True
        start, length = _span(event)
        self.starts.append(start)
        self.lengths.append(length)
        numbers = self.thread_numbers
        self.threads.append(numbers.setdefault((event.pid, event.tid), len(numbers)))
        self.owners.append(index)


def recognises_json(top: str) -> bool:
    """By the keys of Chrome's trace events."""
    return bool(re.search(r'"traceEvents"\s*:|"(?:ph|cat)"\s*:\s*"', top))


def read(name: str, path: Path, top: str, encoding: str) -> Profile:
    """Each node's own time in a mean inference, without that of the subgraphs that it runs."""
    spans, runs, ours, about = _Spans(), [], [], None
    gpu_us, started = 0.0, False
    prefix = "item" if top.lstrip().startswith("[") else "traceEvents.item"
    for event in _events(path, encoding, prefix):
        if event.cat == "Node":
            if not event.name.endswith(("_fence_before", "_fence_after")):
                spans.add(event)
        elif event.cat == "Session":
            started = True
            if event.name == "model_run":
                runs.append(_span(event))
        elif event.cat == "Kernel":
            gpu_us += _span(event)[1]
        elif event.cat == "inferdyno":
            ours.append(_exported(event))
        elif event.args and "inferdyno format" in event.args:
            about = exported_fields({key: str(value) for key, value in event.args.items()})
    if about is not None:
        return assemble(name, about.pop("source"), ours, **about)
    if spans.nodes:
        return _profile(name, spans, sorted(runs), gpu_us)
    if started:
        reason = "No node ran: the session failed to start, or was never run."
        return Profile(name, SOURCE, "failed", reason)
    raise DamagedError("it has no events of ONNX Runtime's, and other tools' traces are not read")


def _events(path: Path, encoding: str, prefix: str) -> Iterator[_Event]:
    try:
        for item in stream_items(path, encoding, prefix):
            yield msgspec.convert(item, _Event, strict=False)
    except msgspec.ValidationError as error:
        raise DamagedError(str(error)[:100]) from error


def _span(event: _Event) -> tuple[float, float]:
    return amount(event.ts, "an event's start"), amount(event.dur, "an event's duration")


def _exported(event: _Event) -> KernelTime:
    row = {key: str(value) for key, value in (event.args or {}).items()}
    time_us, count = row.get("Duration (us)"), row.get("Count")
    if time_us is None and "Percent" in row:
        raise TimeColumnError(row, "Duration (us)")
    kernel = KernelTime(
        event.name,
        device=exported_device(row.get("Device", "")),
        ms=None if time_us is None else amount(time_us, "a duration") * unit_ms("us"),
        count=None if count is None else int(amount(count, "a count")),
    )
    return exported_kernel(kernel, row)


def _own_times(spans: _Spans) -> NDArray[np.float64]:
    """The span of a Loop, an If or a beam search holds those of its subgraph's nodes."""
    starts, lengths, threads = map(np.asarray, (spans.starts, spans.lengths, spans.threads))
    own = lengths.copy()
    around: list[tuple[int, float, int]] = []
    for index in map(int, np.lexsort((-lengths, starts, threads))):
        start, length, thread = spans.starts[index], spans.lengths[index], spans.threads[index]
        while around and (around[-1][0] != thread or around[-1][1] <= start):
            around.pop()
        # Times are cut to whole microseconds, so a child may seem to end just after its parent.
        if around and start + length <= around[-1][1] + 1:
            own[around[-1][2]] -= length
        around.append((thread, start + length, index))
    own[own < 0] = 0
    return own


def _without_warm_up(runs: list[tuple[float, float]]) -> tuple[int, list[Notice]]:
    """How many runs to skip. One that overlaps the next cannot be told apart from it."""
    if len(runs) < 2 or sum(runs[0]) > runs[1][0]:
        return 0, []
    first_us, usual_us = runs[0][1], statistics.median(length for _, length in runs[1:])
    if first_us <= _COLD * usual_us:
        return 0, []
    message = (
        f"The first of {len(runs)} inferences took {first_us / 1e3:g} ms, against "
        f"{usual_us / 1e3:g} ms for the others, and is left out as a warm-up."
    )
    return 1, [Notice("warm-up-dropped", message)]


def _profile(name: str, spans: _Spans, runs: list[tuple[float, float]], gpu_us: float) -> Profile:
    skipped, warnings = _without_warm_up(runs)
    gpu_ms, runs = gpu_us / 1e3 / max(len(runs), 1), runs[skipped:]
    starts, owners = np.asarray(spans.starts), np.asarray(spans.owners)
    # The profiler stops at a million events, which may be in the middle of an inference.
    first, last = (runs[0][0], max(map(sum, runs))) if runs else (0, math.inf)
    kept = (starts >= first) & (starts <= last)
    nodes, inferences = [node for _, node in spans.nodes.values()], max(len(runs), 1)
    calls = np.bincount(owners[kept], minlength=len(nodes))
    times_us = np.bincount(owners[kept], _own_times(spans)[kept], minlength=len(nodes))
    first_starts = np.full(len(nodes), math.inf)
    np.minimum.at(first_starts, owners[kept], starts[kept])
    kernels = [
        kernel_of(nodes[i], float(times_us[i]) / 1e3 / inferences, int(calls[i]) / inferences)
        for i in np.argsort(first_starts, kind="stable")
        if calls[i]
    ]
    if not kernels:
        raise DamagedError("none of its nodes ran within an inference")
    if any(node.shapes_vary for node in nodes):
        message = "Shapes differ between calls. Times are their mean, and shapes the last call's."
        warnings.append(Notice("shapes-vary", message))
    if any(kernel.device in _ASYNCHRONOUS for kernel in kernels):
        message = "A GPU node's time is the host's, which often only queues the work."
        message += f" The GPU's own kernels take {gpu_ms:.4g} ms." if gpu_us else ""
        warnings.append(Notice("host-side-times", message))
    if not runs:
        message = "No inference finished, so times are for the whole trace."
        warnings.append(Notice("no-inference", message))
        return assemble(name, SOURCE, kernels, per="log", warnings=tuple(warnings))
    if len(runs) + skipped == 1:
        message = "The trace holds one inference, so its times include warming up."
        warnings.append(Notice("one-inference", message))
    latency = statistics_of([length / 1e3 for _, length in runs])
    left_ms = latency["mean"] - math.fsum(kernel.ms or 0 for kernel in kernels)
    return assemble(
        name,
        SOURCE,
        kernels,
        inferences=len(runs),
        latency_ms=latency,
        # The parallel executor's nodes overlap, and can add up to more than the call.
        unaccounted_ms=left_ms if left_ms >= 0 else None,
        warnings=tuple(warnings),
    )
