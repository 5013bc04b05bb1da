"""Which engine leads on which operator. Each machine and each precision is judged alone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from inferdyno.features.ops.render.points import USUAL_PRECISION, Point, pooled_ms, sweep_points
from inferdyno.render.cases import date_text, grouped, operator_results
from inferdyno.render.leads import rank_by_bounds, ratio_bounds
from inferdyno.render.wording import AS_GOOD, listed, times
from inferdyno.spec.results import Run
from inferdyno.spec.words import count

_MACHINES_NAMED = 3
_VERBS = {True: "leads", False: "looks faster"}


@dataclass(frozen=True)
class Lead:
    """The two fastest series on one operator, over the shapes that both measured."""

    system: str
    precision: str
    operator: str
    first: str
    second: str
    ratio: float
    """The geometric mean of the second's time over the first's."""
    shapes: int
    shapes_won: int
    bounded: bool
    """Every one of these timings has an interval, and both series had each shape in one run."""
    ahead: bool
    """The lead is at least 5%, and the two intervals, where there are any, do not overlap."""
    unsure: bool
    """The intervals overlap, and leave room for a difference of over 5%."""
    largest_ratio: float | None = None
    """The ratio on the shape with the most FLOPs, where the cost of a call counts least."""
    overtaken: bool = False
    """On that shape, it is the second that is ahead."""
    bounds: tuple[float, float] | None = None
    """On the ratio, from the two intervals."""

    @property
    def margin(self) -> str:
        """How sure the lead is, in a word or two."""
        if not self.ahead:
            return "uncertain" if self.unsure else "too close"
        return "clear" if self.bounded else "no interval"


def leads(points: Sequence[Point]) -> list[Lead]:
    """One for each machine, precision and operator where two series share a shape."""
    contests = grouped(points, lambda p: (p.result.system, p.precision, p.operator))
    found = (_lead(key, contests[key]) for key in sorted(contests))
    return [lead for lead in found if lead]


def sweep_answers(run: Run) -> list[str]:
    """Plain sentences on who leads where."""
    rows = operator_results([run])
    if not (points := sweep_points(rows)):
        return ["No operator gave a valid timing."] if rows else []
    found = leads(points)
    by_system = grouped(found, lambda lead: lead.system)
    if not by_system:
        shapes = len({(point.operator, point.shape) for point in points})
        return [
            f"The sweep timed {count(shapes, 'operator shape')}. No two engines timed the same "
            "shape on one machine at one precision, so none is ranked."
        ]
    if len(by_system) > _MACHINES_NAMED:
        by_precision = grouped(found, lambda lead: lead.precision)
        texts = [text for members in by_precision.values() for text in _many_machines(members)]
    else:
        contests = grouped(found, lambda lead: (lead.system, lead.precision))
        texts = [_one_machine(members) for members in contests.values()]
    if any(lead.ahead and not lead.bounded for lead in found):
        texts.append("What only looks faster has no intervals from one run, so it may be noise.")
    return texts


def _lead(key: tuple[str, str, str], points: Sequence[Point]) -> Lead | None:
    newest: dict[str, dict[str, Point]] = {}
    for point in sorted(points, key=lambda point: date_text(point.result.timestamp) or ""):
        newest.setdefault(point.series, {})[point.shape] = point
    # Series are ranked two at a time, so that one which skipped the large shapes gains nothing.
    duels = [
        lead
        for first in newest
        for second in newest
        if first != second and (lead := _duel(key, newest[first], newest[second]))
    ]
    rivals = grouped(duels, lambda lead: lead.first).values()
    if not rivals:
        return None
    leader = max(rivals, key=lambda members: min(lead.ratio for lead in members))
    best = min(leader, key=lambda lead: (lead.ahead, lead.ratio))
    ours, theirs = newest[best.first], newest[best.second]
    shared = (point for point in ours.values() if point.shape in theirs)
    largest = max(shared, key=lambda point: (point.result.flops or 0, point.time_ms))
    back = _duel(key, theirs, {largest.shape: largest})
    ratio = theirs[largest.shape].time_ms / largest.time_ms
    return replace(best, largest_ratio=ratio, overtaken=bool(back and back.ahead))


def _duel(
    key: tuple[str, str, str], ours: dict[str, Point], theirs: dict[str, Point]
) -> Lead | None:
    pairs = [(point, theirs[shape]) for shape, point in ours.items() if shape in theirs]
    if not pairs:
        return None
    first, second = zip(*pairs, strict=True)
    (first_ms, first_bounds), (second_ms, second_bounds) = pooled_ms(first), pooled_ms(second)
    rank = rank_by_bounds(first_bounds, second_bounds)
    together = all(one.result.timestamp == other.result.timestamp for one, other in pairs)
    return Lead(
        *key,
        first=first[0].series,
        second=second[0].series,
        ratio=second_ms / first_ms,
        shapes=len(pairs),
        shapes_won=sum(one.time_ms < other.time_ms for one, other in pairs),
        bounded=rank is not None and together,
        ahead=second_ms / first_ms >= AS_GOOD and rank in (None, "slower"),
        unsure=rank == "unsure",
        bounds=ratio_bounds(first_bounds, second_bounds),
    )


def _one_machine(found: Sequence[Lead]) -> str:
    ahead = sorted((lead for lead in found if lead.ahead), key=lambda lead: -lead.ratio)
    winners = grouped(ahead, lambda lead: f"{lead.first} {_VERBS[lead.bounded]} on")
    clauses = [
        f"{claim} {listed([f'{lead.operator} ({times(lead.ratio)})' for lead in won])}"
        for claim, won in sorted(winners.items(), key=lambda item: -len(item[1]))
    ]
    if close := [lead.operator for lead in found if not (lead.ahead or lead.unsure)]:
        clauses.append(f"{listed(close)} {'is' if len(close) == 1 else 'are'} too close to call")
    if unsure := [lead.operator for lead in found if lead.unsure]:
        clauses.append(f"the intervals are too wide to tell on {listed(unsure)}")
    overtaken = grouped(
        (lead for lead in ahead if lead.overtaken),
        lambda lead: f"{lead.second} {'is' if lead.bounded else 'looks'}",
    )
    exceptions = "".join(
        f" But {claim} faster on the largest {listed([lead.operator for lead in lost])}."
        for claim, lost in overtaken.items()
    )
    return f"On {found[0].system}{_at(found[0].precision)}, {'; '.join(clauses)}.{exceptions}"


def _many_machines(found: Sequence[Lead]) -> list[str]:
    usual: dict[str | None, list[str]] = {}
    for operator, members in grouped(found, lambda lead: lead.operator).items():
        wins = Counter(lead.first for lead in members if lead.ahead)
        majority = next((name for name, won in wins.items() if won > len(members) / 2), None)
        tally = f" ({wins[majority]} of {len(members)})" if majority else ""
        sure = all(lead.bounded for lead in members if lead.ahead and lead.first == majority)
        usual.setdefault(majority and f"{majority} {_VERBS[sure]}", []).append(operator + tally)
    at, split = _at(found[0].precision), usual.pop(None, [])
    sentences = [
        f"On most machines{at}, {claim} on {listed(operators)}."
        for claim, operators in sorted(usual.items(), key=lambda item: -len(item[1]))
    ]
    if split:
        sentences.append(f"No engine leads on most machines{at} on {listed(split)}.")
    return sentences


def _at(precision: str) -> str:
    return "" if precision == USUAL_PRECISION else f" at {precision}"
