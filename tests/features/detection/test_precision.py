"""Average precision against faster-coco-eval's, and its intervals against a known truth."""

import numpy as np
import pytest
from faster_coco_eval import COCO, COCOeval_faster

from inferdyno.features.detection.resampling import change_interval, map_interval, resample
from inferdyno.stages.precision import Matches, average_precisions, match, precisions_on


def scene(rng):
    """Boxes on a coarse grid and scores of one digit, so that overlaps and scores tie."""
    count = rng.integers(0, 8)
    corners = rng.integers(0, 4, (count, 2)) * 10
    boxes = np.hstack([corners, corners + rng.integers(2, 5, (count, 2)) * 10])
    truth = np.column_stack([boxes, rng.random(count) < 0.15, rng.integers(0, 4, count)])
    found = np.repeat(truth, 3, axis=0).astype(np.float32)
    found[:, :4] += rng.integers(-1, 2, (len(found), 4)) * 2
    found[:, 4] = rng.integers(1, 10, len(found)) / 10
    found[:, 5] += rng.random(len(found)) < 0.2
    return found[np.argsort(-found[:, 4], kind="stable")], truth.astype(float)


def by_the_library(scenes):
    def entries(side, fifth, kind):
        return [
            {"image_id": n, "category_id": int(c), "bbox": [x, y, r - x, b - y], fifth: kind(v)}
            for n, pair in enumerate(scenes)
            for x, y, r, b, v, c in pair[side].tolist()
        ]

    boxes = [{**box, "id": n, "area": 1} for n, box in enumerate(entries(1, "iscrowd", int), 1)]
    images, categories = ([{"id": n} for n in range(count)] for count in (len(scenes), 5))
    wanted = COCO({"images": images, "annotations": boxes, "categories": categories})
    found = wanted.loadRes(entries(0, "score", float))
    scorer = COCOeval_faster(wanted, found, "bbox", print_function=lambda *_: None)
    scorer.evaluate()
    scorer.accumulate()
    precisions = scorer.eval["precision"][:, :, :, 0, -1].mean(axis=1).T
    return precisions[precisions[:, 0] >= 0]


@pytest.mark.parametrize("seed", range(4))
def test_every_class_at_every_overlap_has_the_librarys_precision(seed):
    rng = np.random.default_rng(seed)
    scenes = [scene(rng) for _ in range(40)]
    matches, kept = match(*zip(*scenes, strict=True)), rng.random(40) < 0.5
    assert matches.found["ignored"].any()
    assert precisions_on(matches, 40) == pytest.approx(by_the_library(scenes), abs=1e-12)
    half = by_the_library([pair for pair, keep in zip(scenes, kept, strict=True) if keep])
    assert average_precisions(matches, kept[None].astype(np.uint8))[0] == pytest.approx(half)


def test_a_loose_box_counts_only_at_low_overlaps_and_in_its_own_class():
    truth = [np.array([[0, 0, 100, 100, 0, 7.0]])]
    loose, other = (np.array([[0, 0, 100, 72, 0.9, category]]) for category in (7, 8))
    assert precisions_on(match([loose], truth), 1).tolist() == [[1] * 5 + [0] * 5]
    assert not precisions_on(match([other], truth), 1).any()
    assert not precisions_on(match([loose[:0]], truth), 1).any()


def simulated(rng, images):
    """A detector and a worse one, on 30 classes of which most are rare."""
    template = match([np.zeros((0, 6))], [np.zeros((0, 6))])
    shares = 1 / np.arange(1, 31)
    boxes, spurious = 3 * images, 12 * images
    found = np.zeros(boxes + spurious, template.found.dtype)
    found["image"] = rng.integers(0, images, len(found))
    found["category"] = rng.choice(30, len(found), p=shares / shares.sum())
    wanted = found[:boxes][["image", "category"]]
    wanted = wanted[np.argsort(wanted["category"])]
    ease = rng.normal(0, 0.5, images)[found["image"][:boxes]] + rng.normal(0, 1, boxes)
    scores = np.concatenate([ease, rng.normal(-1.5, 1, spurious)])
    for loss in (0, 0.6):
        levels = (5 + 3 * (ease - rng.normal(loss, loss, boxes))).clip(0, 10).astype(int)
        found["hits"][:boxes] = (1 << levels) - 1
        yield Matches(found[np.lexsort((-scores, found["category"]))], wanted)


def test_intervals_hold_the_figures_of_a_far_larger_set_although_small_sets_score_higher():
    rng, trials, images = np.random.default_rng(0), 24, 40
    right, worse = (precisions_on(one, 20_000).mean() for one in simulated(rng, 20_000))
    maps, held = [], []
    for _ in range(trials):
        pair = list(simulated(rng, images))
        (own, other), halves = zip(
            *((precisions_on(m, images).mean(), resample(m, images, 60)) for m in pair),
            strict=True,
        )
        low, high = map_interval(own, halves[0])
        least, most = change_interval(other - own, halves[1], halves[0])
        maps.append(own)
        held.append((low <= right <= high, least <= worse - right <= most, most < 0))
    assert np.mean(maps) > right + np.std(maps) / 2
    assert np.sum(held, axis=0).min() >= trials - 3


def test_few_images_get_no_interval_and_a_perfect_score_gets_a_real_one():
    def perfect(images):
        box = np.array([[0, 0, 9, 9, 0, 0.0]])
        return resample(match([box] * images, [box] * images), images)

    assert perfect(9) is None
    assert map_interval(1.0, perfect(30)) == pytest.approx((0.9, 1))
