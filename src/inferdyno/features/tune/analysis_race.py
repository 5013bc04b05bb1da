"""Who is still in a search. It follows from the journal alone, so a resumed run agrees."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence, Sized
from dataclasses import replace

from inferdyno.analysis.evidence import Evidence, Replicate, Sample, latencies, ratios
from inferdyno.analysis.intervals import Estimate
from inferdyno.analysis.latency import P99_CALLS
from inferdyno.analysis.policy import Policy
from inferdyno.analysis.rows import result_row
from inferdyno.analysis.verdicts import RANKING_ALPHA
from inferdyno.features.detection.analysis import detected_row
from inferdyno.features.eval.analysis import scored_row
from inferdyno.features.tune.analysis_accuracy import is_lossy
from inferdyno.features.tune.analysis_limits import objection
from inferdyno.spec.accuracy import Scored
from inferdyno.spec.events import ProcessTimes
from inferdyno.spec.pipeline import Detected
from inferdyno.spec.plan import Failure
from inferdyno.spec.results import Result
from inferdyno.spec.search import FINALS, SCREENING, Search
from inferdyno.spec.target import Notice

_BEHIND_ALONE = 1.8
"""A case's pass alone met another machine than its rivals' did, so only a wide gap counts."""
_MOST_FINALISTS = 4
_NEAR_IN_MEMORY = 1.05
_FINALS: tuple[Sequence[int], float] = (4, 6, 8, 12), 0.03
"""After how many processes the finals may end, and by how much a rival may then still be ahead."""
_EXHAUSTIVE_FINALS: tuple[Sequence[int], float] = (4, 6, 8, 12, 16, 24, 32), 0.015


def group_of(evidence: Evidence, case: int) -> int:
    """Where a candidate's figures come from."""
    return FINALS if evidence.processes(FINALS, case) else SCREENING


