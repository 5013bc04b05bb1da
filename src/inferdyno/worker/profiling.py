"""The profiled pass: `start`, any number of `burst`s, and `finish`, in a process of its own."""

from __future__ import annotations

import gc
import itertools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Sequence

import numpy as np

from inferdyno.engines.interface import Profilable, Refreshes
from inferdyno.engines.profiling import Profiler
from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.layers import Burst, Profiled, Step
from inferdyno.spec.messages import FinishProfile, ProfileBurst, StartProfile
from inferdyno.worker.session import Session
from inferdyno.worker.timing import time_calls


@dataclass
class _Pass:
    profiler: Profiler
    durations: list[int] = field(default_factory=list)

    def call(self, most: int, budget_ns: int) -> int:
        """Up to `most` calls, until they have taken `budget_ns`. Returns their number."""
        first = len(self.durations)
        while len(self.durations) - first < most and sum(self.durations[first:]) < budget_ns:
            self.durations += time_calls(self.profiler.run, None, 1, 0)
            self.profiler.read()
        return len(self.durations) - first


_passes: dict[Session, _Pass] = {}


def start(session: Session, request: StartProfile) -> None:
    if not isinstance(session.loaded, Profilable):
        engine, device = session.target.engine, session.target.device
        raise UnsupportedError(f"The {engine} adapter has no profiler for the {device} device.")
    _passes[session] = _Pass(session.loaded.profiler(session.arrays, request.scratch))


def burst(session: Session, request: ProfileBurst) -> Burst:
    current = _passes[session]
    if isinstance(current.profiler, Refreshes):
        current.profiler.refresh()
    current.call(request.warm_calls, request.warm_ns)
    first, before = len(current.durations), session.noise.read()
    calls = current.call(request.calls, request.budget_ns)
    lost = session.noise.lost_share(before, session.noise.read())
    return Burst(first, calls, lost and round(lost, 4))


def finish(session: Session, request: FinishProfile) -> Profiled:
    gc.enable()
    current = _passes.pop(session)
    recording = current.profiler.finish()
    if len(recording.ns) != len(current.durations):
        raise RuntimeError(
            f"The profiler recorded {len(recording.ns)} calls of {len(current.durations)}."
        )
    rows = [[whole, *row] for whole, row in zip(current.durations, recording.ns)]
    np.save(request.array, np.asarray(rows, np.float32))
    suffix, content = recording.graph or (".txt", _listing(recording.steps).encode())
    Path(request.graph + suffix).write_bytes(content)
    steps, notices = tuple(recording.steps), recording.notices
    return Profiled(request.case, steps=steps, estimated=recording.estimated, notices=notices)


def _listing(steps: Sequence[Step]) -> str:
    """For an engine with no file of its own: its steps, in their pieces on each device."""
    lines = []
    pieces = itertools.groupby(steps, lambda step: step.kernel.device)
    for number, (device, piece) in enumerate(pieces):
        lines.append(f"subgraph {number} on {device}")
        for step in piece:
            result = f"{', '.join(step.writes)} = " if step.writes else ""
            note = step.shapes or step.kernel.name if step.count else "optimised away"
            lines.append(f"  {result}{step.kernel.op}({', '.join(step.reads)})  # {note}")
    return "\n".join(lines) + "\n"
