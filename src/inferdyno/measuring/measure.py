"""What every measuring command does with its plan: run folder, runner, results and report."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from inferdyno.analysis.evidence import Evidence
from inferdyno.analysis.policy import Policy
from inferdyno.analysis.summary import summarise
from inferdyno.host.folders import cache_folder
from inferdyno.host.lock import host_lock
from inferdyno.host.provenance import describe_machine
from inferdyno.measuring.machine_settings import tuned_for_run
from inferdyno.measuring.options import Settings
from inferdyno.measuring.planner import Planner
from inferdyno.measuring.resuming import check_resumable, folder_to_resume
from inferdyno.render.page import write_page
from inferdyno.render.wording import rough_time
from inferdyno.runner.estimate import plan_s
from inferdyno.runner.execute import execute
from inferdyno.spec.events import Event, Finished
from inferdyno.spec.plan import Manifest, Plan, Progress
from inferdyno.spec.results import PAGE, ExitStatus, Interrupted, Run
from inferdyno.spec.words import count
from inferdyno.store.writer import RunWriter, claim

fleet_progress: ContextVar[Callable[[Progress], None] | None] = ContextVar("fleet", default=None)
"""Set in a fleet's job. Progress then goes to the fleet, which also writes the only page."""


@dataclass(frozen=True)
class Request:
    """A command as it was given."""

    command: str
    settings: Settings
    sources: tuple[str, ...] = ()
    own_flags: Mapping[str, Any] | None = None
    """The command's own flags, None where not given."""

    def arguments(self) -> dict[str, Any]:
        """All that was given and that decides what is measured."""
        own = {name: value for name, value in (self.own_flags or {}).items() if value is not None}
        models = {"models": list(self.sources)} if self.sources else {}
        return {**models, **self.settings.flags(), **own}

    def repeat(self) -> tuple[str, ...]:
        """As a command line."""
        words = ["inferdyno", *self.command.split("-"), *self.sources]
        for name, value in self.arguments().items():
            if name != "models":
                values = value if isinstance(value, list) else [] if value is True else [value]
                words += [f"--{name.replace('_', '-')}", *map(str, values)]
        return tuple(words)


def _now() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")


def write_run_page(run: Run, progress: Callable[[Progress], None]) -> None:
    """Into the run's folder, unless this is a fleet's job."""
    if fleet_progress.get() is None:
        progress(Progress("Writing the report"))
        write_page([run], Path(str(run.run_dir), PAGE), cache=cache_folder())


def record(request: Request, events: Iterable[Event]) -> Run:
    """A finished run folder, with its page, for what was read or learned rather than measured."""
    with claim(request.settings.run_dir, request.command, resume=False) as writer:
        plan, machine = Plan((), (), (), request.settings.seed), describe_machine()
        writer.start(
            Manifest(request.command, request.repeat(), _now(), machine, plan, request.arguments())
        )
        for event in (*events, Finished(0)):
            writer.append(event)
        writer.discard_scratch()
    run = summarise(Evidence(writer.journal))
    write_page([run], writer.path / PAGE, cache=cache_folder())
    return run


def _start(request: Request, writer: RunWriter, make_plan: Callable[[Planner], Plan]) -> None:
    started, machine = _now(), describe_machine()
    request.settings.progress(Progress("Looking for engines"))
    with Planner(request.settings, writer, machine) as planner:
        plan = make_plan(planner)
    writer.start(
        Manifest(request.command, request.repeat(), started, machine, plan, request.arguments())
    )


def _dry_run(request: Request, make_plan: Callable[[Planner], Plan]) -> Run:
    with (
        tempfile.TemporaryDirectory() as folder,
        claim(Path(folder), request.command, resume=False) as writer,
    ):
        _start(request, writer, make_plan)
        run = summarise(Evidence(writer.journal))
        estimate_s = plan_s(writer.journal)
        refused = {case.refusal.reason for case in writer.journal.plan.cases if case.refusal}
    rows = tuple(row if row.reason in refused else replace(row, reason=None) for row in run.results)
    return replace(
        run,
        results=rows,
        run_dir=None,
        estimate_s=estimate_s,
        comparisons=(),
        exit_status=ExitStatus.FINE,
    )


def _carry_out(writer: RunWriter, progress: Callable[[Progress], None]) -> Run:
    policy = Policy(writer.journal)
    try:
        execute(writer, policy, progress)
    except KeyboardInterrupt:
        return replace(summarise(policy.evidence), exit_status=ExitStatus.INTERRUPTED)
    return summarise(policy.evidence)


def _begin(request: Request, writer: RunWriter, make_plan: Callable[[Planner], Plan]) -> None:
    _start(request, writer, make_plan)
    plan = writer.journal.plan
    cases = sum(plan.cases[index].role == "result" for group in plan.groups for index in group)
    estimate_s = plan_s(writer.journal)
    message = f"Measuring {count(cases, 'case')}, in about {rough_time(estimate_s)}."
    request.settings.progress(Progress(message, estimate_s, lasting=True))


def _reopen(request: Request, writer: RunWriter) -> None:
    writer.reopen()
    check_resumable(writer.journal, request.command, request.arguments())
    if writer.journal.finished:
        message = "That run had already finished, so nothing is measured now."
        request.settings.progress(Progress(message, lasting=True))


def _measured(
    request: Request, make_plan: Callable[[Planner], Plan], locks: contextlib.ExitStack
) -> Run:
    settings = request.settings
    earlier = (
        folder_to_resume(request.command, settings, request.sources) if settings.resume else None
    )
    with claim(earlier or settings.run_dir, request.command, resume=bool(earlier)) as writer:
        locks.enter_context(host_lock(settings.progress))
        with tuned_for_run(settings.tune_machine, settings.progress):
            if earlier is None:
                _begin(request, writer, make_plan)
            else:
                _reopen(request, writer)
            return _carry_out(writer, settings.progress)


def measure(
    request: Request,
    make_plan: Callable[[Planner], Plan],
    *,
    export: Callable[[Run], None] = lambda _: None,
    page: bool = True,
) -> Run:
    """Plan and measure, or finish an earlier run, or only estimate. Writes the run's page.

    `export` is also given an interrupted run, so that no earlier run's file stands for this one.
    """
    if relay := fleet_progress.get():
        request = replace(request, settings=replace(request.settings, progress=relay))
    settings = request.settings
    if settings.dry_run:
        return _dry_run(request, make_plan)
    # The host stays locked for the page too: drawing it would disturb a run that is waiting.
    with contextlib.ExitStack() as until_the_end:
        run = _measured(request, make_plan, until_the_end)
        try:
            export(run)
            if page and run.exit_status != ExitStatus.INTERRUPTED:
                write_run_page(run, settings.progress)
        except KeyboardInterrupt:
            run = replace(run, exit_status=ExitStatus.INTERRUPTED)
    if run.exit_status == ExitStatus.INTERRUPTED:
        raise Interrupted(run)
    return run
