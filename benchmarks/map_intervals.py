"""How often mAP's intervals hold the truth, for simulated detectors on sets of several sizes.

python benchmarks/map_intervals.py [TRIALS]

The truth is the mAP on 20,000 images, from which each trial draws its own. A plain percentile
bootstrap is shown beside the interval that inferdyno gives.
"""

import sys

import numpy as np

from inferdyno.features.detection.resampling import change_interval, map_interval, resample
from inferdyno.stages.precision import Matches, average_precisions, match, precisions_on

POPULATION = 20_000
DRAWS = 100
SETS = (  # Classes, the detector's skill, its false boxes in an image, and images.
    (80, 0.3, 20, 30),
    (80, 0.3, 20, 100),
    (80, -0.3, 40, 400),
    (20, 1.5, 8, 100),
    (2, 1.0, 20, 30),
)
LOSSES = ((0, 0), (0.3, 0.1), (0.8, 0.9))
"""The noise that a conversion adds to each box, and how much worse it makes them on average."""


def detectors(rng, classes, skill, false_boxes):
    """A reference, then its conversions. Boxes of one class come together, and share their luck."""
    shares = np.arange(1, classes + 1) ** -0.9
    shares /= shares.sum()
    images = np.repeat(np.arange(POPULATION), 1 + rng.poisson(min(2, classes - 1), POPULATION))
    kinds = rng.choice(classes, len(images), p=shares)
    ease = rng.normal(skill, 0.7, classes)[kinds] + rng.normal(0, 0.7, len(images))
    ease += rng.normal(0, 0.4, POPULATION)[images]
    groups = np.repeat(np.arange(len(images)), rng.geometric(0.42, len(images)))
    ease, boxes = ease[groups] + rng.normal(0, 1, len(groups)), len(groups)

    beside = rng.integers(0, len(images), false_boxes * POPULATION)
    others = rng.choice(classes, len(beside), p=shares)
    others = np.where(rng.random(len(beside)) < 0.5, others, kinds[beside])
    nothing = [np.zeros((0, 6))]
    found = np.zeros(boxes + len(beside), match(nothing, nothing).found.dtype)
    found["image"] = images[np.concatenate([groups, beside])]
    found["category"] = np.concatenate([kinds[groups], others])
    wanted = found[:boxes][["image", "category"]]
    wanted = wanted[np.argsort(wanted["category"])]
    scores = np.concatenate([ease + rng.normal(0, 0.7, boxes), rng.normal(-2.4, 1.3, len(beside))])
    levels = 3.5 + 2 * ease + rng.normal(0, 2, boxes)
    for noise, shift in LOSSES:
        reached = (levels + rng.normal(-2 * shift, 2 * noise, boxes)).clip(0, 10).astype(int)
        found["hits"][:boxes] = (1 << reached) - 1
        own = scores + rng.normal(0, noise, len(scores)) - shift * (np.arange(len(scores)) < boxes)
        yield Matches(found[np.lexsort((-own, found["category"]))], wanted)


def on_images(matches, images):
    places = np.full(POPULATION, -1)
    places[images] = np.arange(len(images))
    parts = [records[places[records["image"]] >= 0] for records in matches]
    for records in parts:
        records["image"] = places[records["image"]]
    return Matches(*parts)


def trial(rng, population, truths, count):
    """The error of mAP, and whether each of the four intervals held."""
    images = rng.choice(POPULATION, count, replace=False)
    drawn = [on_images(matches, images) for matches in population]
    maps = [precisions_on(matches, count).mean() for matches in drawn]
    halves = [resample(matches, count, DRAWS) for matches in drawn]
    weights = rng.multinomial(count, np.full(count, 1 / count), DRAWS)
    plain = np.nanmean(average_precisions(drawn[0], weights).mean(axis=2), axis=1)
    checks = [
        (truths[0], np.percentile(plain, (2.5, 97.5))),
        (truths[0], map_interval(maps[0], halves[0])),
        *(
            (truths[n] - truths[0], change_interval(maps[n] - maps[0], halves[n], halves[0]))
            for n in (1, 2)
        ),
    ]
    return maps[0] - truths[0], *(low <= truth <= high for truth, (low, high) in checks)


def main(trials):
    print("classes images   mAP   bias  percentile  mAP  small change  large change")
    for classes, skill, false_boxes, count in SETS:
        rng = np.random.default_rng(1)
        population = list(detectors(rng, classes, skill, false_boxes))
        truths = [precisions_on(matches, POPULATION).mean() for matches in population]
        bias, *held = np.mean([trial(rng, population, truths, count) for _ in range(trials)], 0)
        shares = "".join(f"{x:{width}.0%}" for x, width in zip(held, (12, 5, 14, 14), strict=True))
        print(f"{classes:7} {count:6} {truths[0]:.3f} {bias:+.3f}{shares}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
