"""Writes what the untimed pass found: COCO's JSON, and the clip with its boxes drawn."""

from __future__ import annotations

import contextlib
import itertools
import json
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from fractions import Fraction
from pathlib import Path
from typing import IO, Any

import av
import numpy as np
from numpy.typing import NDArray

from inferdyno.datasets.drawing import draw_on
from inferdyno.datasets.pairing import class_names, usual_ids
from inferdyno.features.video.series import playback_of
from inferdyno.spec.errors import UsageError
from inferdyno.spec.pipeline import DETECTORS, ImageFeed
from inferdyno.spec.plan import Progress
from inferdyno.spec.video import Clip, Screened
from inferdyno.stages.video import Decoder, Pixels
from inferdyno.store.journal import Journal

_FORMAT = 1
_TICKS = 90_000
_X264 = {"preset": "veryfast", "crf": "20", "bf": "0"}
"""With B-frames, a clip of variable rate would be declared shorter than it is."""
_BT601 = 6
"""FFmpeg's number for the matrix by which it converts. A player would guess another for HD."""
_Rows = NDArray[Any]


def _stem(journal: Journal, event: Screened) -> str:
    """The series' name. The engine and a number are added where another could share that."""
    plan = journal.plan

    def safe(case: int) -> str:
        return re.sub(r"[^\w.-]", "_", playback_of(plan, case).series).lstrip(".")[:80]

    name = safe(event.case)
    if (
        sum(safe(other.case).casefold() == name.casefold() for other in journal.events(Screened))
        > 1
    ):
        return f"{name}.{plan.cases[event.case].target.engine}.{event.case}"
    return name


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[Path]:
    """Gives the file to write, which takes its name once it is whole."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        partial.replace(path)
    except (OSError, av.FFmpegError) as error:
        raise UsageError(
            f"Cannot write {path}: {error.strerror}. Mend that, then add --resume."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _write_list(file: IO[str], key: str, items: Iterable[object]) -> None:
    """An item at a time, since a long clip has millions of boxes."""
    file.write(f',\n"{key}": [')
    for number, item in enumerate(items):
        file.write(f"{',' if number else ''}\n{json.dumps(item)}")
    file.write("\n]")


def _annotation(number: int, row: _Rows, ids: Mapping[int, int]) -> dict[str, object]:
    frame, left, top, right, bottom, score, kind = row.tolist()
    box = [round(value, 2) for value in (left, top, right - left, bottom - top)]
    return {
        "id": number,
        "image_id": int(frame),
        "category_id": ids.get(int(kind), int(kind)),
        "bbox": box,
        "area": round(box[2] * box[3], 2),
        "iscrowd": 0,
        "score": round(score, 5),
    }


def write_coco(
    path: Path, clip: Clip, frames: _Rows, boxes: _Rows, names: Mapping[int, str]
) -> None:
    """A data set with an image for each frame. Its `annotations` are also a list of results."""
    ids = usual_ids(names)
    kinds = sorted({*names, *np.unique(boxes[:, -1]).astype(int).tolist()})
    images = (
        {"id": number, "file_name": f"frame-{number:06}.jpg", "width": int(width)}
        | {"height": int(height), "seconds": round(float(seconds), 6)}
        for number, (seconds, width, height) in enumerate(frames)
    )
    with path.open("w", encoding="utf-8") as file:
        file.write(f'{{"info": {json.dumps({"format": _FORMAT, "video": Path(clip.path).name})}')
        categories = ({"id": ids.get(k, k), "name": names.get(k) or str(k)} for k in kinds)
        _write_list(file, "categories", categories)
        _write_list(file, "images", images)
        _write_list(file, "annotations", (_annotation(*p, ids) for p in enumerate(boxes, start=1)))
        file.write("}\n")


def draw_clip(
    path: Path, clip: Clip, frames: _Rows, boxes: _Rows, names: Mapping[int, str]
) -> Iterator[int]:
    """Upright H.264 in MP4, with the clip's own times and no sound. Yields the frames done."""
    pixels, starts = Pixels(clip.turning), np.searchsorted(boxes[:, 0], np.arange(len(frames) + 1))
    rate, tick = Fraction(clip.frame_rate).limit_denominator(1001), -1
    with contextlib.closing(Decoder(clip.path)) as decoder, av.open(str(path), "w", "mp4") as file:
        stream = file.add_stream("libx264", rate, options=_X264)
        # Half-size colour planes, which every player takes, need even sides.
        stream.width, stream.height = clip.width + clip.width % 2, clip.height + clip.height % 2
        stream.codec_context.time_base = time_base = Fraction(1, _TICKS)
        stream.codec_context.colorspace = _BT601
        decoded = itertools.islice(decoder.frames(decoder.packets()), len(frames))
        for number, frame in enumerate(decoded):
            image = pixels(frame)
            image = np.pad(image, ((0, len(image) % 2), (0, image.shape[1] % 2), (0, 0)), "edge")
            draw_on(image, boxes[starts[number] : starts[number + 1], 1:].tolist(), names)
            drawn = av.VideoFrame.from_ndarray(image, "bgr24")
            tick = max(tick + 1, round(frames[number, 0] * _TICKS))
            drawn.pts, drawn.time_base = tick, time_base
            file.mux(stream.encode(drawn))
            yield number + 1
        file.mux(stream.encode())


def write_outputs(journal: Journal, event: Screened, report: Callable[[Progress], None]) -> None:
    """Those that were asked for. Raises UsageError if one cannot be written."""
    playback, stem = playback_of(journal.plan, event.case), _stem(journal, event)
    feed_file = journal.path / journal.plan.workload_of(event.case).input_files[-1]
    feed = ImageFeed(**json.loads(feed_file.read_bytes()))
    names = class_names(event.classes, (), feed.class_names) if event.head in DETECTORS else {}
    frames, boxes = journal.arrays(event.array, "frames", "boxes")
    if playback.save_detections:
        with _writing(path := journal.path / playback.save_detections / f"{stem}.json") as partial:
            write_coco(partial, playback.clip, frames, boxes, names)
        report(Progress(f"Detections: {path}", lasting=True))
    if playback.save_video:
        began, path = time.monotonic(), journal.path / playback.save_video / f"{stem}.mp4"
        with _writing(path) as partial:
            for done in draw_clip(partial, playback.clip, frames, boxes, names):
                left_s = (time.monotonic() - began) * (len(frames) - done) / done
                report(Progress(f"Drawing {path.name}: frame {done:,} of {len(frames):,}", left_s))
        report(Progress(f"Video: {path}", lasting=True))
