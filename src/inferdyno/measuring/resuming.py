"""Which run `--resume` finishes, and whether it still may."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from inferdyno.measuring.boards import measured_machine
from inferdyno.measuring.checkouts import checkout_of
from inferdyno.measuring.engines import describe_engines
from inferdyno.measuring.options import Settings
from inferdyno.measuring.restoring import AFRESH
from inferdyno.spec.errors import UsageError
from inferdyno.spec.plan import Failure
from inferdyno.store.journal import Journal, is_run_folder, read_journal
from inferdyno.store.writer import DEFAULT_PARENT

_SAME_MACHINE = ("system", "cpu", "os", "usable_cores", "cpu_quota", "accelerators")


def folder_to_resume(command: str, settings: Settings, sources: Sequence[str]) -> Path | None:
    """`--run-dir`, or the latest unfinished run. None if a script's first attempt left no run."""
    if settings.run_dir is not None:
        if is_run_folder(settings.run_dir):
            return settings.run_dir
        if sources or settings.flags():
            return None
        raise UsageError(f"{settings.run_dir} holds no run to resume. Check --run-dir.")
    for folder in sorted(DEFAULT_PARENT.glob(f"*-{command}*"), reverse=True):
        if is_run_folder(folder) and not read_journal(folder).finished:
            return folder
    raise UsageError(
        f"{DEFAULT_PARENT}/ holds no unfinished `{command}`. Name its folder with --run-dir."
    )


def _check_machine(journal: Journal) -> None:
    then, now = journal.manifest.machine, measured_machine()
    for name in _SAME_MACHINE:
        if getattr(then, name) != getattr(now, name):
            raise UsageError(
                f"{journal.path} was measured on another machine: its {name.replace('_', ' ')} was "
                f"{getattr(then, name)}, and here it is {getattr(now, name)}. {AFRESH}"
            )


def _check_engines(journal: Journal) -> None:
    plan = journal.plan
    adapters = {
        index: (case.environment, plan.adapter_of(index))
        for index, case in enumerate(plan.cases)
        if index not in journal.failures
    }
    described = describe_engines(set(adapters.values()))
    for index, adapter in adapters.items():
        case, info = plan.cases[index], described[adapter]
        version = "gone" if isinstance(info, Failure) else info.version
        if version != case.engine_version:
            raise UsageError(
                f"{case.target.engine} was {case.engine_version} when {journal.path} began, "
                f"and is now {version}. {AFRESH}"
            )


def check_same_code(journal: Journal) -> None:
    """A model answers to its hash, but a function imports whatever is checked out now."""
    then = journal.manifest.checkout
    sources = [workload.source for workload in journal.plan.workloads if workload.commit is None]
    if then is None or not any(source.function for source in sources):
        return
    now = checkout_of(source.path for source in sources)
    if now and (now.commit, now.dirty) != (then.commit, then.dirty):
        state = "with" if then.dirty else "without"
        raise UsageError(
            f"{journal.path} began on commit {str(then.commit)[:8]}, {state} uncommitted changes, "
            "and the code is now different. Go back to that, or start a new run, without --resume."
        )


def check_same_arguments(journal: Journal, command: str, arguments: Mapping[str, Any]) -> None:
    """Raise UsageError unless those that are given are those that the run began with."""
    manifest = journal.manifest
    changed = any(manifest.arguments.get(name) != value for name, value in arguments.items())
    if changed or command != manifest.command:
        raise UsageError(
            f"{journal.path} was started as `{shlex.join(manifest.repeat)}`. "
            "Resume it with the same arguments, or with only --resume and --run-dir."
        )
    untuned = manifest.arguments.get("tune_machine") and not arguments.get("tune_machine")
    if untuned and not journal.finished:
        raise UsageError(f"{journal.path} was measured on a tuned machine. Add --tune-machine.")


def check_same_machine(journal: Journal) -> None:
    """Raise UsageError unless more measurements would belong with those already there."""
    _check_machine(journal)
    _check_engines(journal)
