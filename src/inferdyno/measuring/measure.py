"""What every measuring command does with its plan: run folder, runner, results and report."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from inferdyno.analysis.evidence import Evidence
from inferdyno.host.boards.link import ConnectionLostError
from inferdyno.host.processes import ending_children
from inferdyno.measuring.boards import check_plan, measured_machine, reaching, site_lock
from inferdyno.measuring.checkouts import checkout_of
from inferdyno.measuring.flags import is_given, spelled
from inferdyno.measuring.machine_settings import tuned_for_run
from inferdyno.measuring.options import Settings
from inferdyno.measuring.planner import Planner
from inferdyno.measuring.registry import PASS_ORDER, features
from inferdyno.measuring.restoring import files_used, restore_files
from inferdyno.measuring.resuming import (
    check_same_arguments,
    check_same_code,
    check_same_machine,
    folder_to_resume,
)
from inferdyno.measuring.summary import policy_for, summarise, write_page
from inferdyno.models.conversion import cache
from inferdyno.models.conversion.holds import holding
from inferdyno.runner.estimate import plan_s
from inferdyno.runner.execute import execute
from inferdyno.runner.hooks import Pass
from inferdyno.spec.events import Event, Finished
from inferdyno.spec.history import Checkout
from inferdyno.spec.plan import Manifest, Plan, Progress
from inferdyno.spec.results import PAGE, ExitStatus, Interrupted, Run
from inferdyno.spec.words import count, rough_time
from inferdyno.store.journal import Journal
from inferdyno.store.writer import RunWriter, claim

fleet_progress: ContextVar[Callable[[Progress], None] | None] = ContextVar("fleet", default=None)
"""Set in a fleet's job. Progress then goes to the fleet, which also writes the only page."""
fleet_checkout: ContextVar[Checkout | None] = ContextVar("checkout", default=None)
"""In a fleet's job, the sender's: the machine has only copies of its files."""


@dataclass(frozen=True)
class Request:
    """A command as it was given."""

    command: str
    settings: Settings
    sources: tuple[str, ...] = ()
    own_flags: Mapping[str, Any] | None = None
    """The command's own flags, None or False where not given."""
    deadline: float = math.inf
    """The monotonic time at which measuring stops, and leaves the run unfinished."""

    def arguments(self) -> dict[str, Any]:
        """All that was given and that decides what is measured."""
        own = {name: value for name, value in (self.own_flags or {}).items() if is_given(value)}
        models = {"models": list(self.sources)} if self.sources else {}
        return {**models, **self.settings.flags(), **own}

    def repeat(self) -> tuple[str, ...]:
        """As a command line."""
        words = ["inferdyno", *self.command.split("-"), *self.sources]
        for name, value in self.arguments().items():
            if name != "models":
                values = value if isinstance(value, list) else [] if value is True else [value]
                if isinstance(value, str) and value.startswith("-"):
                    words.append(f"{spelled(name)}={value}")
                else:
                    words += [spelled(name), *map(str, values)]
        return tuple(words)

    def checkout(self) -> Checkout | None:
        """That of the first source that is in a repository, or else of the working folder."""
        if fleet_progress.get():
            return fleet_checkout.get()
        return checkout_of([*self.sources, *(self.own_flags or {}).get("model", ()), os.curdir])


def _now() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")


def _manifest(request: Request, plan: Plan) -> Manifest:
    machine = measured_machine()
    return Manifest(request.command, request.repeat(), _now(), machine, plan, request.arguments())


def manifest_of(request: Request, plan: Plan) -> Manifest:
    """For a run that starts now, and leaves the measuring to runs inside it."""
    return replace(_manifest(request, plan), checkout=request.checkout())


def write_run_page(run: Run, progress: Callable[[Progress], None]) -> None:
    """Into the run's folder, unless this is a fleet's job."""
    if fleet_progress.get() is None:
        progress(Progress("Writing the report"))
        write_page([run], Path(str(run.run_dir), PAGE))


def record(request: Request, events: Iterable[Event]) -> Run:
    """A finished run folder, with its page, for what was read or learned rather than measured.

    It records no commit, since its times were not taken on this checkout.
    """
    plan = Plan((), (), (), request.settings.seed, notices=request.settings.notices)
    with claim(request.settings.run_dir, request.command, resume=False) as writer:
        writer.start(_manifest(request, plan))
        for event in (*events, Finished(0)):
            writer.append(event)
        writer.discard_scratch()
    run = summarise(Evidence(writer.journal))
    write_page([run], writer.path / PAGE)
    return run


