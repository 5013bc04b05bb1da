"""The pass in which a case runs alone: cold start, warm-up, memory, placement and outputs."""

from __future__ import annotations

import contextlib
import functools
from dataclasses import replace
from typing import Any

from inferdyno.host.sensors.memory import MemoryReader, device_memory_reader
from inferdyno.host.usage import cpus_used, device_mib
from inferdyno.host.workers import WorkerError, conformed
from inferdyno.runner.handles import WorkerHandle
from inferdyno.runner.hooks import Outputs, Policy
from inferdyno.runner.pool import WorkerPool
from inferdyno.runner.speed_probe import SpeedProbe
from inferdyno.runner.warmup import watch_case
from inferdyno.spec.codes import Code
from inferdyno.spec.events import Failed, Inspected, WarmUp
from inferdyno.spec.messages import (
    Inspect,
    OneCall,
    SaveLogits,
    SaveOutputs,
    SaveRequestOutputs,
    SaveTimes,
)
from inferdyno.spec.requests import FEWEST_CHECKED
from inferdyno.spec.results import Memory
from inferdyno.spec.target import Notice, Placement
from inferdyno.store.writer import RunWriter

_CHECKED_CALLS = 32
"""A language model's check takes about as long as this many prompts, at most."""


def saved_outputs(writer: RunWriter, case: int | None) -> Outputs | None:
    """A case's outputs, which stay in the scratch folder while others may be checked on them."""
    first, last = (writer.scratch / f"outputs-{case}-{call}.npz" for call in ("first", "last"))
    if not first.exists():
        return None
    requests = sorted(writer.scratch.glob(f"outputs-{case}-request-*.npz"))
    return first, last if last.exists() else first, *requests


def discard_outputs(writer: RunWriter, case: int) -> None:
    """Free the disk space that a case's outputs take."""
    for path in saved_outputs(writer, case) or ():
        path.unlink(missing_ok=True)


def _tokens_to_follow(writer: RunWriter, index: int) -> list[str]:
    """A language model's reference's files; or its peer's, if it is its own reference."""
    case = writer.journal.plan.cases[index]
    theirs = saved_outputs(writer, case.peer if case.reference == index else case.reference)
    return [str(path) for path in (theirs or ())[2:]]


def _device_memory(
    writer: RunWriter, handle: WorkerHandle
) -> contextlib.AbstractContextManager[Any]:
    plan = writer.journal.plan
    wanted = plan.cases[handle.case].target.device != "cpu" and not plan.method.shared_workers
    return handle.worker.site.hold(device_memory_reader) if wanted else contextlib.nullcontext()


def _pin_notices(handle: WorkerHandle, pin: tuple[int, ...]) -> list[Notice]:
    """A process may always widen its own mask."""
    worker = handle.worker
    if not pin or not (others := set(worker.site.call(cpus_used, worker)) - set(pin)):
        return []
    message = (
        f"The engine moved threads outside --pin, to CPU {', '.join(map(str, sorted(others)))}."
    )
    return [Notice(Code.PIN_IGNORED, message)]


def _observe(
    handle: WorkerHandle,
    writer: RunWriter,
    policy: Policy,
    probe_s: float,
    reader: MemoryReader | None,
) -> Inspected:
    plan, index = writer.journal.plan, handle.case
    case, method = plan.cases[index], plan.method

    held_mib: list[float] = []
    site, with_memory = handle.worker.site, not method.shared_workers
    watch = functools.partial(
        site.call, watch_case, handle, method.probe_calls, probe_s, with_memory
    )

    def note_device_memory() -> None:
        if reader and (mib := site.call(device_mib, reader, handle.worker)):
            held_mib.append(mib)

    def save_outputs(call: str) -> OneCall:
        path = writer.scratch / f"outputs-{index}-{call}.npz"
        reply = handle.ask(SaveOutputs(str(path)), stay_awake=True)
        note_device_memory()
        return reply

    handle.await_load()
    note_device_memory()
    first = save_outputs("first")
    generation = plan.workload_of(index).generation
    served = generation is not None and generation.served
    watched = case.role != "reference" and method.warmup_calls is None and not served
    # A call that fills the probe by itself is watched only through the second one, below.
    warm_up: WarmUp | None = None
    resident: tuple[tuple[int, float], ...] = ()
    if watched and (generation or first.call_ns < probe_s * 1e9):
        warm_up, resident = watch()
    stem = writer.scratch / f"outputs-{index}-request"
    if generation and not served:
        request = SaveLogits(str(stem), _tokens_to_follow(writer, index))
        handle.ask(request, stay_awake=True, work_s=_CHECKED_CALLS * first.call_ns / 1e9)
    if plan.workload_of(index).requests:
        handle.ask(
            SaveRequestOutputs(str(stem)),
            stay_awake=True,
            work_s=FEWEST_CHECKED * first.call_ns / 1e9,
        )
    last = save_outputs("last")
    if warm_up is None and watched and last.call_ns < probe_s * 1e9 / 3:
        warm_up, resident = watch()

    array = f"case-{index}-alone.npy"
    handle.ask(SaveTimes(str(writer.arrays / array)), stay_awake=True)
    note_device_memory()
    strays = _pin_notices(handle, method.pin)
    seen = handle.ask(Inspect())
    memory = Memory(seen.idle_mib, seen.loaded_mib, seen.peak_mib, max(held_mib, default=None))
    if method.shared_workers:
        memory = Memory()  # It would include what earlier cases left behind.

    outputs = saved_outputs(writer, index)
    assert outputs is not None
    check = policy.check(index, outputs, case.reference, saved_outputs(writer, case.reference))
    peer_check = None
    if case.peer is not None:
        failure, peer_check = policy.check_peer(index, outputs, saved_outputs(writer, case.peer))
        check = failure or check
    placement = conformed(seen.placement, Placement)
    inspected = Inspected(
        case=index,
        placement=replace(placement, notices=(*placement.notices, *strays)),
        kernels=seen.kernels,
        load_ns=handle.load_ns,
        put_ns=seen.put_ns,
        get_ns=min(first.get_ns, last.get_ns),
        first_call_ns=first.call_ns,
        memory_mib=memory,
        warm_up=warm_up or WarmUp(method.warmup_calls or 0, last.call_ns, settled=True),
        array=array,
        check=check,
        peer_check=peer_check,
        device_ns=seen.device_ns,
        resident=resident,
    )
    return conformed(inspected, Inspected)


def inspect_case(
    index: int, pool: WorkerPool, writer: RunWriter, policy: Policy, probe_s: float
) -> None:
    """Run one case alone, and record what it showed or how it failed."""
    discard_outputs(writer, index)  # An interrupted run may have left half a file.
    try:
        with pool.loading(index) as handle, _device_memory(writer, handle) as reader:
            inspected = _observe(handle, writer, policy, probe_s, reader)
    except WorkerError as error:
        discard_outputs(writer, index)
        writer.append(Failed(index, error.failure))
        return
    if pool.speed_probe:  # It learns each CPU's best speed before any slice is judged.
        pool.site.call(SpeedProbe.lost_share, pool.speed_probe)
    # The refusal goes first: a run cut off between the two must not time the case on resuming.
    refusal = policy.refuse(inspected)
    if refusal is not None:
        writer.append(Failed(index, refusal))
    writer.append(inspected)
