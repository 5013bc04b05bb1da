"""Top-1 and top-5, the change from the reference, and what a bad score most likely means."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferdyno.analysis.evidence import Evidence
from inferdyno.analysis.intervals import Estimate
from inferdyno.analysis.latency import histogram, latency_figures
from inferdyno.spec.accuracy import Accuracy, Samples, SampleTable, Scored
from inferdyno.spec.codes import Code
from inferdyno.spec.results import ExitStatus, Outcome, Result, Run
from inferdyno.spec.target import Notice
from inferdyno.spec.words import count
from inferdyno.store.journal import Journal

_Array = NDArray[Any]
_Z = 1.959964
_NAMED = 3
_AGREEMENT = 0.8
"""Quantization flips the samples that were near ties. Wrong arithmetic flips most."""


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
        labels=journal.array(samples.labels)[records["sample"]],
        top=records["top"],
        latency_ms=np.maximum(records["duration_ns"], 1) / 1e6,
        host_peak_mib=records["peak_mib"],
        host_mean_mib=host_mean,
        device_peak_mib=device_peak,
        device_mean_mib=device_mean,
        trace=trace,
        device_loaded_mib=float(loaded[0]) if len(loaded) and loaded[0] >= 0 else None,
    )


def wilson(right: int, total: int) -> tuple[float, float]:
    """Wilson's score interval, which holds near 0 and 1 and for few samples."""
    centre = (right + _Z**2 / 2) / (total + _Z**2)
    half = _Z * math.sqrt(right * (total - right) / total + _Z**2 / 4) / (total + _Z**2)
    return max(0.0, centre - half), min(1.0, centre + half)


def paired_difference(gained: int, lost: int, total: int) -> tuple[float, float]:
    """Bonett and Price's adjusted Wald interval, which adds one flip each way."""
    up, down = (gained + 1) / (total + 2), (lost + 1) / (total + 2)
    half = _Z * math.sqrt((up + down - (up - down) ** 2) / (total + 2))
    return max(-1.0, up - down - half), min(1.0, up - down + half)


def _right(table: SampleTable) -> Any:
    return table.top[:, 0] == table.labels


def _accuracy(table: SampleTable, reference: SampleTable | None) -> Accuracy:
    total, right = len(table.files), _right(table)
    first, five = int(right.sum()), int((table.top == table.labels[:, None]).any(axis=1).sum())
    (low1, high1), (low5, high5) = wilson(first, total), wilson(five, total)
    accuracy = Accuracy(
        total, first / total, five / total,
        top1_low=low1, top1_high=high1, top5_low=low5, top5_high=high5,
    )  # fmt: skip
    if reference is None:
        return accuracy
    lost, gained = table.files[_right(reference) & ~right], table.files[right & ~_right(reference)]
    low, high = paired_difference(len(gained), len(lost), total)
    return replace(
        accuracy,
        change=(len(gained) - len(lost)) / total,
        change_low=low,
        change_high=high,
        lost=tuple(lost.tolist()),
        gained=tuple(gained.tolist()),
    )


def _is_near_chance(table: SampleTable, classes: int) -> bool:
    right = int(_right(table).sum())
    chance, total = 1 / classes, len(table.files)
    return right / total < 1.5 * chance + 0.03 and wilson(right, total)[0] < chance + 0.03


