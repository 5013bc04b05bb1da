"""Each scored case's accuracy, and what it does to the case's row and to the exit status."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from inferdyno.analysis.evidence import Evidence
from inferdyno.analysis.intervals import Estimate
from inferdyno.analysis.latency import histogram, latency_figures
from inferdyno.analysis.outputs import LIMITS
from inferdyno.analysis.pairing import float_counterpart
from inferdyno.analysis.ranking import rank, valid_cases
from inferdyno.features.eval.analysis_faults import (
    collapse,
    is_near_chance,
    likely_cause,
    rules_out_skill,
)
from inferdyno.features.eval.analysis_figures import (
    against_labels,
    class_agreement,
    embedding_agreement,
    own_agreement,
)
from inferdyno.spec.accuracy import TOP_K, Accuracy, Samples, SampleTable, Scored
from inferdyno.spec.codes import Code
from inferdyno.spec.results import ExitStatus, Outcome, Result, Run
from inferdyno.spec.target import Notice
from inferdyno.spec.words import count
from inferdyno.store.journal import Journal

_Array = NDArray[Any]
_NAMED = 3
_AGREEMENT = 0.8
"""Quantization flips the samples that were near ties. Wrong arithmetic flips most."""
_NO_REFERENCE = Notice(
    Code.OUTPUTS_UNCHECKED,
    "There are no labels, and the reference was not scored, so nothing shows its accuracy.",
)


@dataclass(frozen=True)
class _Score:
    table: SampleTable
    accuracy: Accuracy | None = None
    notices: tuple[Notice, ...] = ()
    collapse: str | None = None


_known: WeakKeyDictionary[Journal, dict[tuple[int, ...], _Score | None]] = WeakKeyDictionary()
"""A search asks after every turn, and a search for neighbours would disturb the next."""


def _during(trace: _Array, column: int, records: _Array) -> tuple[_Array, _Array]:
    """The mean and the peak of the readings within each call, and of the first one after it."""
    mean, peak = np.full((2, len(records)), np.nan)
    if len(trace) and not np.isnan(trace[:, column]).all():
        ends = (records["start_ns"], records["start_ns"] + records["duration_ns"])
        firsts, lasts = (np.searchsorted(trace[:, 0], at).clip(0, len(trace) - 1) for at in ends)
        for row, (first, last) in enumerate(zip(firsts, lasts, strict=True)):
            readings = trace[first : last + 1, column]
            mean[row], peak[row] = readings.mean(), readings.max()
    return mean, peak


def sample_table(journal: Journal, samples: Samples, chunks: Sequence[Scored]) -> SampleTable:
    """The chunks are in order."""
    # A resumed run's clock may have started again, so each chunk is read against its own trace.
    pairs = [(journal.array(chunk.trace), journal.array(chunk.array)) for chunk in chunks]
    trace, records = map(np.concatenate, zip(*pairs, strict=True))
    host_mean, _ = np.concatenate([_during(own, 1, part) for own, part in pairs], axis=1)
    device_mean, device_peak = np.concatenate([_during(own, 2, p) for own, p in pairs], axis=1)
    first_trace, first_part = next(pair for pair in pairs if len(pair[1]))
    loaded = first_trace[first_trace[:, 0] <= first_part["start_ns"][0], 2][-1:]
    steps = [np.diff(own[:, 0], prepend=own[:1, 0]) for own, _ in pairs]
    trace[:, 0] = np.cumsum(np.concatenate(steps)) / 1e9
    return SampleTable(
        files=journal.array(samples.files)[records["sample"]],
        labels=journal.array(samples.labels)[records["sample"]] if samples.labels else None,
        top=records["top"],
        latency_ms=np.maximum(records["duration_ns"], 1) / 1e6,
        host_peak_mib=records["peak_mib"],
        host_mean_mib=host_mean,
        device_peak_mib=device_peak,
        device_mean_mib=device_mean,
        trace=trace,
        device_loaded_mib=float(loaded[0]) if len(loaded) and loaded[0] >= 0 else None,
    )


def _chunks(journal: Journal, case: int | None) -> list[Scored]:
    """Empty until every sample has had its turn: a part would pass for the whole."""
    if case is None or (samples := journal.plan.workload_of(case).samples) is None:
        return []
    chunks = sorted((e for e in journal.events(Scored) if e.case == case), key=lambda e: e.start)
    scored = sum(len(journal.array(chunk.array)) for chunk in chunks)
    whole = scored + sum(len(chunk.unreadable) for chunk in chunks) == samples.count
    return chunks if whole and scored and case not in journal.failures else []


def _stand_in(journal: Journal, case: int | None) -> int | None:
    other = None if case is None else journal.plan.cases[case].scored_as
    return case if other is None else other


def _vectors(journal: Journal, chunks: Sequence[Scored]) -> _Array:
    parts = [journal.array(chunk.vectors) for chunk in chunks if chunk.vectors and chunk.classes]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _width(chunks: Sequence[Scored]) -> int:
    return max(chunk.classes for chunk in chunks)


def _reference(journal: Journal, index: int, table: SampleTable) -> tuple[int, SampleTable] | None:
    """The user's fp32 file of this model, or else the case's own reference, which may be itself."""
    plan, own = journal.plan, _stand_in(journal, index)
    for case in (float_counterpart(journal, index), plan.cases[index].reference):
        if (other := _stand_in(journal, case)) is None or not (chunks := _chunks(journal, other)):
            continue
        samples = plan.workload_of(other).samples
        assert samples is not None
        theirs = table if other == own else sample_table(journal, samples, chunks)
        if table.labels is None:
            alike = theirs.labels is None and _width(chunks) == _width(_chunks(journal, own))
        else:
            alike = theirs.labels is not None
        # Images that changed before a resumed run would leave nothing to pair.
        if alike and np.array_equal(theirs.files, table.files):
            return other, theirs
    return None


def _output_name(journal: Journal, index: int) -> str | None:
    workload = journal.plan.workload_of(index)
    ports = workload.source.outputs
    return ports[workload.task.output].name if ports and workload.task else None


def _paired_with(journal: Journal, index: int, other: int) -> str | None:
    """Its name, where the two ran different files of the user's."""
    case, theirs = journal.plan.cases[index], journal.plan.workload_of(other)
    if case.workload != journal.plan.cases[other].workload:
        return theirs.model
    file = case.artifact
    is_another = file and not file.converter and file.path != theirs.source.path
    return PurePath(theirs.source.path).name if is_another else None