def _start(request: Request, writer: RunWriter, make_plan: Callable[[Planner], Plan]) -> None:
    started, machine = _now(), measured_machine()
    request.settings.progress(Progress("Looking for engines"))
    # git walks the whole working tree, so it does that while the plan is made.
    with ThreadPoolExecutor(1) as beside, Planner(request.settings, writer, machine) as planner:
        checkout = beside.submit(copy_context().run, request.checkout)
        plan = make_plan(planner)
    check_plan(plan)
    command, arguments = (request.command, request.repeat()), request.arguments()
    writer.start(Manifest(*command, started, machine, plan, arguments, checkout.result()))


def _passes() -> tuple[list[Pass], list[Pass]]:
    """Those before timing, and those after."""
    hooks = features(PASS_ORDER)
    return [p for f in hooks for p in f.before_timing], [p for f in hooks for p in f.after_timing]


def _estimate_s(journal: Journal) -> float:
    return plan_s(journal, itertools.chain(*_passes()))


def _dry_run(request: Request, make_plan: Callable[[Planner], Plan]) -> Run:
    with (
        tempfile.TemporaryDirectory() as folder,
        claim(Path(folder), request.command, resume=False) as writer,
        holding(),
        reaching(request.arguments(), request.settings.progress),
        ending_children(),
    ):
        _start(request, writer, make_plan)
        run = summarise(Evidence(writer.journal))
        estimate_s = _estimate_s(writer.journal)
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


def _carry_out(request: Request, writer: RunWriter) -> Run:
    evidence, (before, after) = Evidence(writer.journal), _passes()
    policy, progress = policy_for(evidence), request.settings.progress
    try:
        execute(writer, policy, progress, before=before, after=after, deadline=request.deadline)
    except KeyboardInterrupt:
        return replace(summarise(evidence), exit_status=ExitStatus.INTERRUPTED)
    except ConnectionLostError as error:
        raise error.kept_in(writer.path) from error
    return summarise(evidence)


def _begin(request: Request, writer: RunWriter, make_plan: Callable[[Planner], Plan]) -> None:
    _start(request, writer, make_plan)
    plan = writer.journal.plan
    results = {i for group in plan.groups for i in group if plan.cases[i].role == "result"}
    pipelines = (plan.workload_of(case).pipeline for case in results)
    cases = sum(not (own and own.playback and own.playback.stands_in) for own in pipelines)
    estimate_s = _estimate_s(writer.journal)
    message = f"Measuring {count(cases, 'case')}, in about {rough_time(estimate_s)}."
    request.settings.progress(Progress(message, estimate_s, lasting=True))


def _reopen(request: Request, writer: RunWriter) -> None:
    check_same_machine(writer.journal)
    restore_files(writer, request.settings.progress)
    if fleet_progress.get() is None:
        check_same_code(writer.journal)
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
        arguments = request.arguments()
        if earlier:
            writer.reopen()
            check_same_arguments(writer.journal, request.command, arguments)
            arguments = writer.journal.manifest.arguments
        locks.enter_context(reaching(arguments, settings.progress))
        locks.enter_context(site_lock(settings.progress))
        hold_only = locks.enter_context(holding())
        with tuned_for_run(settings.tune_machine, settings.progress), ending_children():
            if earlier is None:
                _begin(request, writer, make_plan)
            else:
                _reopen(request, writer)
            hold_only(files_used(writer.journal))
            cache.evict()
            return _carry_out(request, writer)


def measure(
    request: Request,
    make_plan: Callable[[Planner], Plan],
    *,
    export: Callable[[Run], Run | None] = lambda _: None,
    page: bool = True,
) -> Run:
    """Plan and measure, or finish an earlier run, or only estimate. Writes the run's page.

    `export` is also given an interrupted run, so that no earlier run's file stands for this one.
    A run that it returns takes the place of the one that it was given.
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
            run = export(run) or run
            if page and run.exit_status != ExitStatus.INTERRUPTED:
                write_run_page(run, settings.progress)
        except KeyboardInterrupt:
            run = replace(run, exit_status=ExitStatus.INTERRUPTED)
    if run.exit_status == ExitStatus.INTERRUPTED:
        raise Interrupted(run)
    return run
