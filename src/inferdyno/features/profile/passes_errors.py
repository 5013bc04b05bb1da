"""The pass of `--errors`: each target's inner tensors, set against the source model's."""

from __future__ import annotations

import math
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from inferdyno.features.profile.passes import listed_nodes
from inferdyno.host.sites import site_of
from inferdyno.host.usage import available_bytes, free_disk_bytes
from inferdyno.host.workers import WorkerError, conformed
from inferdyno.runner.hooks import PassContext
from inferdyno.spec.codes import Code
from inferdyno.spec.layer_errors import Traced
from inferdyno.spec.messages import FinishTrace, SaveTaps, StartTaps, StartTrace, TraceSample
from inferdyno.spec.plan import Plan, Progress
from inferdyno.spec.target import Notice
from inferdyno.store.journal import Journal

_MOST_SAMPLES = 8
_CASE_S = 20.0
"""A slow model makes do with the samples that fit in this time, and then with fewer layers."""
_USUAL_S = 5.0
_CALLS_A_SAMPLE = 50
"""About what matching a sample's tensors costs, in calls of the reference."""
_ROOM_SHARE = 0.25
"""Of the free memory, and of the free disk, for one sample's tensors."""


def _compared(plan: Plan) -> Iterator[int]:
    """The results that are not their own reference."""
    cases = (case for group in plan.groups for case in group) if plan.method.errors else ()
    return (case for case in dict.fromkeys(cases) if plan.cases[case].reference != case)


def estimate_s(journal: Journal) -> float:
    """Before any case has run."""
    return _USUAL_S * sum(case not in journal.failures for case in _compared(journal.plan))


def trace_cases(work: PassContext) -> None:
    """Does nothing unless the plan asks for it. A case with wrong outputs is traced too."""
    journal, plan = work.writer.journal, work.writer.journal.plan
    done = {event.case for event in journal.events(Traced)}
    for case in _compared(plan):
        if case in done or case in journal.failures or case not in journal.inspected:
            continue
        model, reference = plan.workload_of(case).model, plan.cases[case].reference
        work.report(Progress(f"Tracing the errors of {model} on {plan.cases[case].target.engine}"))
        if reference is None or reference in journal.failures:
            why = "is not installed" if reference is None else "did not run it"
            reason = f"There is no reference: the model's own engine {why}."
            work.writer.append(Traced(case, "unsupported", reason))
            continue
        if site_of(plan.cases[reference].environment) is not work.pool.site:
            engine = plan.cases[reference].target.engine
            reason = (
                f"Tracing needs the reference beside the target. Install {engine} on the board."
            )
            work.writer.append(Traced(case, "unsupported", reason))
            continue
        with tempfile.TemporaryDirectory(
            dir=work.writer.scratch, ignore_cleanup_errors=True
        ) as scratch:
            try:
                traced = _trace(work, case, reference, scratch)
            except WorkerError as error:
                refused = error.failure.status in ("unsupported", "unavailable")
                traced = Traced(case, "unsupported" if refused else "failed", error.failure.reason)
        work.writer.append(traced)


def _samples(journal: Journal, case: int) -> list[int]:
    """Of a set: any request that made the case a mismatch, and then the first ones."""
    requests, worst = journal.plan.workload_of(case).requests, journal.inspected[case].check.worst
    first = range(min(requests.count, _MOST_SAMPLES) if requests else 1)
    return list(dict.fromkeys([worst or 0, *first]))[:_MOST_SAMPLES]


def _trace(work: PassContext, case: int, reference: int, scratch: str) -> Traced:
    journal, path = work.writer.journal, str(Path(scratch, "tensors.bin"))
    samples, tap_errors = _samples(journal, case), list[float]()
    source = listed_nodes(work.writer, journal.plan.cases[case].workload)
    call_s = max(journal.inspected[each].warm_up.call_ns for each in (case, reference)) / 1e9
    work_s = _CASE_S + _CALLS_A_SAMPLE * call_s
    with work.alone(reference) as tracer, work.alone(case) as target:
        size = tracer.ask(StartTrace(samples[0], source), work_s=work_s)
        site = work.pool.site
        free = min(site.call(available_bytes), site.call(free_disk_bytes, Path(scratch)))
        room = _ROOM_SHARE * free
        every = max(1, math.ceil(size / max(room, 1)))
        target.ask(StartTaps(scratch, samples, every), work_s=len(samples) * call_s)
        started = time.monotonic()
        for sample in samples:
            tap_errors.append(target.ask(SaveTaps(sample, path)))
            finite = tracer.ask(TraceSample(sample, path, _CASE_S), work_s=work_s)
            if not finite or (time.monotonic() - started) * (1 + 1 / len(tap_errors)) > _CASE_S:
                break
        traced = tracer.ask(FinishTrace(case))
    message = f"To fit in memory, one tensor in {every} was compared, so layers come in groups."
    notices = (*traced.notices, *[Notice(Code.ERRORS_PARTIAL, message)] * (every > 1))
    traced = replace(traced, samples=len(tap_errors), tap_error=max(tap_errors), notices=notices)
    return conformed(traced, Traced)
