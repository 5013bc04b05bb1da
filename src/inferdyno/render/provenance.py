"""The page's section on how to repeat the runs."""

import shlex
from collections.abc import Sequence

from inferdyno.render.blocks import Choice, Facts, Section
from inferdyno.render.cases import date_text
from inferdyno.render.rankings import run_name
from inferdyno.render.wording import figure, listed
from inferdyno.spec.machine import Machine
from inferdyno.spec.results import Run
from inferdyno.spec.words import count


def provenance(runs: Sequence[Run]) -> Section:
    """The machine, the versions and the command of each run."""
    options = [(run_name(run), Facts(_facts(run), shlex.join(run.repeat))) for run in runs]
    return Section("Provenance", [Choice("Run", options)])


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
        ("Board", machine.board.summary if machine.board else None),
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
