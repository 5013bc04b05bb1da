"""Reads a run back from its folder, from a fleet's folder or from an archive."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from inferdyno.analysis.evidence import Evidence
from inferdyno.analysis.merging import merge
from inferdyno.measuring.archives import is_archive, read_archive
from inferdyno.measuring.options import AnyPath
from inferdyno.measuring.summary import answered_together, summarise
from inferdyno.render.rankings import attributed, machine_name
from inferdyno.spec.codes import Code
from inferdyno.spec.fleet import FleetRecord, Job
from inferdyno.spec.results import ExitStatus, Run
from inferdyno.spec.target import Notice
from inferdyno.store.fleet import FILES, MACHINES, OUTPUT, is_fleet_folder, read_record
from inferdyno.store.journal import is_run_folder, read_journal

_SHOWN_BYTES = 1 << 16


@dataclass(frozen=True)
class Returned:
    """One job. `problem` says why it is not finished; `run` may still hold part of it."""

    job: Job
    run: Run | None
    problem: str | None


def is_dry(record: FleetRecord) -> bool:
    """Such a job leaves no run folder, and prints its cases as JSON."""
    return "--dry-run" in record.errand.words


def _returned(folder: Path, record: FleetRecord, job: Job) -> Returned:
    path = folder / MACHINES / job.name
    problem = None if job.done else job.reason or "Its results have not been fetched."
    try:
        if is_dry(record) and job.done:
            return Returned(job, msgspec.json.decode((path / OUTPUT).read_bytes(), type=Run), None)
        if job.done or is_run_folder(path):
            return Returned(job, summarise(Evidence(read_journal(path))), problem)
    except Exception as error:  # Another machine wrote it, and must not cost us the rest.
        problem = problem or f"Its results cannot be read: {error}"
    return Returned(job, None, problem)


def read_jobs(folder: Path, record: FleetRecord) -> list[Returned]:
    """In the record's order."""
    return [_returned(folder, record, job) for job in record.jobs]


def runs_of(folder: Path, record: FleetRecord, jobs: Sequence[Returned]) -> list[Run]:
    """Each machine's, and one with no results for the fleet's own warnings if it has any."""
    # A short sweep leaves some shards with nothing to measure, which is no failure.
    runs = [one.run for one in jobs if one.run and (one.run.results or not one.job.shard)]
    lost = [
        Notice(Code.MACHINE_UNFINISHED, f"{one.job.machine} did not finish. {one.problem}")
        for one in jobs
        if one.problem
    ]
    own = Run(
        (),
        str(folder),
        record.command,
        record.repeat,
        record.started,
        finished=not lost,
        warnings=(*lost, *record.notices),
        exit_status=ExitStatus.NO_RESULT if lost or not runs else ExitStatus.FINE,
    )
    return [*runs, own] if own.warnings or not runs else runs


def merged(folder: Path, record: FleetRecord, runs: Sequence[Run]) -> Run:
    """As `fleet run` returns it."""
    whole = replace(
        merge(runs), run_dir=str(folder), command=record.command, repeat=record.repeat,
        started=record.started, arguments={}, machines=tuple(run for run in runs if run.machine),
    )  # fmt: skip
    if is_dry(record):
        estimates = [run.estimate_s or 0 for run in runs]
        estimate_s = sum(estimates) if record.errand.local else max(estimates)
        return replace(whole, run_dir=None, estimate_s=estimate_s)
    parts = answered_together(runs) if whole.finished else []
    return replace(whole, answer=attributed(parts, machine_name))


def read_fleet(folder: Path) -> list[Run]:
    """For a report."""
    record = read_record(folder)
    return runs_of(folder, record, read_jobs(folder, record))


def printed_by_machines(folder: Path) -> dict[str, str]:
    """What each finished job's command printed, by the job's name."""
    printed = {}
    for job in read_record(folder).jobs:
        with (
            contextlib.suppress(OSError),
            (folder / MACHINES / job.name / OUTPUT).open("rb") as file,
        ):
            if job.done:
                printed[job.name] = file.read(_SHOWN_BYTES).decode(errors="replace")
    return printed


def other_files(folder: Path) -> Path | None:
    """A pattern for the folders of what the machines' commands wrote besides, if they did."""
    return folder / MACHINES / "*" / FILES if any(folder.glob(f"{MACHINES}/*/{FILES}")) else None


def read_run(run_dir: AnyPath) -> Run:
    """The results in a run folder, a fleet's folder or an archive, as its command returned them."""
    path = Path(run_dir).absolute()
    if is_fleet_folder(path):
        return merged(path, read_record(path), read_fleet(path))
    return read_archive(path) if is_archive(path) else summarise(Evidence(read_journal(path)))
