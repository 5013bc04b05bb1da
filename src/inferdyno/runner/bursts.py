"""Profiled cases take turns in short bursts, all in one call on the workers' site."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from inferdyno.host.workers import WorkerError
from inferdyno.runner.handles import WorkerHandle
from inferdyno.runner.speed_probe import SpeedProbe
from inferdyno.spec.events import is_quiet
from inferdyno.spec.layers import Burst
from inferdyno.spec.messages import ProfileBurst
from inferdyno.spec.plan import Failure

_QUIET_BURSTS, _MOST_BURSTS, _FEWEST_BURSTS = 8, 20, 3
_CASE_S = 3.0
"""A slow case makes do with the bursts that fit in this time."""
_REWARM_CALLS = 3
_BURST_CALLS, _BURST_NS = 4, 30 * 10**6


@dataclass
class ProfiledCase:
    """One whose profiler has started."""

    handle: WorkerHandle
    call_s: float
    most_calls: int
    bursts: Sequence[Burst] = field(default_factory=tuple)
    failure: Failure | None = None

    def has_room(self) -> bool:
        return all(burst.start + burst.calls < self.most_calls for burst in self.bursts)

    def wants_more(self) -> bool:
        quiet = sum(is_quiet(burst.lost_share) for burst in self.bursts)
        spent_s = self.call_s * sum(burst.calls for burst in self.bursts)
        enough = quiet >= _QUIET_BURSTS or len(self.bursts) >= _MOST_BURSTS or spent_s > _CASE_S
        return len(self.bursts) < _FEWEST_BURSTS or (self.has_room() and not enough)


def _burst(case: ProfiledCase, probe: SpeedProbe | None, rewarm_s: float) -> Burst:
    before = probe.lost_share() if probe else 0
    warm_calls = _REWARM_CALLS if case.call_s < 0.1 else 0
    burst = case.handle.ask(ProfileBurst(warm_calls, int(rewarm_s * 1e9), _BURST_CALLS, _BURST_NS))
    shared = max(before, probe.lost_share()) if probe else 0
    return replace(burst, lost_share=max(burst.lost_share or 0, shared)) if shared else burst


def take_bursts(
    cases: Sequence[ProfiledCase], probe: SpeedProbe | None, rewarm_s: float
) -> list[Sequence[Burst] | Failure]:
    """Each one's bursts, or why it dropped out."""
    while any(case.wants_more() for case in cases if not case.failure):
        for case in (case for case in cases if not case.failure):
            # A quick case goes on for as long as the others, unless they are much slower.
            if case.wants_more() or (case.has_room() and case.call_s * _MOST_BURSTS < _CASE_S):
                try:
                    case.bursts = (*case.bursts, _burst(case, probe, rewarm_s))
                except WorkerError as error:
                    case.failure = error.failure
                    case.handle.worker.suspend()
    return [case.failure or case.bursts for case in cases]
