"""Makes scenarios from presets and flags, and checks any scenario's values."""

from __future__ import annotations

import itertools
import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from inferdyno.features.pipeline.scenario_files import nearest
from inferdyno.measuring.flags import require_whole
from inferdyno.spec.catalog import ENGINES
from inferdyno.spec.errors import UsageError
from inferdyno.spec.pipeline import HEADS, IMAGE_FORMATS, ScenarioSpec

Size = tuple[int, int]
_LARGEST_SIDE = 8192
_LARGEST_BATCH = 1024
_MOST_ITERATIONS = 10**9
_ALL_SIDES = (224, 416, 512, 640, 1024)
_ENGINE_SPELLINGS = {
    text.lower(): name for name, e in ENGINES.items() for text in (e.in_csv, e.in_workbook or name)
}
_HEAD_SPELLINGS = {
    "yolo11": "yolov8", "yolov11": "yolov8", "yolov10": "yolo-end2end", "d-fine": "dfine",
    "rt-detr": "dfine", "rtdetr": "dfine", "d-fine-raw": "dfine-raw", "rt-detr-raw": "dfine-raw",
}  # fmt: skip


@dataclass(frozen=True)
class _Preset:
    sides: Sequence[int | None] = (None,)
    formats: Sequence[str] = ("jpeg",)
    iterations: int = ScenarioSpec.iterations
    warmup_runs: int = ScenarioSpec.warmup_runs


PRESETS = {
    "quick": _Preset((416, 640), iterations=50, warmup_runs=5),
    "resolutions": _Preset(_ALL_SIDES),
    "formats": _Preset((416,), IMAGE_FORMATS),
    "models": _Preset(),
    "comprehensive": _Preset(_ALL_SIDES, IMAGE_FORMATS),
}


def engine_name(text: str) -> str:
    """As `--engine` spells it."""
    return _ENGINE_SPELLINGS.get(text.lower(), text.lower())


def parse_size(value: int | str | Sequence[int]) -> Size:
    """From `640`, `"640x384"` or `(640, 384)`."""
    text = str(value) if isinstance(value, int | str) else "x".join(map(str, value))
    match = re.fullmatch(r"([0-9]{1,9})(?:[xX]([0-9]{1,9}))?", text)
    if match is None:
        raise UsageError(f"'{text}' is not a resolution. Write it as in 640 or 640x384.")
    return int(match[1]), int(match[2] or match[1])


def _one_of(what: str, word: str, known: Sequence[str]) -> str:
    if word not in known:
        raise UsageError(f"There is no {what} '{word}'. {nearest(word, known)}")
    return word


def checked(scenario: ScenarioSpec) -> ScenarioSpec:
    """With its words in their usual spellings. Raises UsageError."""
    of = f" of the scenario '{scenario.name}'" if scenario.name else ""
    if not scenario.model_path:
        raise UsageError(
            f"The scenario '{scenario.name}' has no model. Give it a model_path, list its "
            "model_type in the configuration's model_paths, or name one --model."
        )
    for side in scenario.resolution or ():
        require_whole(f"A side of the resolution{of}", side, 1, _LARGEST_SIDE)
    if scenario.batch_size is not None:
        require_whole(f"The batch size{of}", scenario.batch_size, 1, _LARGEST_BATCH)
    require_whole(f"The number of iterations{of}", scenario.iterations, 1, _MOST_ITERATIONS)
    require_whole(f"The number of warm-ups{of}", scenario.warmup_runs, 0, _MOST_ITERATIONS)
    for name, value in (("confidence", scenario.confidence), ("NMS overlap", scenario.nms)):
        if not isinstance(value, numbers.Real) or not 0 <= value <= 1:
            raise UsageError(f"The {name}{of} is {value!r}. Give a number from 0 to 1.")
    image_format, head = scenario.image_format, scenario.head
    if image_format is not None:
        word = image_format.lower().replace("jpg", "jpeg")
        image_format = _one_of("image format", word, IMAGE_FORMATS)
    if head is not None:
        head = _one_of("head", _HEAD_SPELLINGS.get(head.lower(), head.lower()), HEADS)
    engine = scenario.engine and engine_name(scenario.engine)
    return replace(scenario, image_format=image_format, head=head, engine=engine)


def varied(
    scenarios: Sequence[ScenarioSpec], changes: Mapping[str, Any], confidences: Sequence[float]
) -> list[ScenarioSpec]:
    """Checked, with these changes, and once for each of any confidences."""
    return [
        checked(replace(scenario, **changes, confidence=confidence))
        for scenario in scenarios
        for confidence in confidences or [scenario.confidence]
    ]


def from_presets(
    names: Sequence[str],
    models: Sequence[tuple[str | None, str]],
    sizes: Sequence[Size],
    formats: Sequence[str],
    batches: Sequence[int],
) -> list[ScenarioSpec]:
    """Nameless, for each type and path of a model. Given values take the place of a preset's."""
    found: dict[object, ScenarioSpec] = {}
    own_batch: list[int | None] = [None]
    for name in names:
        preset = PRESETS[_one_of("preset", name, list(PRESETS))]
        own_sizes = [(side, side) if side else None for side in preset.sides]
        for key in itertools.product(
            models, sizes or own_sizes, formats or preset.formats, batches or own_batch
        ):
            (kind, path), size, image_format, batch = key
            found[key] = ScenarioSpec(
                "", path, kind, None, size, image_format, batch, preset.iterations,
                preset.warmup_runs,
            )  # fmt: skip
    return list(found.values())
