"""Estimated times for the shapes between the measured ones."""

import random

import numpy as np

from inferdyno.features.conv.analysis import trees
from inferdyno.features.conv.analysis.cost_model import with_estimates
from inferdyno.features.conv.analysis.selector import Picker
from inferdyno.spec.convolutions import FEATURES, SIZES, ConvShape


def layers(count, seed):
    choose, shapes = random.Random(seed).choice, []
    for _ in range(count):
        channels, filters = (choose((8, 16, 32, 64, 128, 256)) for _ in range(2))
        groups = choose((1, 1, 1, channels))
        side, size = choose((7, 14, 28, 56, 112)), choose((1, 3, 5))
        filters = filters if groups == 1 else channels
        shapes.append(ConvShape(channels, side, filters, size, 1, 1, size // 2, groups))
    return np.array([shape.features for shape in shapes], float)


def true_costs(features):
    """The first library gains as kernels grow, and draws level at 3."""
    macs, size = (features[:, FEATURES.index(name)] for name in ("macs", "RS"))
    return np.column_stack([(size / 3) ** -0.3, np.ones(len(size))]) * macs[:, None] ** 0.5


def test_estimated_shapes_are_valid_and_their_times_follow_the_measured_law():
    measured = layers(80, 0)
    features, costs = with_estimates(measured, true_costs(measured), np.random.default_rng(0))
    between, truth = features[80:], true_costs(features[80:])
    assert len(np.unique(between, axis=0)) > 300
    for row in between:
        assert ConvShape(*map(int, row[: len(SIZES)])).features == tuple(row)
    errors = np.log(costs[80:, 0] / costs[80:, 1] * truth[:, 1] / truth[:, 0])
    assert np.abs(errors).max() < 0.05


def test_noisy_times_give_a_tree_that_holds_on_new_shapes():
    measured, new, draws = layers(80, 0), layers(500, 1), np.random.default_rng(0)
    tree = trees.fit(measured, true_costs(measured) * draws.lognormal(0, 0.1, (80, 2)), draws)
    libraries, truth = ("first", "second"), true_costs(new)
    picker = Picker(trees.named(tree, libraries))
    picks = [libraries.index(picker.pick(*map(int, row[: len(SIZES)]))) for row in new]
    best = truth.min(axis=1).sum()
    assert truth[np.arange(500), picks].sum() < 1.01 * best < truth.sum(axis=0).min()
