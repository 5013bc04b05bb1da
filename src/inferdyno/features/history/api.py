"""`inferdyno history`: which commit changed the speed?"""

from __future__ import annotations

import shlex
import shutil
import time
from dataclasses import replace
from typing import Any, Unpack

from inferdyno.analysis.evidence import Evidence
from inferdyno.features.compare.api import comparison_goal
from inferdyno.features.history.analysis import Survey
from inferdyno.features.history.probes import NothingToMeasureError, Probe
from inferdyno.features.history.search import first_probes, likely_probes, next_probes
from inferdyno.host.boards.link import ConnectionLostError
from inferdyno.measuring.boards import reaching
from inferdyno.measuring.measure import Request, manifest_of, measure, write_run_page
from inferdyno.measuring.options import AnyPath, ModelOptions, check_options
from inferdyno.measuring.resuming import check_same_machine, folder_to_resume
from inferdyno.measuring.revisions import Versioned
from inferdyno.measuring.summary import summarise
from inferdyno.models.functions import as_source
from inferdyno.spec.errors import UsageError
from inferdyno.spec.events import Finished
from inferdyno.spec.history import PROBES, Probed, Ranged
from inferdyno.spec.plan import Plan, Progress
from inferdyno.spec.results import ExitStatus, Interrupted, Run
from inferdyno.spec.words import count
from inferdyno.store.writer import RunWriter, claim


def _ranged(source: Versioned, git: str, margin: float) -> Ranged:
    first, dots, last = git.partition("..")
    if not (first and dots) or last.startswith("."):
        raise UsageError(f"--git is {git!r}. Give a range, as in v1.0..main or HEAD~30..HEAD.")
    commits = source.repository.between(first, last or "HEAD", source.paths)
    if len(commits) < 2:
        where = f" that touches {source.paths[0]}" if source.paths else ""
        raise UsageError(f"{git} has no commit{where} after {first}. Give a longer range.")
    return Ranged(tuple(commits), margin)


class _Search:
    def __init__(self, request: Request, source: Versioned, writer: RunWriter) -> None:
        self._request, self._source, self._writer = request, source, writer
        self._survey = Survey(writer.journal)

    def _next(self) -> tuple[list[int], bool]:
        """The commits of the next probe, and whether it confirms a step. None at the end."""
        survey = self._survey
        commits, changed = len(survey.range.commits), survey.changed()
        if wanted := next_probes(commits, survey.ratios, survey.skipped, changed):
            return [*([] if survey.anchor is None else [survey.anchor]), *wanted], False
        return next((list(s) for s in changed if s not in survey.confirmed), []), True

    def _time_s(self) -> float | None:
        """A cap is shared among the probes that are likely to come."""
        if (cap := self._request.settings.time) is None:
            return None
        done = len(self._writer.journal.events(Probed))
        to_come = max(1, likely_probes(len(self._survey.range.commits)) - done)
        return (cap - self._survey.elapsed_s) / to_come

    def _probe(self, numbers: list[int], confirms: bool) -> Probed:
        survey, settings = self._survey, self._request.settings
        done = len(self._writer.journal.events(Probed))
        folder = self._writer.path / PROBES / f"{done + 1:03}"
        shutil.rmtree(folder, ignore_errors=True)  # What an interrupted one left.
        commits = {number: survey.range.commits[number] for number in numbers}
        names = ", ".join(commit.short for commit in commits.values())
        settings.progress(
            Progress(f"{'Confirming' if confirms else 'Timing'} {names}", lasting=True)
        )
        own = replace(
            settings,
            run_dir=folder,
            resume=False,
            time=self._time_s(),
            progress=lambda step: settings.progress(replace(step, lasting=False)),
        )
        probe = Probe(
            self._source,
            commits,
            own,
            survey.range.margin,
            self._writer.scratch,
            survey.anchor,
            confirms,
        )
        started = time.monotonic()
        try:
            measure(replace(self._request, settings=own), probe.make_plan, page=False)
        except NothingToMeasureError:
            return Probed(None, tuple(commits) if confirms else (), 0, probe.unreadable, confirms)
        elapsed_s = round(time.monotonic() - started, 3)
        return Probed(folder.name, tuple(commits), elapsed_s, probe.unreadable, confirms)

    def run(self) -> None:
        """Until nothing is left to narrow or to confirm, or no time is."""
        while (wanted := self._next())[0] and (self._time_s() or 1) > 0:
            probed = self._probe(*wanted)
            self._writer.append(probed)
            self._survey.add(probed)
        self._writer.append(Finished(round(self._survey.elapsed_s, 3)))