def _agreement(
    journal: Journal, own: int, table: SampleTable, other: int, reference: SampleTable
) -> tuple[Accuracy, SampleTable]:
    task = journal.plan.workload_of(own).task
    is_embedding = task is not None and task.kind == "embedding"
    if own == other:
        return own_agreement(len(table.files), is_embedding), table
    ours, theirs = (_vectors(journal, _chunks(journal, case)) for case in (own, other))
    accuracy, columns = (
        embedding_agreement(ours, theirs)
        if is_embedding
        else class_agreement(table, reference, ours, theirs)
    )
    return accuracy, replace(table, agreement=columns)


def _left_out(accuracy: Accuracy) -> Iterator[Notice]:
    if names := [f"{name} ({why})" for name, why in accuracy.unreadable.items()]:
        more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
        listing = "; ".join(names[:_NAMED]) + more
        yield Notice(Code.UNREADABLE_IMAGES, f"Left out {count(len(names), 'image')}: {listing}.")


def _judged(
    accuracy: Accuracy, table: SampleTable, reference: SampleTable | None, classes: int
) -> _Score:
    notices = list(_left_out(accuracy))
    fault = fallen = collapse(accuracy, reference, classes) if reference else None
    if table.labels is not None and is_near_chance(table, classes):
        cause = likely_cause(accuracy, table, reference, classes)
        message = f"Top-1 is {accuracy.top1:.1%}, near chance. {cause}"
        notices.append(Notice(Code.NEAR_CHANCE, message))
        fault = message if rules_out_skill(table, classes) else fault
    if accuracy.random_weights:
        fault = fallen = None
    return _Score(table, replace(accuracy, fault=fault), tuple(notices), fallen)


def _score(journal: Journal, index: int, samples: Samples) -> _Score | None:
    own = _stand_in(journal, index)
    if own is None or not (chunks := _chunks(journal, own)):
        return None
    table, classes = sample_table(journal, samples, chunks), max(_width(chunks), 2)
    found = _reference(journal, index, table)
    other, reference = found if found and found[0] != own else (None, None)
    if table.labels is not None:
        accuracy = against_labels(table, reference)
    elif found:
        accuracy, table = _agreement(journal, own, table, *found)
    else:
        return _Score(table, notices=(_NO_REFERENCE,))
    if samples.requests and classes <= TOP_K:
        accuracy = replace(accuracy, top5=None, top5_low=None, top5_high=None)
    files = journal.array(samples.files)
    accuracy = replace(
        accuracy,
        unreadable={str(files[n]): why for chunk in chunks for n, why in chunk.unreadable},
        preprocessing=samples.preprocessing,
        noun=samples.noun,
        paired_with=None if other is None else _paired_with(journal, index, other),
        random_weights=samples.random_weights,
        output=None if samples.labels else _output_name(journal, index),
    )
    return _judged(accuracy, table, reference, classes)


