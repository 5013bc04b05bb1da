"""Finds a place for each point's name that is free at every width of the chart."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

LINE_PX = 13
_LETTER_PX = 6.0
_GAP_PX = 9
_POINT_PX = 6
_WIDEST_PLOT_PX = 1200
# What each fault costs, in pixels of distance from the point.
_ON_A_NAME, _OFF_THE_SIDE, _ON_A_POINT, _ON_A_WHISKER = 5000, 1500, 600, 9


class Spot(NamedTuple):
    """A point. `x` is a share of the plot's width, and the rest are pixels from its top."""

    name: str
    x: float
    y: float
    whisker: tuple[float, float] | None = None


class Place(NamedTuple):
    """Where a name's anchor lies from its point, in pixels."""

    dx: float
    dy: float
    align: str


class _Box(NamedTuple):
    """`left` and `right` are pixels from the share `x`."""

    x: float
    left: float
    right: float
    top: float
    bottom: float


def name_width(name: str) -> float:
    """About how many pixels it takes."""
    return _LETTER_PX * len(name)


def places(spots: Sequence[Spot], narrowest: float, height: float) -> list[Place]:
    """For plots from `narrowest` pixels wide. Earlier spots choose first."""
    taken = [
        (_Box(s.x, -_POINT_PX, _POINT_PX, s.y - _POINT_PX, s.y + _POINT_PX), _ON_A_POINT)
        for s in spots
    ]
    taken += [(_Box(s.x, -1, 1, *s.whisker), _ON_A_WHISKER) for s in spots if s.whisker]
    chosen = []
    for spot in spots:
        best, least = Place(0, 0, "left"), float("inf") if spot.name else 0
        for place in _candidates(spot, narrowest, height):
            if abs(place.dy) >= least:
                break
            box = _box(spot, place)
            cost = abs(place.dy) + sum(c for other, c in taken if _meet(box, other, narrowest))
            if spot.x * narrowest + box.left < 0 or spot.x * narrowest + box.right > narrowest:
                cost += _OFF_THE_SIDE
            if cost < least:
                best, least = place, cost
        chosen.append(best)
        taken += [(_box(spot, best), _ON_A_NAME)] if spot.name else []
    return chosen


def _candidates(spot: Spot, narrowest: float, height: float) -> Iterator[Place]:
    """Nearest first: beside the point, or else above or below it and within the plot."""
    half, at = name_width(spot.name) / 2 + 3, spot.x * narrowest
    inward = max(half - at, min(0, narrowest - at - half))
    for distance in range(0, int(height), LINE_PX // 3):
        for dy in dict.fromkeys((-distance, distance)):
            if -LINE_PX / 2 <= spot.y + dy <= height - LINE_PX / 2:
                yield from (Place(_GAP_PX, dy, "left"), Place(-_GAP_PX, dy, "right"))
                if distance >= LINE_PX:
                    yield Place(round(inward), dy, "center")


def _box(spot: Spot, place: Place) -> _Box:
    width, middle = name_width(spot.name), spot.y + place.dy
    left = place.dx - width * {"left": 0, "center": 0.5, "right": 1}[place.align]
    return _Box(spot.x, left - 2, left + width + 2, middle - LINE_PX / 2, middle + LINE_PX / 2)


def _meet(one: _Box, other: _Box, narrowest: float) -> bool:
    """At any width. The distance between their anchors grows in proportion to it."""
    if one.bottom <= other.top or other.bottom <= one.top:
        return False
    least, most = sorted((one.x - other.x) * width for width in (narrowest, _WIDEST_PLOT_PX))
    return least < other.right - one.left and most > other.left - one.right
