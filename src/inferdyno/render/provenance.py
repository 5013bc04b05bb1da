"""The page's sections on how far to trust the runs, and on how to repeat them."""

import shlex
from collections.abc import Iterator, Sequence

from inferdyno.render.blocks import Choice, Facts, Section, Table, text_column
from inferdyno.render.cases import date_text, grouped, subject_text
from inferdyno.render.rankings import run_name
from inferdyno.render.wording import figure, listed
from inferdyno.spec.machine import Machine
from inferdyno.spec.profiles import Profile
from inferdyno.spec.results import Result, Run
from inferdyno.spec.target import Notice
from inferdyno.spec.words import count

_CASES_NAMED = 3


def warnings(runs: Sequence[Run]) -> Section:
    """Every warning and every reason for a missing result, each said once for its cases."""
    rows: list[tuple[str, Notice, str]] = []
    for run in runs:
        name = run_name(run)
        rows += [(name, notice, "") for notice in run.warnings]
        noticed = ((notice, result) for result in run.results for notice in _notices(result))
        for notice, members in grouped(noticed, lambda pair: pair[0]).items():
            rows.append((name, notice, _cases([result for _, result in members])))
        about = ((notice, profile) for profile in run.profiles for notice in _notices(profile))
        for notice, profiles in grouped(about, lambda pair: pair[0]).items():
            rows.append((name, notice, "; ".join(profile.name for _, profile in profiles)))
    columns = [
        text_column("Kind", (notice.code for _, notice, _ in rows), "status", menu=True),
        text_column("Message", (notice.message for _, notice, _ in rows), "prose"),
        text_column("Applies to", (cases for _, _, cases in rows), "prose"),
    ]
    if len(runs) > 1:
        columns.append(text_column("Run", (name for name, _, _ in rows), menu=True))
    return Section("Warnings", [Table("", columns)])


def provenance(runs: Sequence[Run]) -> Section:
    """The machine, the versions and the command of each run."""
    options = [
        (
            f"{run_name(run)} ({run.command or 'imported'})",
            Facts(_facts(run), shlex.join(run.repeat)),
        )
        for run in runs
    ]
    return Section("Provenance", [Choice("Run", options)])


def _notices(result: Result | Profile) -> Iterator[Notice]:
    if result.status != "ok":
        yield Notice(result.status, result.reason or "No reason was recorded.")
    yield from result.warnings


def _cases(results: Sequence[Result]) -> str:
    names = list(dict.fromkeys(map(_case, results)))
    if len(names) > _CASES_NAMED:
        return f"{names[0]} and {len(names) - 1:,} more"
    return "; ".join(names)


def _case(result: Result) -> str:
    asked = result.requested
    target = (result.library or result.engine, asked.device, asked.precision, asked.recipe)
    return f"{subject_text(result)} on {' '.join(filter(None, target))}"


def _facts(run: Run) -> list[tuple[str, str]]:
    engines = {f"{r.engine} {r.engine_version}": None for r in run.results if r.engine_version}
    hashes = {
        f"{r.model} {r.model_sha256}": None
        for r in run.results
        if r.model_sha256 and not r.operator
    }
    started = date_text(run.started)
    systems = sorted({result.system for result in run.results})
    machine = _machine_facts(run.machine) if run.machine else [("Machine", listed(systems))]
    if run.machine and run.profiles and not run.results:
        # The times are of whichever machine wrote the files.
        machine = [("Files read on", run.machine.system), machine[-1]]
    facts = [
        ("Run folder" if run.command else "Imported from", run.run_dir),
        ("Label", run.label),
        ("Commit", run.commit and run.commit + (", with uncommitted changes" if run.dirty else "")),
        ("Branch", run.branch),
        ("Started", started and f"{started} UTC"),
        ("State", None if run.finished else "not finished"),
        *machine,
        ("Engines", ", ".join(engines)),
        ("Model SHA-256", "\n".join(hashes)),
        ("Seed", None if run.seed is None else str(run.seed)),
    ]
    return [(name, value) for name, value in facts if value]


def _machine_facts(machine: Machine) -> list[tuple[str, str | None]]:
    cores = count(machine.usable_cores, "usable core")
    return [
        ("Machine", machine.system),
        ("System", machine.os),
        ("CPU", f"{machine.cpu}: {count(machine.logical_cpus, 'logical CPU')}, {cores}"),
        ("CPU features", " ".join(machine.cpu_features)),
        ("CPU quota", f"{machine.cpu_quota:g} CPUs" if machine.cpu_quota else None),
        ("Governor", machine.governor),
        ("Memory", f"{figure(machine.memory_mib / 1024)} GiB"),
        ("Last-level cache", f"{machine.cache_mib:g} MiB" if machine.cache_mib else None),
        ("Accelerators", ", ".join(machine.accelerators)),
        ("Software", f"inferdyno {machine.inferdyno} on Python {machine.python}"),
    ]