def _with_samples(row: Result, table: SampleTable, own_times: bool) -> Result:
    """The peaks cover the samples too. With `own_times`, the distribution is theirs."""
    memory, latency = row.memory_mib, row.latency_ms
    host, device = (np.fmax.reduce(v) for v in (table.host_peak_mib, table.device_peak_mib))
    if host >= (memory.peak or 0):
        memory = replace(memory, peak=float(host))
    if device >= (memory.device_peak or 0):
        memory = replace(memory, device_peak=float(device))
    row = replace(row, samples=table, memory_mib=memory)
    if latency.typical is None or not own_times:
        return row
    typical = Estimate(latency.typical, latency.low, latency.high)
    return replace(
        row,
        latency_ms=latency_figures(typical, table.latency_ms),
        histogram=histogram(table.latency_ms),
        calls=len(table.latency_ms),
    )


def _with_agreement(row: Result, accuracy: Accuracy) -> Result:
    """Where one sample could not decide whether the outputs are right, all of them can."""
    others = tuple(notice for notice in row.warnings if notice.code != Code.OUTPUTS_UNCHECKED)
    doubtful = len(others) < len(row.warnings) or (row.output_error or 0) > LIMITS["int8"]
    if accuracy.change is None or not doubtful:
        return row
    if accuracy.same_top is None or accuracy.same_top >= _AGREEMENT or accuracy.fault:
        return replace(row, warnings=others)
    message = f"Only {accuracy.same_top:.0%} of its predictions are the reference's."
    return replace(row, warnings=(*others, Notice(Code.OUTPUTS_UNCHECKED, message)))


def scored_row(row: Result, journal: Journal, index: int) -> Result:
    """With its accuracy, once every sample has been scored. A search's own limit judges it."""
    samples = journal.plan.workload_of(index).samples
    if samples is None or index in journal.failures:
        return row
    known = _known.setdefault(journal, {})
    key = (index, len(journal.events(Scored)), len(journal.failures))
    if key not in known:
        known[key] = _score(journal, index, samples)
    if (score := known[key]) is None:
        return row
    row = replace(row, accuracy=score.accuracy, warnings=(*row.warnings, *score.notices))
    if journal.plan.goal.search is None:  # A search compares its candidates' turns alone.
        row = _with_samples(row, score.table, own_times=samples.requests is None)
        if score.collapse and row.status == "ok":
            row = replace(row, status="mismatch", reason=score.collapse, relative=None)
    return _with_agreement(row, score.accuracy) if score.accuracy else row


def _ranked_again(rows: dict[int, Result], evidence: Evidence, group: int) -> dict[int, Result]:
    """Without those that their samples ruled out."""
    valid = [case for case in valid_cases(evidence, group) if rows[case].status == "ok"]
    ranking = rank(evidence.replicates(group), valid)
    return {case: replace(rows[case], relative=relative) for case, relative in ranking.items()}


def with_accuracy(run: Run, evidence: Evidence, cases: Sequence[int]) -> Run:
    """Each scored case's accuracy."""
    journal = evidence.journal
    if not any(workload.samples for workload in journal.plan.workloads):
        return run
    before = dict(zip(cases, run.results, strict=True))
    rows = {case: scored_row(row, journal, case) for case, row in before.items()}
    for group in {row.group for case, row in rows.items() if row.status != before[case].status}:
        rows |= _ranked_again(rows, evidence, group or 0)
    return replace(run, results=tuple(rows.values()))


def accuracy_outcome(run: Run, evidence: Evidence) -> Outcome:
    """Nothing was scored, or a figure shows a fault. A search expects some candidates to fail."""
    if not any(workload.samples for workload in evidence.journal.plan.workloads):
        return Outcome()
    faults = [bool(row.accuracy.fault) for row in run.results if row.accuracy]
    bad = bool(faults and all(faults)) if run.tuning else not faults or any(faults)
    return Outcome(ExitStatus.NO_RESULT if bad else ExitStatus.FINE)
