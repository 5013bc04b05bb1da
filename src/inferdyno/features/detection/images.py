"""Which annotated images are scored, and which others int8 is calibrated on."""

from __future__ import annotations

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from inferdyno.datasets import coco, frames
from inferdyno.datasets.detection import detection_set
from inferdyno.measuring.planner import Planner
from inferdyno.spec.codes import Code
from inferdyno.spec.errors import UsageError
from inferdyno.spec.plan import Progress
from inferdyno.spec.target import Notice
from inferdyno.spec.words import count

CALIBRATION_IMAGES = 32
_FEW = 8
_NAMED_IN_A_NOTICE = 3


@dataclass(frozen=True)
class AnnotatedImages:
    """A folder of images, by their names in it, and the boxes of some."""

    files: Mapping[str, Path]
    truth: coco.Annotations
    matched: Mapping[str, coco.Image]

    def spare(self, scored: Sequence[str]) -> list[str]:
        """Those to calibrate on, at even steps. Annotated ones are the likelier to be typical."""
        taken = set(scored)
        annotated = [name for name in self.matched if name not in taken]
        others = [name for name in self.files if name not in self.matched]
        chosen = frames.spread(annotated, CALIBRATION_IMAGES)
        return chosen + frames.spread(others, CALIBRATION_IMAGES - len(chosen))

    def write(self, names: Sequence[str], path: Path) -> None:
        """The annotations of these images alone, numbered in this order."""
        coco.write_subset(self.truth, [self.matched[name] for name in names], path)


def open_annotated(planner: Planner, images: Path, annotations: Path) -> AnnotatedImages:
    """Raises UsageError unless some annotated image is in the folder."""
    images, annotations = detection_set(images, annotations) or (images, annotations)
    truth = coco.read_annotations(annotations)
    files = frames.list_images(images)
    matched = coco.match_images(truth, list(files))
    if not matched:
        example = f", such as {truth.images[0].file_name}," if truth.images else ""
        raise UsageError(
            f"None of the images that {annotations} lists{example} is in {images}. "
            "Name the folder that holds them."
        )
    if absent := len(truth.images) - len(matched):
        message = f"{absent:,} of the {len(truth.images):,} annotated images are not in the folder."
        planner.notices.append(Notice(Code.IMAGES_MISSING, f"{message} mAP leaves them out."))
    return AnnotatedImages(files, truth, matched)


def drawn(names: Sequence[str], most: int | None, seed: int) -> list[str]:
    """At random, and all of them for None."""
    if most is None or most >= len(names):
        return list(names)
    return sorted(random.Random(seed).sample(names, most))


def announcer(planner: Planner) -> Callable[[int], None]:
    """It is told how many images have been prepared."""

    def announce(done: int) -> None:
        if done % 10 == 0:
            planner.settings.progress(Progress(f"Preparing the images: {done:,} done"))

    return announce


def decoded(
    planner: Planner, files: Mapping[str, Path], formats: Sequence[str | None] = (None,)
) -> dict[str | None, frames.Frames]:
    """Those that can be, in each format. None leaves them as they are stored."""
    folder = planner.writer.scratch / "images"
    return frames.from_images(dict(files), formats, folder, announcer(planner))


def require_some(found: frames.Frames, folder: Path) -> None:
    """Raises UsageError if no image could be decoded."""
    if not found.files:
        name, why = next(iter(found.broken.items()))
        raise UsageError(f"No image in {folder} can be used. As for {name}, {why}.")


def broken_notices(found: frames.Frames) -> tuple[Notice, ...]:
    """One that names a few, or none."""
    named = [f"{name} ({why})" for name, why in found.broken.items()]
    more = len(named) - _NAMED_IN_A_NOTICE
    listed = "; ".join([*named[:_NAMED_IN_A_NOTICE], *([f"{more} more"] if more > 0 else [])])
    message = f"{count(len(named), 'image')} could not be decoded, and went into no FPS or mAP"
    return (Notice(Code.BROKEN_IMAGES, f"{message}: {listed}."),) if named else ()


def calibration_notices(apart: int, remedy: str) -> tuple[Notice, ...]:
    """For so many images that are not scored. `remedy` says how to get more."""
    advice = f"{remedy}, or give --calibration."
    if not apart:
        message = "No images were left over, so int8 was calibrated on some that it is scored on."
        return (Notice(Code.CALIBRATED_ON_SAMPLES, f"{message} {advice}"),)
    message = f"int8 was calibrated on only {count(apart, 'image')}, which may cost it mAP."
    return (Notice(Code.FEW_CALIBRATION_IMAGES, f"{message} {advice}"),) if apart < _FEW else ()