def _likely_cause(table: SampleTable, reference: SampleTable | None, classes: int) -> str:
    guesses = table.top[:, 0]
    if reference is not None and not _is_near_chance(reference, classes):
        return "The reference does well, so the conversion or the precision is at fault."
    if (guesses < 0).mean() > 0.5:
        return "The outputs hold NaN."
    if classes > 3 and max((guesses == table.labels + step).mean() for step in (-1, 1)) > 0.3:
        return "The predictions are the labels shifted by one: look for a background class."
    if len(np.unique(guesses)) <= max(1, len(np.unique(table.labels)) // 4):
        return (
            "Most images get the same few classes, so the pixels are probably scaled wrongly "
            "(see --mean and --std), or the weights are random."
        )
    return "The predictions vary, so the classes are in another order, or the weights are random."


def _notices(
    accuracy: Accuracy, table: SampleTable, reference: SampleTable | None, classes: int
) -> Iterator[Notice]:
    if names := [f"{name} ({why})" for name, why in accuracy.unreadable.items()]:
        more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
        listing = "; ".join(names[:_NAMED]) + more
        yield Notice(Code.UNREADABLE_IMAGES, f"Left out {count(len(names), 'image')}: {listing}.")
    if _is_near_chance(table, classes):
        cause = _likely_cause(table, reference, classes)
        yield Notice(Code.NEAR_CHANCE, f"Top-1 is {accuracy.top1:.1%}, near chance. {cause}")


def _with_samples(row: Result, table: SampleTable) -> Result:
    """The distribution is that of the samples, and the peaks cover them too."""
    memory, latency = row.memory_mib, row.latency_ms
    host, device = (np.fmax.reduce(v) for v in (table.host_peak_mib, table.device_peak_mib))
    if host >= (memory.peak or 0):
        memory = replace(memory, peak=float(host))
    if device >= (memory.device_peak or 0):
        memory = replace(memory, device_peak=float(device))
    row = replace(row, samples=table, memory_mib=memory)
    if latency.typical is None:
        return row
    typical = Estimate(latency.typical, latency.low, latency.high)
    return replace(
        row,
        latency_ms=latency_figures(typical, table.latency_ms),
        histogram=histogram(table.latency_ms),
        calls=len(table.latency_ms),
    )


def _with_agreement(row: Result, table: SampleTable, reference: SampleTable) -> Result:
    """Where one image could not decide whether the outputs are right, all of them can."""
    others = tuple(notice for notice in row.warnings if notice.code != Code.OUTPUTS_UNCHECKED)
    if len(others) == len(row.warnings):
        return row
    agreement = float((table.top[:, 0] == reference.top[:, 0]).mean())
    if agreement >= _AGREEMENT:
        return replace(row, warnings=others)
    message = f"Only {agreement:.0%} of its predictions are the reference's."
    return replace(row, warnings=(*others, Notice(Code.OUTPUTS_UNCHECKED, message)))


def _chunks(journal: Journal, case: int | None, samples: Samples) -> list[Scored]:
    """Empty until every sample has had its turn: a part would pass for the whole."""
    chunks = sorted((e for e in journal.events(Scored) if e.case == case), key=lambda e: e.start)
    scored = sum(len(journal.array(chunk.array)) for chunk in chunks)
    whole = scored + sum(len(chunk.unreadable) for chunk in chunks) == samples.count
    return chunks if whole and scored and case not in journal.failures else []


def _stand_in(journal: Journal, case: int | None) -> int | None:
    other = None if case is None else journal.plan.cases[case].scored_as
    return case if other is None else other


def scored_row(row: Result, journal: Journal, index: int) -> Result:
    """With its accuracy, once every sample has been scored."""
    samples = journal.plan.workload_of(index).samples
    if samples is None or index in journal.failures:
        return row
    own, other = _stand_in(journal, index), _stand_in(journal, journal.plan.cases[index].reference)
    if not (chunks := _chunks(journal, own, samples)):
        return row
    table, reference = sample_table(journal, samples, chunks), None
    if other != own and (theirs := _chunks(journal, other, samples)):
        reference = sample_table(journal, samples, theirs)
        # Images that changed before a resumed run would leave nothing to pair.
        reference = reference if np.array_equal(reference.files, table.files) else None
    files = journal.array(samples.files)
    unreadable = {str(files[n]): why for chunk in chunks for n, why in chunk.unreadable}
    accuracy = replace(
        _accuracy(table, reference), unreadable=unreadable, preprocessing=samples.preprocessing
    )
    notices = _notices(accuracy, table, reference, max(chunk.classes for chunk in chunks))
    if journal.plan.goal.search is None:  # A search compares its candidates' turns alone.
        row = _with_samples(row, table)
    row = replace(row, accuracy=accuracy, warnings=(*row.warnings, *notices))
    return _with_agreement(row, table, reference) if reference else row


def with_accuracy(run: Run, evidence: Evidence, cases: Sequence[int]) -> Run:
    """Each scored case's accuracy."""
    journal = evidence.journal
    if not any(workload.samples for workload in journal.plan.workloads):
        return run
    rows = tuple(scored_row(r, journal, case) for r, case in zip(run.results, cases, strict=True))
    return replace(run, results=rows)


def accuracy_outcome(run: Run, evidence: Evidence) -> Outcome:
    """Images were to be scored, and none was. A search has an outcome of its own."""
    asked = any(workload.samples for workload in evidence.journal.plan.workloads)
    unscored = asked and not run.tuning and not any(row.accuracy for row in run.results)
    return Outcome(ExitStatus.NO_RESULT if unscored else ExitStatus.FINE)