class Race(Policy):
    """Costs are logarithms of time for each sample."""

    screenings: Sequence[float] = (1.25, 1.12)
    """How far behind a candidate may be after each replicate of the screening."""

    def __init__(self, evidence: Evidence, search: Search) -> None:
        super().__init__(evidence)
        self._search = search
        self.cases = self._plan.groups[SCREENING]
        self.timed = search.objective in ("latency", "throughput", "rate")
        self._looks, self._precision = _EXHAUSTIVE_FINALS if search.exhaustive else _FINALS
        self._rows: dict[tuple[int, ...], Result] = {}

    def row(self, case: int) -> Result:
        """As far as it has been measured."""
        group = group_of(self.evidence, case)
        journal, processes = self._journal, self.evidence.processes(group, case)
        known: tuple[Sized, ...] = (
            journal.failures,
            journal.inspected,
            journal.events(Scored),
            journal.events(Detected),
            processes,
        )
        key = (case, group, *map(len, known))
        if key not in self._rows:
            row = result_row(self.evidence, group, case, RANKING_ALPHA)
            self._rows[key] = detected_row(scored_row(row, journal, case), journal, case)
        return self._rows[key]

    def rows(self) -> dict[int, Result]:
        """By case. A finalist's figures are from the finals alone."""
        groups = {case: group_of(self.evidence, case) for case in self.cases}
        return {
            case: replace(result_row(self.evidence, group, case, RANKING_ALPHA), group=0)
            for case, group in groups.items()
        }

    def with_figures(self, row: Result, case: int) -> Result:
        """With any figures that only this objective gives."""
        return row

    def shortfall(self, rows: Sequence[Result]) -> list[Notice]:
        """Most candidates are meant to stay imprecise."""
        return []

    def objection(self, case: int) -> str | None:
        """Why it may not be picked."""
        if self._search.defaults_left_out and case == self.cases[0]:
            return "The flags leave it out."
        return objection(
            self.row(case), self._search, self._plan.workload_of(case).source.precision
        )

    def _replicates(self, group: int) -> list[Replicate]:
        """For throughput, a slice stands for its time per sample: latency would hide waiting."""
        replicates = self.evidence.replicates(group)
        if self._search.objective != "throughput":
            return replicates

        def per_sample(times: ProcessTimes) -> dict[int, float]:
            batch = self._plan.workload_of(times.case).batch
            served = ((piece.round, piece.served) for piece in times.slices)
            return {number: -math.log(s.per_second * batch) for number, s in served if s}

        return [
            replace(one, slices={p.case: per_sample(p) for p in timed.processes}, fastest_calls={})
            for one, timed in zip(replicates, self._journal.timed[group], strict=True)
        ]

    def against(self, group: int, base: int, case: int) -> Sample:
        """The case's cost less the base's, in each replicate that had both."""
        return ratios(self._replicates(group), base, case)

    def gap(self, best: int, case: int) -> Estimate | None:
        """How many times better the first is, by the finals if both were in them."""
        for group in (FINALS, SCREENING) if self.timed else ():
            if (sample := self.against(group, best, case)).logs:
                return sample.estimate(RANKING_ALPHA)
        return None

    def costs(self, group: int, cases: Sequence[int]) -> dict[int, float]:
        """Of those timed in a group, paired with the one that was timed most and is quickest."""
        replicates = self._replicates(group)
        own = {case: logs for case in cases if (logs := latencies(replicates, case).logs)}
        levels = {case: statistics.fmean(logs) for case, logs in own.items()}
        if not levels:
            return {}
        turns = {case: len(self.evidence.processes(group, case)) for case in own}
        anchor = min(own, key=lambda case: (-turns[case], levels[case]))
        paired = {case: ratios(replicates, anchor, case).logs for case in own}
        return {
            case: levels[anchor] + statistics.fmean(logs) if logs else levels[case]
            for case, logs in paired.items()
        }

    def _bar(self, costs: dict[int, float], ratio: float) -> float:
        """A candidate that is over a limit sets no pace."""
        allowed = [cost for case, cost in costs.items() if self.objection(case) is None]
        return min(allowed, default=math.inf) + math.log(ratio)

    def _near_the_best(self, costs: dict[int, float], ratio: float) -> list[int]:
        """The best first. One that is over a limit is kept if it is ahead."""
        bar = self._bar(costs, ratio)
        return sorted((case for case in costs if costs[case] <= bar), key=costs.__getitem__)

    def _screened(self, sound: Sequence[int]) -> list[int]:
        done = len(self._journal.timed[SCREENING])
        if self._search.exhaustive or not self.timed:
            return list(sound)
        if done:
            return self._near_the_best(self.costs(SCREENING, sound), self.screenings[:done][-1])
        if self._plan.method.load:
            return list(sound)
        near = self._near_the_best(self._alone(sound), _BEHIND_ALONE)
        return [*near, *(case for case in sound if case not in near and self._is_charted(case))]

    def _is_charted(self, case: int) -> bool:
        """Each recipe is timed once however slow it is, to show speed against accuracy."""
        one = self._plan.cases[case]
        return self._search.checks_accuracy and bool(one.target.recipe) and one.scored_as is None

    def _alone(self, cases: Sequence[int]) -> dict[int, float]:
        inspected = self._journal.inspected
        return {case: math.log(inspected[case].warm_up.call_ns or 1) for case in cases}

    def _first_like(self, case: int, *but_for: str) -> int:
        """The earliest candidate whose target differs in these fields at most. Plain ones lead."""

        def rest(index: int) -> object:
            one = self._plan.cases[index]
            kept = {name: value for name, value in vars(one.target).items() if name not in but_for}
            return one.workload, one.environment, kept

        return next(other for other in self.cases if rest(other) == rest(case))

    def skip(self, case: int) -> Failure | None:
        """Why an engine option is not worth a process, given the candidates tried before it."""
        if self._search.exhaustive or case not in self.cases:
            return None
        sound, plain = self._journal.sound_cases(), self._first_like(case, "options")
        if plain not in sound:
            return None
        source = self._plan.workload_of(case).source
        if not self._search.checks_accuracy and is_lossy(self.row(plain), source.precision):
            return Failure("skipped", "Not tried: without --data this precision cannot be picked.")
        with_option = self._first_like(case, "threads")
        with_neither = self._first_like(case, "options", "threads")
        alone = self._alone(sound)
        if self._plan.method.load or not self.timed or {with_option, with_neither} - set(alone):
            return None
        foreseen = alone[plain] + alone[with_option] - alone[with_neither]
        if foreseen <= self._bar(alone, _BEHIND_ALONE):
            return None
        return Failure(
            "skipped", "Not tried: this option gains too little to make up for these threads."
        )

    def contenders(self, group: int) -> list[int]:
        """Those that take part in a group's next replicate. The defaults always do."""
        sound = self._journal.sound_cases()
        cases = self._screened(sound)
        if group == FINALS:
            cases = [case for case in cases if self.objection(case) is None]
            if self._search.objective == "memory":
                peaks = {case: math.log(self.row(case).memory_mib.peak or 1) for case in cases}
                cases = self._near_the_best(peaks, _NEAR_IN_MEMORY)
            if not self._search.exhaustive and self._search.objective != "energy":
                cases = cases[:_MOST_FINALISTS]
        elif self._journal.timed[SCREENING]:
            cases = [case for case in cases if self.objection(case) is None]
        return sorted({*cases, *self._best_int8(group, sound), *({self.cases[0]} & set(sound))})

    def _best_int8(self, group: int, sound: Sequence[int]) -> list[int]:
        """It is a finalist if it keeps its accuracy: to say that it is slower takes an interval."""
        if group != FINALS or not (self._search.checks_accuracy and self.timed):
            return []
        costs = self.costs(SCREENING, sound)
        int8 = (case for case in costs if self._plan.cases[case].target.precision == "int8")
        return sorted((c for c in int8 if self.objection(c) is None), key=costs.__getitem__)[:1]

    def _screenings_left(self) -> int:
        wanted = len(self.screenings) if self.timed and not self._search.exhaustive else 1
        done = len(self._journal.timed[SCREENING])
        if done and len(self.contenders(SCREENING)) <= _MOST_FINALISTS:
            return 0
        return max(0, wanted - done) if self.contenders(SCREENING) else 0

    def processes_wanted(self, group: int) -> int:
        """The finals wait for the screening, and end once the leader's rivals are placed."""
        if group == SCREENING or self._screenings_left():
            return self._screenings_left() if group == SCREENING else 0
        return self._finals_wanted()

    def _finals_wanted(self) -> int:
        cases, done = self.contenders(FINALS), len(self._journal.timed[FINALS])
        costs = self.costs(FINALS, [case for case in cases if self.objection(case) is None])
        if not cases or done >= self._looks[-1] or (done and not costs):
            return 0
        if done in self._looks and self._is_settled(costs):
            return 0
        return next(look for look in self._looks if look > done) - done

    def processes_to_come(self, group: int) -> int:
        """The finals follow any screening that is left."""
        waiting = group == FINALS and self._screenings_left()
        return self._looks[0] if waiting else self.processes_wanted(group)

    def _is_settled(self, costs: dict[int, float]) -> bool:
        leader = min(costs, key=costs.__getitem__)
        calls = min(self.row(case).calls or 0 for case in ([leader] if self.timed else costs))
        if self._search.max_p99_ms is not None and calls < P99_CALLS:
            return False
        if not self.timed:
            return True
        gaps = [self.against(FINALS, leader, case) for case in costs if case != leader]
        estimates = [gap.estimate(0.05) for gap in gaps if gap.logs]
        return all(gap.low is not None and gap.low > 1 - self._precision for gap in estimates)
