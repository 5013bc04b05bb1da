"""The pass in which a case runs alone: cold start, warm-up, memory, placement and outputs."""

from __future__ import annotations

import msgspec

from inferdyno.host.workers import WorkerError
from inferdyno.runner.crew import Crew, Seat, Turn
from inferdyno.runner.judge import Judge, Outputs
from inferdyno.runner.warmup import watch_warm_up
from inferdyno.spec.events import Failed, Inspected, WarmUp
from inferdyno.store.writer import RunWriter


def saved_outputs(writer: RunWriter, case: int | None) -> Outputs | None:
    """A case's outputs, which stay in the scratch folder while others may be checked on them."""
    first, last = (writer.scratch / f"outputs-{case}-{call}.npz" for call in ("first", "last"))
    if not first.exists():
        return None
    return first, last if last.exists() else first


def discard_outputs(writer: RunWriter, case: int) -> None:
    """Free the disk space that a case's outputs take."""
    for path in saved_outputs(writer, case) or ():
        path.unlink(missing_ok=True)


def _observe(seat: Seat, writer: RunWriter, judge: Judge, probe_s: float) -> Inspected:
    plan, index = writer.journal.plan, seat.case
    case, method = plan.cases[index], plan.method

    def take_turn(calls: int, budget_s: float) -> Turn:
        return seat.turn(0, calls, budget_s, stay_awake=True)

    def save_outputs(call: str) -> dict[str, int]:
        path = writer.scratch / f"outputs-{index}-{call}.npz"
        reply: dict[str, int] = seat.ask("outputs", stay_awake=True, path=str(path))
        return reply

    seat.await_load()
    first = save_outputs("first")
    watched = case.role != "reference" and method.warmup_calls is None
    # A call that fills the probe by itself is watched only through the second one, below.
    warm_up = None
    if watched and first["call_ns"] < probe_s * 1e9:
        warm_up = watch_warm_up(take_turn, method.probe_calls, probe_s)
    last = save_outputs("last")
    if warm_up is None and watched and last["call_ns"] < probe_s * 1e9 / 3:
        warm_up = watch_warm_up(take_turn, method.probe_calls, probe_s)

    array = f"case-{index}-alone.npy"
    seat.ask("save", stay_awake=True, path=str(writer.arrays / array))
    seen = seat.ask("inspect")
    if method.shared_workers:
        seen["memory_mib"] = {}  # It would include what earlier cases left behind.

    outputs = saved_outputs(writer, index)
    assert outputs is not None
    check = judge.check(index, outputs, case.reference, saved_outputs(writer, case.reference))
    peer_check = None
    if case.peer is not None:
        failure, peer_check = judge.check_peer(index, outputs, saved_outputs(writer, case.peer))
        check = failure or check
    fields = {
        **seen,
        "case": index,
        "load_ns": seat.load_ns,
        "first_call_ns": first["call_ns"],
        "get_ns": min(first["get_ns"], last["get_ns"]),
        "warm_up": warm_up or WarmUp(method.warmup_calls or 0, last["call_ns"], settled=True),
        "array": array,
        "check": check,
        "peer_check": peer_check,
    }
    return msgspec.convert(msgspec.to_builtins(fields), Inspected)


def inspect_case(index: int, crew: Crew, writer: RunWriter, judge: Judge, probe_s: float) -> None:
    """Run one case alone, and record what it showed or how it failed."""
    discard_outputs(writer, index)  # An interrupted run may have left half a file.
    seat = None
    try:
        seat = crew.seat(index)
        inspected = _observe(seat, writer, judge, probe_s)
    except WorkerError as error:
        if seat is not None:
            crew.dismiss(seat)
        discard_outputs(writer, index)
        writer.append(Failed(index, error.failure))
        return
    crew.release(seat)
    if crew.canary:
        crew.canary.lost_share()  # It learns each CPU's best speed before any slice is judged.
    # The refusal goes first: a run cut off between the two must not time the case on resuming.
    refusal = judge.refuse(inspected)
    if refusal is not None:
        writer.append(Failed(index, refusal))
    writer.append(inspected)
