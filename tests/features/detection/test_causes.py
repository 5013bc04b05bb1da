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
