"""Which of a plan's cases play video, and which of them differ only in their streams."""

from __future__ import annotations

from inferdyno.spec.plan import Plan
from inferdyno.spec.video import Playback, Screened
from inferdyno.store.journal import Journal


def playback_of(plan: Plan, case: int) -> Playback:
    """For a case of a plan that plays video."""
    pipeline = plan.workload_of(case).pipeline
    assert pipeline is not None
    assert pipeline.playback is not None
    return pipeline.playback


def plays_video(plan: Plan) -> bool:
    """Either all of a plan's workloads do, or none."""
    return any(workload.pipeline and workload.pipeline.playback for workload in plan.workloads)


def series_of(plan: Plan, case: int) -> list[int]:
    """The cases with its scenario, clip, decoder and target, itself among them."""

    def key(index: int) -> object:
        own = plan.cases[index]
        return playback_of(plan, index).series, own.environment, own.target, own.role

    wanted = key(case)
    return [index for index in range(len(plan.cases)) if key(index) == wanted]


def counterpart(plan: Plan, case: int) -> int | None:
    """For a case that batches its frames, the one that may stand in for it, and the reverse."""
    streams = playback_of(plan, case).streams
    others = (other for other in series_of(plan, case) if other != case)
    return next((other for other in others if playback_of(plan, other).streams == streams), None)


def batch_fault(journal: Journal, batched: int) -> str | None:
    """Why the model does not take this case's batches, if its pass alone showed that."""
    if inspected := journal.inspected.get(batched):
        return inspected.check.reason if inspected.check.passed is False else None
    return failure.reason if (failure := journal.failures.get(batched)) else None


def is_replaced(journal: Journal, case: int) -> bool:
    """Of a case that batches and its stand-in, only one is a result."""
    if (other := counterpart(journal.plan, case)) is None:
        return False
    if playback_of(journal.plan, case).stands_in:
        return batch_fault(journal, other) is None
    return batch_fault(journal, case) is not None


def cases_to_play(journal: Journal) -> list[int]:
    """Those that ran alone, gave no wrong outputs, and are results."""
    return [case for case in journal.sound_cases() if not is_replaced(journal, case)]


def screening_of(journal: Journal, case: int) -> Screened | None:
    """One pass over the whole clip serves its series."""
    series = series_of(journal.plan, case)
    return next((event for event in journal.events(Screened) if event.case in series), None)
