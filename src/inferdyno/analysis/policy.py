"""The decisions that the runner is handed: right or wrong, refused or timed, enough or not."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferdyno.analysis import fidelity, verdicts
from inferdyno.analysis.evidence import Evidence, latencies, ratios
from inferdyno.analysis.intervals import MIN_PROCESSES, estimate
from inferdyno.analysis.outputs import (
    LIMITS,
    Standard,
    check_alone,
    check_outputs,
    dead_beside,
    worst,
)
from inferdyno.analysis.placement import substitution
from inferdyno.analysis.ranking import fastest, in_proportion, rank, valid_cases
from inferdyno.analysis.request_outputs import check_requests
from inferdyno.analysis.rows import result_row
from inferdyno.spec.codes import Code
from inferdyno.spec.events import Inspected, OutputCheck
from inferdyno.spec.plan import USUAL_S, Failure
from inferdyno.spec.results import Result
from inferdyno.spec.target import Notice

_CALLS_IN_A_CASE = 2 * MIN_PROCESSES
_NOTHING_RETURNED = (
    "The function returns nothing that can be compared. Return arrays, numbers or text, or lists, "
    "dicts or dataclasses of them."
)
_EXACT = 0.0005
"""An interval this narrow has nothing to gain from more processes."""


def _load(path: Path) -> dict[str, NDArray[Any]]:
    with np.load(path) as archive:
        return dict(archive)


class Policy:
    """Implements `runner.hooks.Policy` for a ranking. A feature with another goal extends it."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self._journal, self._plan = evidence, evidence.journal, evidence.journal.plan
        self._alpha = verdicts.RANKING_ALPHA

    def _standard(self, *indices: int) -> Standard:
        """By the coarsest precision on either side."""
        cases = [self._plan.cases[index] for index in indices]
        workload = self._plan.workloads[cases[0].workload]
        precisions = {case.target.precision for case in cases}
        precisions |= {self._plan.workloads[case.workload].source.precision for case in cases}
        tolerance = self._plan.method.tolerance
        limit = max(LIMITS.get(precision, LIMITS["fp32"]) for precision in precisions)
        # What rounding costs another case is for its samples to say, where they mean anything.
        telling = workload.annotated or (workload.samples and not workload.samples.random_weights)
        scored = telling and len(set(indices)) > 1
        usual = math.inf if scored and limit > LIMITS["fp32"] else limit
        return Standard(
            usual if tolerance is None else tolerance,
            # One image decides no more than made-up inputs do. Its samples will, later.
            (workload.made_up_inputs and not workload.source.function)
            or workload.samples is not None,
            workload.selects,
            coarse=tolerance is None and "int8" in precisions,
            lossy=limit > LIMITS["fp32"],
            each_value=tolerance is None and workload.source.function is not None,
        )

    def check(
        self,
        case: int,
        outputs: tuple[Path, ...],
        other: int | None,
        theirs: tuple[Path, ...] | None,
    ) -> OutputCheck:
        """Both the first call and the last are checked: an engine may go wrong only once warm."""
        if self._plan.workload_of(case).generation:
            return fidelity.check_logits(self._journal, case, outputs, other, theirs)
        load = functools.cache(_load)
        if other is None and self._plan.workload_of(case).source.function:
            return OutputCheck(True)  # Nothing says what it should return, but a peer.
        if other is None:
            why = "The outputs were not checked: the model's own engine is not installed."
            return worst([check_alone(load(path), why) for path in (outputs[0], *outputs[2:])])
        if theirs is None:
            failure = self._journal.failures.get(other)
            why = "The outputs were not checked: the reference did not run."
            return check_alone(load(outputs[0]), f"{why} {failure.reason}" if failure else why)

        standard, right = self._standard(case, other), load(theirs[0])
        checks = [check_outputs(load(path), right, standard) for path in dict.fromkeys(outputs[:2])]
        repeatable = (
            theirs[0] == theirs[1]
            or check_outputs(load(theirs[1]), right, standard).passed is not False
        )
        if repeatable and outputs[2:] and theirs[2:]:
            return self._check_set(case, outputs, theirs, standard)
        if repeatable:
            return worst(checks)
        if checks[0].passed and case != other:
            return checks[0]
        why = "The outputs were not checked: the model gives different ones on every call."
        return check_alone(load(outputs[1]), why)

    def _check_set(
        self, case: int, outputs: tuple[Path, ...], theirs: tuple[Path, ...], standard: Standard
    ) -> OutputCheck:
        """The first call and the last were on request 0."""
        requests = self._plan.workload_of(case).requests
        assert requests is not None
        labels, checked = self._journal.arrays(requests.file, "labels", "checked")
        calls = [(0, path, theirs[0]) for path in dict.fromkeys(outputs[:2])]
        calls += zip(checked.tolist(), outputs[2:], theirs[2:], strict=False)
        check = check_requests(
            [(str(labels[number]), _load(own), _load(right)) for number, own, right in calls],
            standard,
        )
        number = None if check.worst is None else calls[check.worst][0]
        return replace(check, requests=len({number for number, _, _ in calls}), worst=number)

    def check_peer(
        self, case: int, outputs: tuple[Path, ...], theirs: tuple[Path, ...] | None
    ) -> tuple[OutputCheck | None, OutputCheck | None]:
        """Outputs that are dead where the base's are not are wrong, whatever the gates."""
        own = self._plan.cases[case]
        selects = self._plan.workloads[own.workload].selects
        same = self._plan.goal.same_outputs
        if self._plan.workloads[own.workload].generation:
            return None, self.check(case, outputs, own.peer, theirs) if same else None
        if self._plan.workloads[own.workload].source.function:
            if same and theirs and not (_load(outputs[0]) or _load(theirs[0])):
                return None, OutputCheck(None, None, _NOTHING_RETURNED)
            return None, self.check(case, outputs, own.peer, theirs) if same else None
        dead = dead_beside(_load(outputs[1]), _load(theirs[1]), selects) if theirs else None
        return dead, self.check(case, outputs, own.peer, theirs) if same else None

    def skip(self, case: int) -> Failure | None:
        """A ranking tries every case."""
        return None

    def refuse(self, inspected: Inspected) -> Failure | None:
        """A substitute, an operator that was folded away, or a sweep's case that is too slow."""
        case, method = self._plan.cases[inspected.case], self._plan.method
        if case.role == "reference":
            return None
        if self._plan.workloads[case.workload].operator:
            call_s = inspected.warm_up.call_ns / 1e9
            if inspected.kernels == ():
                return Failure("unsupported", f"{case.target.engine} folded the operator away.")
            if call_s * _CALLS_IN_A_CASE > method.case_timeout_s:
                reason = f"At {call_s:.3g} s a call it would take over {method.case_timeout_s:g} s."
                return Failure("skipped", f"{reason} Raise --case-timeout to measure it.")
        return substitution(case, inspected)

    def is_slower(self, group: int) -> bool:
        """A ranking has no candidate."""
        return False

    def contenders(self, group: int) -> list[int]:
        """All that have not failed."""
        return self._journal.remaining(group)

    def processes_wanted(self, group: int) -> int:
        """Zero once the goal is met at a planned look, or once trying longer is not worth it."""
        goal, method = self._plan.goal, self._plan.method
        timed, cases = self._journal.timed[group], valid_cases(self.evidence, group)
        if method.timed_calls is not None:
            return min(goal.min_processes, method.timed_calls) - len(timed)
        if len(timed) < MIN_PROCESSES or not cases:
            return max(0, goal.min_processes - len(timed))
        spent_s = sum(replicate.elapsed_s for replicate in timed)
        if method.time_s is None and spent_s > goal.give_up_s * len(cases):
            return 0
        usual = goal.usual_processes if spent_s < USUAL_S * len(cases) else 0
        return self._until_goal(group, cases, max(goal.min_processes, usual))

    def processes_to_come(self, group: int) -> int:
        """Those that are wanted now, and any that must wait for another group."""
        return max(0, self.processes_wanted(group))

    def _until_goal(self, group: int, cases: list[int], at_least: int) -> int:
        goal, replicates = self._plan.goal, self.evidence.replicates(group)
        leader = fastest(replicates, cases)
        samples = [ratios(replicates, leader, case) for case in cases if case != leader]
        # A sweep's points are read off a chart as they are, not only against one another.
        if not samples or self._plan.method.shared_workers:
            samples = [latencies(replicates, case) for case in cases]
            alpha = verdicts.RANKING_ALPHA
        else:
            alpha = verdicts.ranking_alpha(len(cases))
        looks = [look for look in verdicts.RANKING_LOOKS if look >= goal.min_processes]
        if len(replicates) >= looks[-1]:
            return 0
        # Samples that lost a process to noise reach their looks at different times. A sweep's
        # point goes on while it is disturbed, since steady interference looks precise.
        wanted = 0
        for sample in samples:
            passed = max((n for n in looks if n <= len(sample.logs)), default=0)
            looked_at = sample.logs[:passed]
            width = estimate(looked_at, alpha, sample.trim).half_width if passed else math.inf
            noisy = self._plan.method.shared_workers and (sample.disturbed or sample.busy_host)
            if noisy or width > goal.half_width:
                needed = verdicts.processes_for(sample.logs, goal.half_width, alpha, looks)
                wanted = max(wanted, needed - len(sample.logs), 1)
            if width > _EXACT:
                wanted = max(wanted, at_least - len(replicates))
        return wanted

    def rankable(self, group: int) -> list[int]:
        """The cases whose times may be set against one another."""
        return valid_cases(self.evidence, group)

    def group_rows(self, group: int) -> dict[int, Result]:
        """A group's results so far, by case, ranked."""
        replicates, valid = self.evidence.replicates(group), self.rankable(group)
        ranking = rank(replicates, valid, by_latency=self._plan.method.shared_workers)
        cases = (c for c in self._plan.groups[group] if self._plan.cases[c].role == "result")
        rows = {case: result_row(self.evidence, group, case, self._alpha) for case in cases}
        for case in rows.keys() & ranking.keys():
            leader = next(rows[c] for c, own in ranking.items() if own.verdict == "fastest")
            row = in_proportion(rows[case], leader, ranking[case].ratio)
            rows[case] = replace(row, relative=ranking[case])
        return rows

    def rows(self) -> dict[int, Result]:
        """The results so far, by case, each ranked within its group."""
        groups = map(self.group_rows, range(len(self._plan.groups)))
        return {case: row for rows in groups for case, row in rows.items()}

    def shortfall(self, rows: Sequence[Result]) -> list[Notice]:
        """Measuring stops short of its goal when its time or its patience runs out."""
        plan = self._plan
        if plan.method.shared_workers or len(rows) == 1:
            kind, bounds = "latencies", [(r.latency_ms.typical, r.latency_ms.high) for r in rows]
        else:
            slower = (r.relative for r in rows if r.relative and r.relative.verdict != "fastest")
            kind, bounds = "ratios", [(relative.ratio, relative.high) for relative in slower]
        widths = [high / value - 1 for value, high in bounds if value and high]
        wide = [width for width in widths if width > 1.25 * plan.goal.half_width]
        if not wide or plan.method.timed_calls is not None:
            return []
        goal, widest = f"±{plan.goal.half_width:.0%}", max(wide)
        worst = f"±{widest:.0%}" if widest <= 0.25 else f"a factor of {1 + widest:.1f} either way"
        some = f"{len(wide)} of {len(widths)}"
        found = f"Of the {kind}, {some} fell short of {goal}, at worst {worst}"
        if len(widths) == 1:
            found = f"The interval is {worst}, short of {goal}"
        return [Notice(Code.IMPRECISE, f"{found}. A longer --time or a quieter machine helps.")]
