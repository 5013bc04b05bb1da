"""Trains a selector, and holds it against every single library and the best possible."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferdyno.features.conv.analysis import trees
from inferdyno.features.conv.analysis.selector import Picker
from inferdyno.spec.codes import Code
from inferdyno.spec.convolutions import (
    FEATURES,
    ConvShape,
    Score,
    Selector,
    SelectorFigures,
    Timings,
    Trained,
)
from inferdyno.spec.errors import UsageError
from inferdyno.spec.libraries import SELECTOR
from inferdyno.spec.target import Notice

LEAST_SHAPES = 10
MOST_SHAPES = 10_000
_MOST_LIBRARIES = 32
_FAILURE_PENALTY = 2
"""In fitting, a library that did not run a shape costs this many times the slowest that did."""


@dataclass(frozen=True)
class Grid:
    """Timings as arrays. Only the shapes that every library ran are `scored`."""

    shapes: list[ConvShape]
    libraries: list[str]
    features: NDArray[np.float64]
    costs: NDArray[np.float64]
    known: NDArray[np.bool_]
    timed: bool

    @property
    def scored(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.known.all(axis=1))

    def paid(self, picks: NDArray[Any]) -> NDArray[np.float64]:
        """What each scored shape costs, for each row of picks."""
        return np.asarray(self.costs[self.scored, np.atleast_2d(picks)[:, self.scored]])

    def score(self, name: str, picks: NDArray[Any]) -> Score:
        paid, best = self.paid(picks), self.costs[self.scored].min(axis=1)
        total, missed = float(paid.mean(axis=0).sum()), float((paid > best).mean())
        if not self.timed:
            return Score(name, None, None, missed)
        return Score(name, total, total / float(best.sum()), missed)


def make_grid(timings: Timings) -> tuple[Grid, list[Notice]]:
    """In an order of its own, so that the order of a table's rows changes nothing."""
    runs = Counter(name for row in timings.costs.values() for name in row if name != SELECTOR)
    least = max(runs.values(), default=0) / 2 if timings.timed else 0
    libraries = sorted(name for name, count in runs.items() if count >= least)
    shapes = [shape for shape, row in timings.costs.items() if not row.keys().isdisjoint(libraries)]
    shapes.sort(key=lambda shape: shape.features)
    if len(shapes) > MOST_SHAPES or len(libraries) > _MOST_LIBRARIES:
        raise UsageError(
            f"There are {len(shapes):,} shapes and {len(libraries)} libraries, and training takes "
            f"up to {MOST_SHAPES:,} and {_MOST_LIBRARIES}. Leave some out."
        )
    rows = [[timings.costs[shape].get(name, math.nan) for name in libraries] for shape in shapes]
    costs = np.array(rows, float).reshape(len(shapes), len(libraries))
    known = ~np.isnan(costs)
    if not timings.timed:
        costs, known = (~known).astype(float), np.ones_like(known)
    elif shapes:
        costs = np.where(known, costs, _FAILURE_PENALTY * np.nanmax(costs, axis=1, keepdims=True))
    features = np.array([shape.features for shape in shapes], float)
    grid = Grid(shapes, libraries, features, costs, known, timings.timed)

    notices = []
    if rare := sorted(set(runs) - set(libraries)):
        message = f"Left out, with times for under half of the shapes: {', '.join(rare)}."
        notices.append(Notice(Code.LIBRARY_LEFT_OUT, message))
    if partial := len(timings.costs) - len(grid.scored):
        message = (
            f"{partial} of the {len(timings.costs)} shapes lack a valid result for some library, "
            "and are not in the totals."
        )
        notices.append(Notice(Code.SHAPES_LEFT_OUT, message))
    return grid, notices


def _beats(grid: Grid, picks: NDArray[Any], single: int) -> bool:
    """By more than the standard error of the saving, taken over shapes."""
    saved = grid.costs[grid.scored, single] - grid.paid(picks).mean(axis=0)
    return bool(saved.mean() > saved.std(ddof=1) / math.sqrt(len(saved)))


def _rival(grid: Grid, rival: Selector) -> Score:
    picker = Picker(rival.tree)
    names = [picker.pick_for(shape) for shape in grid.shapes]
    if unknown := sorted(set(names) - set(grid.libraries)):
        raise UsageError(
            f"{rival.name} picks {unknown[0]}, for which there are no results here. "
            "Leave it out of --against."
        )
    return grid.score(rival.name, np.array([grid.libraries.index(name) for name in names]))


def train(timings: Timings, rivals: Sequence[Selector], seed: int) -> Trained:
    """The selector is the best single library, unless trees beat that on held-out shapes."""
    grid, notices = make_grid(timings)
    if len(grid.scored) < LEAST_SHAPES:
        raise UsageError(
            f"Judging a selector takes {LEAST_SHAPES} shapes with a valid result for every "
            f"library, and this has {len(grid.scored)}. Measure more shapes."
        )
    others = tuple(_rival(grid, rival) for rival in rivals)
    # A library that failed on some shape cannot be the answer for all, while another never failed.
    ranking = np.lexsort((grid.costs[grid.scored].sum(axis=0), ~grid.known.all(axis=0)))
    singles = [grid.score(grid.libraries[i], np.full(len(grid.shapes), i)) for i in ranking]
    picks = trees.held_out_picks(grid.features, grid.costs, seed)
    held_out = grid.score("trees on held-out shapes", picks)
    fitted = trees.fit(grid.features, grid.costs, np.random.default_rng(seed))
    beats = fitted.question is not None and _beats(grid, picks, int(ranking[0]))

    columns = zip(*(shape.features for shape in grid.shapes), strict=True)
    ranges = {name: (min(seen), max(seen)) for name, seen in zip(FEATURES, columns, strict=True)}
    tree = trees.named(fitted, grid.libraries) if beats else singles[0].name
    figures = SelectorFigures(
        shapes=len(grid.scored),
        held_out_over_best=(held_out if beats else singles[0]).over_best,
        best_single_over_best=singles[0].over_best,
        best_single=singles[0].name,
        beats_best_single=beats,
        best_ms=float(grid.costs[grid.scored].min(axis=1).sum()) if grid.timed else None,
        trees=held_out,
        libraries=tuple(singles),
        rivals=others,
        folds=trees.FOLDS,
        repeats=trees.REPEATS,
        selector=Selector(SELECTOR, tree, ranges, timings.origin),
    )
    if not grid.timed:
        message = (
            "Labels do not say what a wrong pick costs, so this selector only misses as few as it "
            "can, and may lose time to a single library. Train on timings to know."
        )
        notices.append(Notice(Code.LABELS_ONLY, message))
    if beats and (failing := (~grid.known[np.arange(len(grid.shapes)), picks]).mean()):
        message = f"{failing:.1%} of the held-out picks were of a library with no valid result."
        notices.append(Notice(Code.PICKS_FAILED, message))
    return Trained(figures, (*timings.notices, *notices))
