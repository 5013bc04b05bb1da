"""Each commit's ratio to the anchor, and the steps, from the run folders of the probes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from inferdyno.analysis.evidence import Evidence, ratios
from inferdyno.analysis.intervals import Estimate
from inferdyno.analysis.policy import Policy
from inferdyno.analysis.verdicts import RANKING_ALPHA, comparison_verdict
from inferdyno.features.compare.analysis import with_comparisons
from inferdyno.features.history.search import Span, across, changed_spans
from inferdyno.spec.history import PROBES, History, Point, Probed, Ranged, Step
from inferdyno.spec.results import Comparison, ExitStatus, Outcome, Result, Run
from inferdyno.store.journal import Journal, read_journal


class Survey:
    """All that the probes have shown. Numbers are places in the range."""

    def __init__(self, journal: Journal) -> None:
        (self.range,) = journal.events(Ranged)
        self._folder = journal.path / PROBES
        self.anchor: int | None = None
        self.ratios: dict[int, Estimate] = {}
        self.skipped: dict[int, str] = {}
        self.rows: dict[int, Result] = {}
        self.confirmed: dict[Span, Comparison | None] = {}
        self.elapsed_s = 0.0
        for probe in journal.events(Probed):
            self.add(probe)

    def add(self, probe: Probed) -> None:
        """The anchor is the oldest commit that ran in the first probe."""
        self.elapsed_s += probe.elapsed_s
        evidence = probe.folder and Evidence(read_journal(self._folder / Path(probe.folder).name))
        by_case = Policy(evidence).rows() if evidence else {}
        run = Run(tuple(by_case.values()))
        if probe.confirms:
            first, last = sorted((*probe.commits, *probe.unreadable))
            run = with_comparisons(run, evidence, list(by_case)) if evidence else run
            self.confirmed[first, last] = next(iter(run.comparisons), None)
            return
        rows = dict(zip(probe.commits, run.results, strict=True))
        failed = {n: row.reason or row.status for n, row in rows.items() if row.status != "ok"}
        failed |= probe.unreadable
        sound = [number for number in rows if number not in failed]
        self.anchor = min(sound, default=None) if self.anchor is None else self.anchor
        if self.anchor in failed:
            why = f"The anchor failed beside it. {failed.pop(self.anchor)}"
            failed, sound = dict.fromkeys(sound, why) | failed, []
        self.skipped |= failed
        self.rows = {
            n: replace(row, group=None, relative=None) for n, row in rows.items()
        } | self.rows
        if evidence and sound:
            cases = dict(zip(probe.commits, by_case, strict=True))
            for number in sound:
                self.ratios[number] = self._ratio(evidence, cases[self.anchor or 0], cases[number])

    def _ratio(self, evidence: Evidence, anchor: int, case: int) -> Estimate:
        if case == anchor:
            return Estimate(1.0, 1.0, 1.0)
        return ratios(evidence.replicates(0), anchor, case).estimate(RANKING_ALPHA)

    def changed(self) -> list[Span]:
        """Between neighbours among the measured commits."""
        margin = self.range.margin
        refuted = [
            span
            for span, test in self.confirmed.items()
            if test and test.ratio and abs(test.ratio - 1) < margin / 100
        ]
        return changed_spans(self.ratios, margin, refuted)

    def _step(self, span: Span, size: Estimate) -> Step:
        before, at = (self.range.commits[number] for number in span)
        figures = (size.value, size.low, size.high)
        return Step(at.commit, at.subject, before.commit, *figures, span[1] - span[0] - 1)

    def _point(self, number: int) -> Point:
        commit, ratio = self.range.commits[number], self.ratios.get(number)
        if ratio is None:
            return Point(commit.commit, commit.subject, reason=self.skipped.get(number))
        return Point(commit.commit, commit.subject, ratio.value, ratio.low, ratio.high)

    def history(self) -> History:
        """A step's size is from its own comparison, which had no part in choosing it."""
        steps, suspects, hidden = [], [], []
        changed = self.changed()
        for span in pairwise(sorted(self.ratios)):
            size, test = across(*(self.ratios[n] for n in span)), self.confirmed.get(span)
            if test and test.ratio:
                size = Estimate(test.ratio, test.low, test.high)
            if test and test.verdict in ("slower", "faster"):
                steps.append(self._step(span, size))
            elif span in changed and not (test and test.verdict == "equivalent"):
                suspects.append(self._step(span, size))
            else:
                hidden.append(max(size.high, 1 / size.low) if size.high and size.low else math.inf)
        worst = max(hidden, default=math.inf)
        return History(
            None if self.anchor is None else self.range.commits[self.anchor].commit,
            self.range.margin,
            tuple(map(self._point, range(len(self.range.commits)))),
            tuple(steps),
            tuple(suspects),
            None if math.isinf(worst) else 100 * (worst - 1),
        )


def with_history(run: Run, evidence: Evidence, _cases: Sequence[int]) -> Run:
    """With a row for each commit that was tried. The rows' latencies are of different moments."""
    if not evidence.journal.events(Ranged):
        return run
    survey = Survey(evidence.journal)
    rows = tuple(row for _, row in sorted(survey.rows.items()))
    return replace(run, results=rows, history=survey.history())


def measured(history: History) -> list[Point]:
    """Oldest first."""
    return [point for point in history.commits if point.ratio]


def overall(history: History) -> Estimate:
    """The newest measured commit over the oldest."""
    first, *_, last = (Estimate(p.ratio or 1, p.low, p.high) for p in measured(history))
    return across(first, last)


def is_too_coarse(history: History) -> bool:
    """Whether a step of several margins could have gone unseen."""
    if history.resolution is None:
        return any(point.low is None for point in measured(history))
    return history.resolution > 3 * history.margin


def history_outcome(run: Run, _evidence: Evidence) -> Outcome:
    """As a comparison's. A commit that does not load is no failure of the search."""
    history = run.history
    if history is None:
        return Outcome()
    if len(measured(history)) < 2:
        return Outcome(ExitStatus.NO_RESULT, allows_failed_cases=True)
    slower = comparison_verdict(overall(history), history.margin) == "slower"
    if slower or any(step.ratio > 1 for step in history.steps):
        return Outcome(ExitStatus.SLOWER, allows_failed_cases=True)
    unsure = history.suspects or is_too_coarse(history) or not history.commits[-1].ratio
    return Outcome(ExitStatus.UNDECIDED if unsure else ExitStatus.FINE, allows_failed_cases=True)