def _dry_run(request: Request, source: Versioned, ranged: Ranged) -> Run:
    commits = {number: ranged.commits[number] for number in first_probes(len(ranged.commits))}
    probe = Probe(source, commits, request.settings, ranged.margin, None)
    try:
        run = measure(request, probe.make_plan)
    except NothingToMeasureError:
        raise UsageError(probe.unreadable[max(probe.unreadable)]) from None
    others = 2 * (likely_probes(len(ranged.commits)) - 1) / len(commits)
    return replace(run, estimate_s=request.settings.time or (run.estimate_s or 0) * (1 + others))


def _open(request: Request, source: Versioned, writer: RunWriter, git: str, margin: float) -> None:
    ranged = _ranged(source, git, margin)
    writer.start(manifest_of(request, Plan((), (), (), request.settings.seed)))
    writer.append(ranged)
    message = f"Searching {count(len(ranged.commits), 'commit')}."
    request.settings.progress(Progress(message, lasting=True))


def _reopen(request: Request, writer: RunWriter) -> None:
    """Each probe is planned anew, so it needs all the flags again."""
    writer.reopen()
    manifest = writer.journal.manifest
    if manifest.arguments != request.arguments() or not writer.journal.events(Ranged):
        words = [*manifest.repeat, "--resume", "--run-dir", str(writer.path)]
        raise UsageError(f"Resume it with the arguments that it began with: {shlex.join(words)}")
    check_same_machine(writer.journal)


def history(
    source: AnyPath | Any = None,
    *,
    git: str | None = None,
    margin: float | None = None,
    **options: Unpack[ModelOptions],
) -> Run:
    """Find the commits in the range `git`, as in `v1.0..main`, that changed a source's latency.

    The source is a model file or `FILE.py:NAME` in a git repository, or an importable function.
    `margin` is the change that counts, in percent (2 by default). `Run.history` has each measured
    commit's ratio to the anchor, and the steps.
    """
    settings = check_options(options, ModelOptions)
    if source is None or not git:
        raise UsageError(
            "Name a source and a range, also to resume: inferdyno history bench.py:setup --git A..B"
        )
    if settings.shard or settings.energy:
        raise UsageError("history follows latency on one machine. Drop --shard and --energy.")
    versioned, percent = Versioned(as_source(source)), comparison_goal(margin).margin
    assert percent is not None
    request = Request("history", settings, (versioned.text,), {"git": git, "margin": margin})
    if settings.dry_run:
        return _dry_run(request, versioned, _ranged(versioned, git, percent))
    earlier = folder_to_resume("history", settings, request.sources) if settings.resume else None
    with (
        claim(earlier or settings.run_dir, "history", resume=bool(earlier)) as writer,
        reaching(request.arguments(), settings.progress),
    ):
        _reopen(request, writer) if earlier else _open(request, versioned, writer, git, percent)
        try:
            if not writer.journal.finished:
                _Search(request, versioned, writer).run()
        except KeyboardInterrupt:
            so_far = summarise(Evidence(writer.journal))
            raise Interrupted(replace(so_far, exit_status=ExitStatus.INTERRUPTED)) from None
        except ConnectionLostError as error:
            raise error.kept_in(writer.path) from error
        except UsageError:
            if not writer.journal.events(Probed):
                shutil.rmtree(writer.path / PROBES, ignore_errors=True)
                writer.abandon()
            raise
        finally:
            writer.discard_scratch()
    run = summarise(Evidence(writer.journal))
    write_run_page(run, settings.progress)
    return run
