"""Joins a case's chunks into one table, with its memory during each sample."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferdyno.spec.accuracy import Samples, SampleTable, Scored
from inferdyno.store.journal import Journal

_Array = NDArray[Any]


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
    parts = [journal.array(chunk.array) for chunk in chunks]
    records = np.concatenate(parts)
    trace = np.concatenate([journal.array(chunk.trace) for chunk in chunks])
    # A resumed run's clock may have started again, so each chunk is read against its own trace.
    pairs = [(journal.array(c.trace), part) for c, part in zip(chunks, parts, strict=True)]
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
