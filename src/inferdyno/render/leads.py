"""Whether a lead may be named, and what to say where it may not."""

from collections.abc import Callable, Mapping

from inferdyno.render.cases import interval_ms
from inferdyno.render.wording import listed, more_time, rank_text
from inferdyno.spec.results import Relative, Result, Run

Bounds = tuple[float, float] | None
Ranks = Mapping[str, str | None]
"""The leader's rivals by name: `slower`, `tied` (as good), `unsure`, or None with no interval."""


def ratio_bounds(leader: Bounds, rival: Bounds) -> Bounds:
    """On the rival's time over the leader's, from their two intervals."""
    return leader and rival and (rival[0] / leader[1], rival[1] / leader[0])


def rank_by_bounds(leader: Bounds, rival: Bounds) -> str | None:
    """From two intervals of times."""
    if (bounds := ratio_bounds(leader, rival)) is None:
        return None
    low, high = bounds
    return rank_text(Relative(1, low, high, "slower" if low > 1 else "tied"))


def rate_bounds(low: float | None, high: float | None) -> Bounds:
    """A rate's interval as one of times."""
    return (1 / high, 1 / low) if low and high else None


def rank_against(
    leader: Result, rival: Result, bounds: Callable[[Result], Bounds] = interval_ms
) -> str | None:
    """By their paired ratio if the leader heads the rival's group, and else by their `bounds`."""
    heads = leader.relative and leader.relative.verdict == "fastest" and leader.group == rival.group
    if heads and rival.relative:
        return rival.relative.verdict and rank_text(rival.relative)
    return rank_by_bounds(bounds(leader), bounds(rival))


def is_settled(ranks: Ranks) -> bool:
    """Whether each rival is shown to be slower or as good."""
    return set(ranks.values()) <= {"slower", "tied"}


def lead_remark(run: Run, ranks: Ranks) -> str:
    """The sentences that follow one on the leader, after a space. Empty for a clear lead."""
    tied, unsure = ([name for name in ranks if ranks[name] == r] for r in ("tied", "unsure"))
    if is_settled(ranks):
        return f" As fast: {listed(tied)}." if tied else ""
    doubt = f"this run could not tell it from {listed(unsure)}"
    if None in ranks.values():
        doubt = "too few processes ran for an interval"
    return f" No winner: {doubt}." + (f" {more_time(run)}." if run.machine else "")
