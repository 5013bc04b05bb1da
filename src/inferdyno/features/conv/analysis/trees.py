"""Decision trees that minimise a cost, and their worth on shapes that they have not seen.

`features` has a row for each shape, and `costs` a row for each shape and a column for each library.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferdyno.features.conv.analysis.cost_model import with_estimates
from inferdyno.spec.convolutions import FEATURES, Split

FOLDS = 5
REPEATS = 10
_MOST_DEPTH = 8
_LEAST_LEAF = 2
_PRICES = (math.inf, 0.02, 0.01, 0.005, 0.002, 0.001, 0.0005)
"""What a question must save to stay in a tree, as a share of the best single library's total."""
_PRICE_WITH_ESTIMATES = 0.004
_SHAPES_ENOUGH = 1500
"""From this many shapes on, a tree needs no estimates, whose cost grows as the cube."""
_Array = NDArray[Any]


@dataclass(frozen=True)
class Node:
    """The best library for the shapes that reach it, its cost on them, and perhaps a question."""

    library: int
    cost: float
    question: tuple[int, float, Node, Node] | None = None


def _best_question(features: _Array, lost: _Array) -> tuple[int, float] | None:
    """The one after which least is lost, with one library on each side."""
    order = np.argsort(features, axis=0, kind="stable")
    values = np.take_along_axis(features, order, axis=0)
    below = np.cumsum(lost[order], axis=0)[:-1]
    above, counts = lost.sum(axis=0) - below, np.arange(1, len(lost))[:, None]
    allowed = (values[1:] > values[:-1]) & (np.minimum(counts, len(lost) - counts) >= _LEAST_LEAF)
    if not allowed.any():
        return None
    scores = np.where(allowed, below.min(axis=2) + above.min(axis=2), np.inf)
    if scores.min() >= lost.sum(axis=0).min() * (1 - 1e-9):
        # No one question pays, but two may fence a region in: part the shapes that differ most.
        spread = (below**2).sum(axis=2) / counts + (above**2).sum(axis=2) / (len(lost) - counts)
        scores = np.where(allowed, -spread, np.inf)
    # Among equals the earliest feature wins, which is a plain size rather than a product.
    ties = scores.min() + 1e-9 * abs(scores.min()) >= scores.T
    feature, place = np.unravel_index(ties.argmax(), ties.shape)
    low, high = values[place : place + 2, feature]
    return int(feature), math.sqrt(low * high) if low else high / 2


def _grow(features: _Array, costs: _Array, least_loss: float = 0, depth: int = 0) -> Node:
    """No question is asked of shapes that together lose no more than `least_loss`."""
    totals, lost = costs.sum(axis=0), costs - costs.min(axis=1, keepdims=True)
    leaf = Node(int(totals.argmin()), float(totals.min()))
    if depth == _MOST_DEPTH or lost[:, leaf.library].sum() <= least_loss:
        return leaf
    if (question := _best_question(features, lost)) is None:
        return leaf
    left = features[:, question[0]] <= question[1]
    le, gt = (_grow(features[side], costs[side], least_loss, depth + 1) for side in (left, ~left))
    return Node(leaf.library, leaf.cost, (*question, le, gt))


def _prune(node: Node, price: float) -> tuple[Node, float]:
    """The subtree for which cost, plus `price` for each question, is least; and that sum."""
    if node.question is not None:
        feature, threshold, *branches = node.question
        (le, le_cost), (gt, gt_cost) = (_prune(branch, price) for branch in branches)
        if (cost := le_cost + gt_cost + price) < node.cost:
            return Node(node.library, node.cost, (feature, threshold, le, gt)), cost
    return Node(node.library, node.cost), node.cost


def _pruned(tree: Node, price: float) -> Node:
    return _prune(tree, price * tree.cost if tree.cost else math.inf)[0]


def _predict(node: Node, features: _Array) -> _Array:
    if node.question is None:
        return np.full(len(features), node.library)
    feature, threshold, le, gt = node.question
    return np.where(
        features[:, feature] <= threshold, _predict(le, features), _predict(gt, features)
    )


def _folds(count: int, random: np.random.Generator) -> Iterator[_Array]:
    """Masks of the held-out shapes."""
    places = random.permutation(count) % FOLDS
    return (places == fold for fold in range(min(FOLDS, count)))


def _fit_measured(features: _Array, costs: _Array, random: np.random.Generator) -> Node:
    """Grown in full, then pruned as hard as cross-validation within these shapes advises."""
    totals = np.zeros(len(_PRICES))
    for held in _folds(len(costs), random):
        tree, rows = _grow(features[~held], costs[~held]), np.flatnonzero(held)
        totals += [costs[rows, _predict(_pruned(tree, p), features[held])].sum() for p in _PRICES]
    return _pruned(_grow(features, costs), _PRICES[int(totals.argmin())])


def fit(features: _Array, costs: _Array, random: np.random.Generator) -> Node:
    """From the measured shapes if they part cleanly, else with estimates for those between them.

    Estimates would blur a sharp boundary, and labels, whose costs are 0 and 1, give none.
    """
    tree = _fit_measured(features, costs, random)
    lost = costs[np.arange(len(costs)), _predict(tree, features)].sum() - costs.min(axis=1).sum()
    if lost <= _PRICE_WITH_ESTIMATES * tree.cost or not costs.all() or len(costs) >= _SHAPES_ENOUGH:
        return tree
    features, costs = with_estimates(features, costs, random)
    tree = _grow(features, costs, _PRICE_WITH_ESTIMATES * costs.sum(axis=0).min())
    return _pruned(tree, _PRICE_WITH_ESTIMATES)


def held_out_picks(features: _Array, costs: _Array, seed: int) -> _Array:
    """For each repeat and each shape, the pick of a tree that was fitted without that shape."""
    random = np.random.default_rng(seed)
    picks = np.empty((REPEATS, len(costs)), int)
    for repeat in picks:
        for held in _folds(len(costs), random):
            repeat[held] = _predict(fit(features[~held], costs[~held], random), features[held])
    return picks


def named(node: Node, libraries: Sequence[str]) -> Split | str:
    """With names for numbers, and thresholds that are short to read but part the same shapes."""
    if node.question is None:
        return libraries[node.library]
    feature, threshold, le, gt = node.question
    between = math.floor(threshold) + 0.5
    return Split(FEATURES[feature], between, named(le, libraries), named(gt, libraries))
