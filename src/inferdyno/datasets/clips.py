"""Describes a video file from its packets, and takes sample frames from it."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import re
import struct
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import av.logging
import numpy as np

from inferdyno.spec.errors import UsageError
from inferdyno.spec.video import Clip, Turning
from inferdyno.stages.upright import MAX_PIXELS
from inferdyno.stages.video import Decoder, Pixels, open_video, read_packets, read_stretch

_END_BYTES = 1 << 20
_ASSUMED_RATE = 25.0
"""FFmpeg's own, for a stream with no times."""
_UNEVEN = 1.5
_SAMPLE_STEP = 8


def fingerprint(path: Path) -> str:
    """Quick to take, however long the clip. Raises OSError."""
    with path.open("rb") as file:
        start, size = file.read(_END_BYTES), file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _END_BYTES))
        return hashlib.sha256(b"%d" % size + start + file.read()).hexdigest()[:32]


@contextlib.contextmanager
def _counting_errors() -> Iterator[Callable[[], int]]:
    """A demuxer that skips over damage says so only in its log."""
    level, before = av.logging.get_level(), av.logging.get_last_error()[0]
    av.logging.set_level(av.logging.PANIC if level is None else level)
    try:
        yield lambda: av.logging.get_last_error()[0] - before
    finally:
        av.logging.set_level(level)


def _turning(frame: Any) -> Turning:
    """From the display matrix, which takes (x, y) to (ax + cy, bx + dy)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Turning()
    a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix))
    return Turning(True, c < 0, b < 0) if abs(b) > abs(a) else Turning(False, a < 0, d < 0)


def _rate(stream: Any, times_s: Any, damaged: bool) -> tuple[float, bool]:
    """The mean, and whether it varies. A damaged clip's gaps are lost frames, not slow ones."""
    nominal, gaps = float(stream.guessed_rate or _ASSUMED_RATE), np.diff(np.unique(times_s))
    if not len(gaps):  # FFmpeg's guess for a slow raw H.264 stream counts fields, not frames.
        return float(stream.codec_context.framerate or nominal), False
    usual = float(np.median(gaps))
    even = gaps[gaps < _UNEVEN * usual]
    rate = 1 / float((even if damaged else gaps).mean())
    is_uneven = len(even) < len(gaps) or gaps.min() < usual / _UNEVEN
    varies = not damaged and is_uneven and abs(rate * usual - 1) > 0.02
    # Some containers round each time to a millisecond.
    return nominal if abs(rate / nominal - 1) < 0.01 else rate, bool(varies)


def _declared_s(container: Any, stream: Any) -> float:
    """The stream's length by the file's header. Zero if it gives none."""
    if match := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):
        end_s = 3600 * int(match[1]) + 60 * int(match[2]) + float(match[3])  # Matroska's.
        return end_s - float((stream.start_time or 0) * stream.time_base)
    # An AVI file's count is of ticks, and FFmpeg guesses a shorter duration for one that was cut.
    ticks = stream.frames if container.format.name == "avi" else stream.duration
    return float(ticks * stream.time_base if ticks else (container.duration or 0) / av.time_base)


@dataclass(frozen=True)
class _Packets:
    count: int
    trimmed: int
    """Others, before the start that an editor chose, which later frames refer to."""
    times_s: Any
    """Empty unless each has one."""
    damaged: bool


def _scan(container: Any, stream: Any) -> _Packets:
    shown, decoded, count, trimmed, damaged = array("q"), array("q"), 0, 0, False
    with _counting_errors() as errors:
        for packet in read_packets(container, stream):
            damaged |= packet.is_corrupt
            trimmed += packet.is_discard
            if not packet.is_discard:
                count += 1
                shown.extend(() if packet.pts is None else (packet.pts,))
                decoded.extend(() if packet.dts is None else (packet.dts,))
        damaged |= errors() > 0
    times = next((own for own in (shown, decoded) if len(own) == count), ())
    return _Packets(count, trimmed, np.array(times) * float(stream.time_base), damaged)


def _missing(container: Any, stream: Any, packets: _Packets, rate: float) -> int:
    """A file that was cut between two packets reads with no error, and only ends early."""
    declared_s, counted = _declared_s(container, stream), stream.frames - packets.trimmed
    ends_early = len(packets.times_s) and (declared_s - np.ptp(packets.times_s)) * rate > 2.5
    if not packets.damaged and not (ends_early and counted > packets.count):
        return 0
    is_exact = stream.frames and container.format.name != "avi"
    return max(0, int(counted if is_exact else round(declared_s * rate)) - packets.count)


def _first_frame(path: Path) -> Any:
    with contextlib.closing(Decoder(str(path))) as decoder:
        if (frame := next(decoder.frames(decoder.packets()), None)) is None:
            raise UsageError(f"No frame of {path} can be decoded. Encode it again, as H.264.")
        return frame


def _describe(path: Path) -> Clip:
    container, stream = open_video(str(path))
    with container:
        # FFmpeg would show any text file as a terminal's animation.
        if stream is None or container.format.name == "tty":
            raise UsageError(f"{path} holds no video that FFmpeg can decode. Name a video file.")
        if stream.width * stream.height > MAX_PIXELS:
            raise UsageError(f"A frame of {path} has over {MAX_PIXELS:,} pixels. Scale it down.")
        packets = _scan(container, stream)
        usual_rate, _ = _rate(stream, packets.times_s, damaged=True)
        missing = _missing(container, stream, packets, usual_rate)
        if packets.count == 1 and not missing:
            raise UsageError(f"{path} holds a single picture. Give it with --images.")
        damaged = packets.damaged or missing > 0
        rate, varies = _rate(stream, packets.times_s, damaged)
        codec = stream.codec_context.codec.canonical_name
    frame = _first_frame(path)
    turning = _turning(frame)
    size = (frame.height, frame.width) if turning.transposed else (frame.width, frame.height)
    facts = (codec, frame.format.name, *size, rate, varies, packets.count, missing)
    return Clip(str(path.absolute()), fingerprint(path), *facts, damaged, turning)


def open_clip(path: Path) -> Clip:
    """It reads every packet, and decodes only the first frame. Raises UsageError."""
    if re.match(r"[a-z][a-z0-9+]+:/", path.as_posix()):
        raise UsageError(
            "--video takes files, not addresses. Record the camera first, as in: "
            "ffmpeg -i ADDRESS -t 60 -c copy clip.mkv"
        )
    if not path.is_file():
        state = "is not a file" if path.exists() else "does not exist"
        raise UsageError(f"{path} {state}. Give --video a video file, or --images a folder.")
    try:
        return _describe(path)
    except (av.FFmpegError, OSError) as error:
        cut = path.suffix.lower() in (".mp4", ".m4v", ".mov") and isinstance(error, ValueError)
        advice = "An MP4 file that was cut off before its index holds no frame that can be found."
        raise UsageError(
            f"{path} cannot be read as video ({error.strerror}). "
            f"{advice if cut else 'Name a video file.'}"
        ) from error


def sample_frames(clip: Clip, places: int, each: int) -> Iterator[Any]:
    """The upright pixels of `each` frames, some way apart, at so many places through the clip."""
    pixels, found = Pixels(clip.turning), False
    with contextlib.closing(Decoder(clip.path)) as decoder:
        for place in range(places):
            packets = read_stretch(clip, (place + 0.5) / places, each * _SAMPLE_STEP)
            for frame in list(decoder.frames(packets))[::-_SAMPLE_STEP]:
                found = True
                yield pixels(frame)
        for frame in () if found else itertools.islice(decoder.frames(decoder.packets()), 1):
            yield pixels(frame)
