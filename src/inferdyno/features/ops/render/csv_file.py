"""Writes an operator sweep as CSV: the inherited columns first, then ours."""

from collections.abc import Sequence
from pathlib import Path

from inferdyno.render.cases import ceiling_of
from inferdyno.render.writing import write_csv
from inferdyno.spec.catalog import ENGINE_SPELLINGS
from inferdyno.spec.operator_csv import (
    ADDED_COLUMNS,
    CSV_FORMAT,
    INHERITED_COLUMNS,
)
from inferdyno.spec.results import Latency, Result, Run


def write_operator_csv(run: Run, path: Path) -> None:
    """One row for each operator result, whatever its status."""
    write_sweeps_csv([run], path)


def write_sweeps_csv(runs: Sequence[Run], path: Path) -> None:
    """Several machines' sweeps in one file, each row with its own machine's ceilings."""
    header = INHERITED_COLUMNS + ADDED_COLUMNS
    rows = (_cells(run, row) for run in runs for row in run.results if row.operator is not None)
    write_csv(path, header, ([row[column] for column in header] for row in rows))


def _cells(run: Run, result: Result) -> dict[str, object]:
    # Readers of the inherited columns know of no status, and would plot a mismatch as a timing.
    valid = result.latency_ms if result.status == "ok" else Latency()
    ceiling = ceiling_of(run, result)
    return {
        "system": result.system,
        "timestamp": result.timestamp or run.started,
        "engine": ENGINE_SPELLINGS.get(result.engine, result.engine),
        "device": result.requested.device.upper(),
        "operator": result.operator,
        "flops": result.flops,
        "mean_time_ms": valid.mean,
        "std_time_ms": valid.std,
        "min_time_ms": valid.min,
        "max_time_ms": valid.max,
        "config": repr({"name": result.operator, **(result.config or {})}),
        "status": result.status,
        "reason": result.reason,
        "precision": result.requested.precision,
        "threads": result.requested.threads,
        "typical_time_ms": result.latency_ms.typical,
        "low_time_ms": result.latency_ms.low,
        "high_time_ms": result.latency_ms.high,
        "bytes_moved": result.bytes_moved,
        "roofline_share": result.roofline_share,
        "cache_resident": result.cache_resident,
        "peak_gflops": ceiling and ceiling.gflops,
        "bandwidth_gb_s": ceiling and ceiling.bandwidth_gb_s,
        "output_error": result.output_error,
        "actual_device": result.actual.device,
        "actual_precision": result.actual.precision,
        "actual_threads": result.actual.threads,
        "engine_version": result.engine_version,
        "env": result.env,
        "options": repr(result.options) if result.options else None,
        "model": result.model,
        "csv_format": CSV_FORMAT,
    }
