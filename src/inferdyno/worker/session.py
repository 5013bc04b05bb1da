"""One loaded case, and the requests that every case gets."""

from __future__ import annotations

import functools
import gc
from array import array
from dataclasses import replace
from time import perf_counter_ns
from typing import Any, Callable, Protocol

import numpy as np

from inferdyno.engines import registry, settings
from inferdyno.engines.interface import (
    DeviceTimed,
    HasSiblings,
    Loaded,
    Prepares,
    PreparesFor,
    declares,
)
from inferdyno.spec import messages
from inferdyno.spec.generation import adapter_name
from inferdyno.worker import arrays, memory
from inferdyno.worker.disturbance import NoiseMonitor, Reading
from inferdyno.worker.timing import Call, time_calls

_MAX_REWARM_CALLS = 1000


@functools.lru_cache(maxsize=None)  # A sweep's worker is asked before each of its cases.
def prepare(request: messages.Prepare) -> None:
    adapter = registry.find(request.engine)
    (adapter.prepare if isinstance(adapter, Prepares) else adapter.describe)()


def _median(values: list[int]) -> int:
    """The lower one. Importing `statistics` would slow every worker's start."""
    return sorted(values)[(len(values) - 1) // 2]


class Scenario(Protocol):
    """What one call is, for a kind of workload. It is made from a loaded `Session`."""

    def calls(self, in_flight: int) -> list[Call]:
        """What the timing loops repeat: one for each request that runs at the same time."""

    def checked_call(self) -> Call:
        """A call that gives the same outputs in every process."""

    def outputs(self, returned: Any) -> list[Any]:
        """The model's outputs on the host, from what that call returned."""

    def save(self, path: str) -> None:
        """Write whatever it recorded beside `path`, the file of the calls' durations."""


class ModelScenario:
    """The engine's own `run`, with nothing around it: a call may take only microseconds."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def models(self, in_flight: int) -> list[Loaded]:
        """One for each request that runs at the same time."""
        session, first = self._session, self._session.loaded
        if in_flight > 1 and isinstance(first, HasSiblings):
            return [first.sibling() for _ in range(in_flight)]
        load = registry.find(session.target.engine).load
        return [first, *(load(session.artifact, session.target) for _ in range(1, in_flight))]

    def calls(self, in_flight: int) -> list[Call]:
        if in_flight == 1:
            return [self.checked_call()]
        return [(model.run, model.put(self._session.arrays)) for model in self.models(in_flight)]

    def checked_call(self) -> Call:
        return self._session.loaded.run, self._session.inputs

    def outputs(self, returned: Any) -> list[Any]:
        return self._session.loaded.get(returned)

    def save(self, path: str) -> None:
        """It records nothing."""


class Session:
    """Loads on construction, and keeps the duration of every call made since."""

    def __init__(self, request: messages.LoadCase, scenario: Callable[[Session], Scenario]) -> None:
        gc.enable()
        self.noise = NoiseMonitor(request.limits)
        self.artifact = settings.for_native_loaders(request.artifact)
        engine = registry.find(adapter_name(request.target.engine, request.kind))
        self.target = request.target if request.generation else settings.as_loaded(request.target)
        self.source_inputs, self.input_files = request.source_inputs, request.input_files
        self.requests, self.generation = request.requests, request.generation
        if isinstance(engine, PreparesFor):
            engine.prepare_for(self.artifact)
        self._idle_mib, _ = memory.resident_and_peak()
        self.arrays = arrays.read_inputs(self.input_files, self.source_inputs, self.artifact.inputs)
        memory.forget_peak()

        start = perf_counter_ns()
        self.loaded = engine.load(self.artifact, self.target)
        self.load_ns = perf_counter_ns() - start
        self._loaded_mib, self._peak_mib = memory.resident_and_peak()

        start = perf_counter_ns()
        self.inputs = self.loaded.put(self.arrays)
        self._put_ns = perf_counter_ns() - start
        self.scenario = scenario(self)
        self.durations = array("q")
        self._checksum: int | None = None
        if not declares(self.loaded, "collects_garbage"):
            gc.disable()  # A collection in a timed call would be charged to the engine.

    def save_outputs(self, request: messages.SaveOutputs) -> messages.OneCall:
        run, inputs = self.scenario.checked_call()
        start = perf_counter_ns()
        outputs = run(inputs)
        ran = perf_counter_ns()
        self.durations.append(ran - start)
        self.note_peak()
        fetching = perf_counter_ns()
        fetched = self.scenario.outputs(outputs)
        get_ns = perf_counter_ns() - fetching

        comparable = arrays.comparable_outputs(fetched, self.artifact.outputs)
        previous, self._checksum = self._checksum, arrays.checksum(comparable)
        if previous != self._checksum:
            np.savez(request.path, **comparable)  # type: ignore[arg-type]
        del outputs, fetched, comparable
        memory.forget_peak()
        return messages.OneCall(ran - start, get_ns)

    def time_slice(self, request: messages.TimeSlice) -> messages.Turn:
        run, inputs = self.scenario.calls(1)[0]
        most = _MAX_REWARM_CALLS if request.rewarm_ns else 0
        rewarming = time_calls(run, inputs, most, request.rewarm_ns)
        before = self.noise.read()
        timed = time_calls(run, inputs, request.calls, request.budget_ns)
        after = self.noise.read()
        self.durations.extend(rewarming)
        return self.record(timed, before, after)

    def record(self, timed: list[int], before: Reading, after: Reading) -> messages.Turn:
        """Keep a turn's timed calls, which were made between these readings."""
        start, lost = len(self.durations), self.noise.lost_share(before, after)
        self.durations.extend(timed)
        median_ns, throttled = _median(timed), self.noise.was_throttled(before, after)
        lost = lost and round(lost, 4)
        return messages.Turn(start, len(timed), median_ns, lost, throttled, total_ns=sum(timed))

    def save_times(self, request: messages.SaveTimes) -> float | None:
        self.note_peak()
        np.save(request.path, np.asarray(self.durations))
        self.scenario.save(request.path)
        return self._peak_mib

    def read_resident(self, _: messages.ReadResident) -> float | None:
        gc.collect(0)
        mib, _peak = memory.resident_and_peak()
        return mib and round(mib - len(self.durations) * self.durations.itemsize / 2**20, 3)

    def inspect(self, _: messages.Inspect) -> messages.Observed:
        self.note_peak()
        actual, device_ns = self.loaded.actual, None
        threads = actual.threads
        if threads and self.target.concurrency > 1:
            threads = settings.threads_in_all(self.target, threads)
        if isinstance(self.loaded, DeviceTimed):
            device_ns = _median([self.loaded.device_ns(self.inputs) for _ in range(9)])
        gc.enable()
        steps = self.loaded.kernels(self.inputs)
        placement, kernels = replace(actual, threads=threads), None if steps is None else (*steps,)
        memory_mib = (self._idle_mib, self._loaded_mib, self._peak_mib)
        return messages.Observed(placement, kernels, self._put_ns, device_ns, *memory_mib)

    def close(self) -> None:
        del self.inputs, self.scenario  # The scenario refers back to this, and collection is off.
        self.loaded.close()

    def note_peak(self) -> None:
        """Keep the most that the process has held, before its record is cleared."""
        _, peak = memory.resident_and_peak()
        self._peak_mib = peak and max(peak, self._peak_mib or 0)
