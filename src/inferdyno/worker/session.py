"""One loaded case. Its public methods, but `record`, are requests that the controller sends."""

from __future__ import annotations

import gc
import os
import statistics
from array import array
from dataclasses import asdict, replace
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any

import numpy as np

from inferdyno.engines import registry
from inferdyno.spec.messages import CpuLimits
from inferdyno.spec.pipeline import STAGES, stages_file
from inferdyno.spec.target import Target
from inferdyno.spec.workload import Artifact, Port
from inferdyno.worker import arrays, memory, threads
from inferdyno.worker.disturbance import NoiseMonitor, Reading
from inferdyno.worker.timing import time_calls

if TYPE_CHECKING:
    from inferdyno.worker.stream import PipelineScenario

_MAX_REWARM_CALLS = 1000


def _path(text: str) -> str:
    """Undo the escapes of a controller in an ASCII locale, which native loaders would refuse."""
    return os.fsdecode(os.fsencode(text))


def _port(fields: dict[str, Any]) -> Port:
    for key in ("shape", "axes"):
        fields[key] = None if fields[key] is None else tuple(fields[key])
    return Port(**fields)


def read_ports(fields: list[dict[str, Any]]) -> tuple[Port, ...]:
    """From their plain form in a request."""
    return tuple(map(_port, fields))


def read_artifact(fields: dict[str, Any]) -> Artifact:
    """From its plain form in a request, less what only reports need."""
    inputs, outputs = read_ports(fields["inputs"]), read_ports(fields["outputs"])
    return Artifact(_path(fields["path"]), fields["format"], fields["precision"], inputs, outputs)


class Session:
    """Loads on construction, and keeps the duration of every call made since.

    A file after those of the inputs is a pipeline's feed. A call is then a whole batch of images
    through its stages.
    """

    def __init__(
        self,
        target: dict[str, Any],
        artifact: dict[str, Any],
        source_inputs: list[dict[str, Any]],
        input_files: list[str],
        limits: dict[str, Any],
    ) -> None:
        gc.enable()
        self.noise = NoiseMonitor(CpuLimits(**limits))
        self.artifact = read_artifact(artifact)
        engine = registry.find(target["engine"])
        self.target = threads.as_loaded(Target(**target))
        self.source_inputs = read_ports(source_inputs)
        if prepare_for := getattr(engine, "prepare_for", None):
            prepare_for(self.artifact)
        feeds = input_files[len(source_inputs) :]
        if feeds:  # Before the first reading, so that OpenCV's memory is not charged to the model.
            from inferdyno.worker.stream import PipelineScenario
        self._idle_mib, _ = memory.resident_and_peak()
        self.arrays = arrays.read_inputs(input_files, self.source_inputs, self.artifact.inputs)
        memory.forget_peak()

        start = perf_counter_ns()
        self.loaded = engine.load(self.artifact, self.target)
        self.load_ns = perf_counter_ns() - start
        self._loaded_mib, self._peak_mib = memory.resident_and_peak()

        start = perf_counter_ns()
        self.inputs = self.loaded.put(self.arrays)
        self._put_ns = perf_counter_ns() - start
        self.stream: PipelineScenario | None = PipelineScenario(feeds[0], self) if feeds else None
        self.durations = array("q")
        self._checksum: int | None = None
        # A collection in a timed call would be charged to the engine.
        gc.disable()

    def outputs(self, path: str) -> dict[str, Any]:
        """Call once and save the outputs, unless they are those that were saved last."""
        stream = self.stream
        start = perf_counter_ns()
        outputs = self.loaded.run(self.inputs) if stream is None else stream.first_batch()
        ran = perf_counter_ns()
        self.durations.append(ran - start)
        self._note_peak()
        fetching = perf_counter_ns()
        fetched = self.loaded.get(outputs) if stream is None else outputs
        get_ns = perf_counter_ns() - fetching

        comparable = arrays.comparable_outputs(fetched, self.artifact.outputs)
        previous, self._checksum = self._checksum, arrays.checksum(comparable)
        if previous != self._checksum:
            np.savez(path, **comparable)  # type: ignore[arg-type]
        del outputs, fetched, comparable
        memory.forget_peak()
        return {"call_ns": ran - start, "get_ns": get_ns}

    def slice(self, rewarm_ns: int, calls: int, budget_ns: int) -> list[Any]:
        """Take one turn: re-warm for `rewarm_ns`, then time calls. Returns as `record` does."""
        stream = self.stream
        run, inputs = (self.loaded.run, self.inputs) if stream is None else (stream.call, None)
        rewarming = time_calls(run, inputs, _MAX_REWARM_CALLS if rewarm_ns else 0, rewarm_ns)
        before = self.noise.read()
        timed = time_calls(run, inputs, calls, budget_ns)
        after = self.noise.read()
        self.durations.extend(rewarming)
        return self.record(timed, before, after)

    def record(self, timed: list[int], before: Reading, after: Reading) -> list[Any]:
        """Keep a turn's timed calls, which were made between these readings.

        Returns the first one's index, their number, their median, the share of their time that
        was lost to others, and whether the control group was throttled.
        """
        self.durations.extend(timed)
        lost = self.noise.lost_share(before, after)
        return [
            len(self.durations) - len(timed),
            len(timed),
            statistics.median_low(timed),
            lost and round(lost, 4),
            after.throttled > before.throttled,
        ]

    def save(self, path: str) -> None:
        """Write every call's duration so far."""
        np.save(path, np.asarray(self.durations))
        if self.stream is not None:
            np.save(stages_file(path), self.stream.rows()[:, : len(STAGES)])

    def inspect(self) -> dict[str, Any]:
        """What really ran. Only `close` may follow."""
        self._note_peak()
        device_ns = getattr(self.loaded, "device_ns", None)
        actual = self.loaded.actual
        in_all = actual.threads and threads.threads_in_all(self.target, actual.threads)
        report = {
            "put_ns": self._put_ns,
            "placement": asdict(replace(actual, threads=in_all)),
            "memory_mib": {
                "idle": self._idle_mib,
                "loaded": self._loaded_mib,
                "peak": self._peak_mib,
            },
            "device_ns": device_ns
            and statistics.median_low(device_ns(self.inputs) for _ in range(9)),
        }
        gc.enable()
        kernels = self.loaded.kernels(self.inputs)
        return {**report, "kernels": kernels and [asdict(kernel) for kernel in kernels]}

    def close(self) -> None:
        """Free the model, so that this process can load another."""
        self.inputs = self.stream = None
        self.loaded.close()

    def _note_peak(self) -> None:
        _, peak = memory.resident_and_peak()
        self._peak_mib = peak and max(peak, self._peak_mib or 0)
