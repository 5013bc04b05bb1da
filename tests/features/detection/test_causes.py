"""What an mAP near zero is put down to."""

import numpy as np
import pytest

from inferdyno.datasets import coco
from inferdyno.features.detection.scoring import scored
from inferdyno.spec.pipeline import Detected


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ([10, 10, 30, 30, 0.9, 1], "under the wrong classes"),
        ([40, 40, 60, 60, 0.9, 0], "in the wrong places"),
        ([40, 40, 60, 60, 0.01, 0], "finds almost nothing"),
    ],
)
def test_each_kind_of_mistake_is_named(tmp_path, row, words):
    categories = [coco.Category(5), coco.Category(6)]
    truth = coco.Annotations([coco.Image(0, "a")], [coco.Box(0, 5, (10, 10, 20, 20))], categories)
    event = scored(Detected(0, 1), [np.array([row])], truth, {0: 5, 1: 6}, tmp_path)
    assert event.map == 0
    assert words in event.caution


def test_wrong_classes_are_doubted_where_one_that_is_right_lifts_the_map(tmp_path):
    boxes = [coco.Box(0, n, (30 * n, 10, 20, 20)) for n in range(5)]
    truth = coco.Annotations([coco.Image(0, "a")], boxes, list(map(coco.Category, range(5))))
    found = [np.array([[30 * n, 10, 30 * n + 20, 30, 0.9, n] for n in range(5)])]
    reversed_, right = (
        scored(Detected(0, 1), found, truth, dict(enumerate(order)), tmp_path)
        for order in ((4, 3, 2, 1, 0), range(5))
    )
    assert (reversed_.map, right.map, right.caution) == (pytest.approx(0.2), 1, None)
    assert "under the wrong classes" in reversed_.caution
