"""Picks the fastest form of each model within the limits, and measures on while it is in doubt."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from inferdyno.analysis import verdicts
from inferdyno.analysis.evidence import Evidence, ratios
from inferdyno.analysis.intervals import Estimate
from inferdyno.analysis.policy import Policy
from inferdyno.analysis.ranking import fastest, valid_cases
from inferdyno.features.generate.analysis_replies import ServerRecord
from inferdyno.render.cases import grouped
from inferdyno.render.wording import AS_GOOD
from inferdyno.spec.generation import Generation
from inferdyno.spec.results import Result
from inferdyno.spec.target import Notice
from inferdyno.store.journal import Journal

_PATIENCE = 2
"""A pick that is in doubt may take this many times a ranking's time."""


class Pick(NamedTuple):
    """For one model at one length of prompt."""

    case: int
    others: dict[int, Estimate]
    """The time a token of each other valid form, over the pick's."""


def generation_of(journal: Journal, case: int) -> Generation:
    """For a case of a language model or a server."""
    generation = journal.plan.workload_of(case).generation
    assert generation is not None
    return generation


def over_limits(journal: Journal, case: int) -> tuple[str, ...]:
    """Those that a case which has run alone does not meet."""
    goal, seen = journal.plan.goal, journal.inspected[case]
    peak_mib = max(seen.memory_mib.peak or 0, seen.memory_mib.device_peak or 0)
    kl, over = seen.check.error, []
    # A limit that the user named is not met by a KL that nobody knows.
    named = "max_kl" in journal.manifest.arguments and not generation_of(journal, case).served
    if named if kl is None else goal.max_kl is not None and kl > goal.max_kl:
        over.append("max-kl")
    if goal.max_memory_mib is not None and peak_mib > goal.max_memory_mib:
        over.append("max-memory")
    return tuple(over)


def picks(evidence: Evidence, group: int) -> Iterator[Pick]:
    """One for each model that has a form within the limits."""
    journal, replicates = evidence.journal, evidence.replicates(group)
    valid = [c for c in valid_cases(evidence, group) if not generation_of(journal, c).served]
    for forms in grouped(valid, lambda case: generation_of(journal, case).family).values():
        if within := [case for case in forms if not over_limits(journal, case)]:
            best, alpha = fastest(replicates, within), verdicts.ranking_alpha(len(within))
            others = (case for case in forms if case != best)
            yield Pick(best, {c: ratios(replicates, best, c).estimate(alpha) for c in others})


def is_in_doubt(low: float | None, high: float | None) -> bool:
    """Whether a rival's ratio to the pick shows it neither slower nor as good."""
    return low is None or high is None or (low <= 1 and (low < 1 / AS_GOOD or high > AS_GOOD))


class GenerationPolicy(Policy):
    """All take turns until a ranking would stop. Then only a pick and its close rivals go on."""

    def _in_doubt(self, group: int) -> list[int]:
        cases = []
        for pick in picks(self.evidence, group):
            rivals = (c for c, ratio in pick.others.items() if is_in_doubt(ratio.low, ratio.high))
            if close := [case for case in rivals if not over_limits(self._journal, case)]:
                cases += [pick.case, *close]
        return cases

    def rankable(self, group: int) -> list[int]:
        """Not a server that lost replies, which would look the faster for it."""
        valid = super().rankable(group)
        return [case for case in valid if ServerRecord(self.evidence, group, case).is_rankable]

    def contenders(self, group: int) -> list[int]:
        everyone = super().contenders(group)
        return everyone if super().processes_wanted(group) else self._in_doubt(group) or everyone

    def processes_wanted(self, group: int) -> int:
        if wanted := super().processes_wanted(group):
            return wanted
        timed = self._journal.timed[group]
        allowed_s = _PATIENCE * self._plan.goal.give_up_s * len(self._journal.remaining(group))
        if not self._plan.method.time_s and sum(one.elapsed_s for one in timed) > allowed_s:
            return 0
        return int(len(timed) < verdicts.RANKING_LOOKS[-1] and bool(self._in_doubt(group)))

    def shortfall(self, rows: Sequence[Result]) -> list[Notice]:
        """Each speed has its interval beside it, and a pick that is in doubt says so."""
        return []


def generation_policy(evidence: Evidence) -> Policy | None:
    """None unless the plan has a limit on KL."""
    return None if evidence.journal.plan.goal.max_kl is None else GenerationPolicy(evidence)
