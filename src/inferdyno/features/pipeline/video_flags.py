"""Checks the flags of a pipeline on video, before any clip is opened."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inferdyno.host.extras import require
from inferdyno.measuring.flags import (
    is_given,
    require_choice,
    require_positive,
    require_whole,
    spelled,
)
from inferdyno.measuring.options import Settings
from inferdyno.spec.errors import UsageError
from inferdyno.spec.video import AUTO, HARDWARE_DECODERS, MOST_STREAMS, SOFTWARE

_LONGEST_DEADLINE_MS = 60_000
_FILE_SUFFIXES = (".json", ".mp4", ".mkv", ".mov", ".avi", ".webm")
_FOR_VIDEO = (
    "streams", "decoder", "frame_rate", "deadline", "frames", "save_detections", "save_video",
)  # fmt: skip
_FOR_IMAGES = {
    "image_format": "A clip is decoded as it is stored",
    "formats": "A clip is decoded as it is stored",
    "iterations": "Set the length of its timing with --time",
    "warmup": "Each of its processes warms up by itself",
    "detailed_log": "The run folder keeps each frame's latency",
    "save_images": "--save-video draws its boxes",
    "watch": "For a long trial, give a long --time",
    "energy": "Measure the model's energy with `inferdyno run --energy`",
}


@dataclass(frozen=True)
class VideoJob:
    """What is asked of the clips. The folders are absolute, or relative to the run folder."""

    files: Sequence[Path]
    streams: Sequence[int]
    decoders: Sequence[str]
    frame_rate: float | None
    deadline_ms: float | None
    most_frames: int | None
    in_flight: int | None
    save_detections: str | None
    save_video: str | None


def _decoder(word: str) -> str:
    family, colon, device = word.partition(":")
    family = family.lower()
    require_choice("decoder", family, (SOFTWARE, AUTO, *HARDWARE_DECODERS))
    if colon and (family in (SOFTWARE, AUTO) or not re.fullmatch(r"[\w/.-]+", device)):
        raise UsageError(
            f"--decoder cannot take '{word}'. Write it as in cuda:1 or vaapi:/dev/dri/renderD129."
        )
    return f"{family}{colon}{device}"


def _folder(flags: Mapping[str, Any], name: str, inside_run: str) -> str | None:
    given: str | bool | None = flags[name]
    if not isinstance(given, str):
        return inside_run if given else None
    if Path(given).suffix.lower() in _FILE_SUFFIXES and not Path(given).is_dir():
        raise UsageError(
            f"{spelled(name)} takes a folder, since each scenario gets a file of its own. "
            f"Give one such as {Path(given).stem}/."
        )
    return given


def video_job(flags: Mapping[str, Any], settings: Settings) -> VideoJob | None:
    """From the command's own flags, as its run records them. None without `--video`."""
    given = {
        name for name, value in {**flags, "energy": settings.energy}.items() if is_given(value)
    }
    if "video" not in given:
        if not settings.resume and (name := next(filter(given.__contains__, _FOR_VIDEO), None)):
            raise UsageError(f"{spelled(name)} is for real video. Name a clip with --video.")
        return None
    if name := next(filter(given.__contains__, _FOR_IMAGES), None):
        raise UsageError(f"--video does not take {spelled(name)}. {_FOR_IMAGES[name]}.")
    for streams in flags["streams"]:
        require_whole("A number of --streams", streams, 1, MOST_STREAMS)
    if "frames" in given:
        require_whole("--frames", flags["frames"], 1, 10**9)
    require_positive("--frame-rate", flags["frame_rate"])
    require_positive("--deadline", flags["deadline"])
    if (flags["deadline"] or 0) > _LONGEST_DEADLINE_MS:
        raise UsageError(f"--deadline is in milliseconds. Give {_LONGEST_DEADLINE_MS} or less.")
    decoders = list(dict.fromkeys(map(_decoder, flags["decoder"]))) or [SOFTWARE]
    require("av", "video", "--video")
    return VideoJob(
        list(dict.fromkeys(Path(name).expanduser() for name in flags["video"])),
        sorted(set(flags["streams"])) or [1],
        decoders,
        flags["frame_rate"],
        flags["deadline"],
        flags["frames"],
        flags["concurrency"],
        _folder(flags, "save_detections", "detections"),
        _folder(flags, "save_video", "videos"),
    )
