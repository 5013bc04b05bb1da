"""What video results are called, and their answer in plain sentences."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from inferdyno.features.detection.render import is_hopeless, map_of, map_text
from inferdyno.render.cases import grouped, options_text
from inferdyno.render.wording import distinct_label, duration, figure, listed, share
from inferdyno.spec.codes import Code
from inferdyno.spec.results import Result, Run
from inferdyno.spec.video import LEAST_PACED_S, MOST_STREAMS, Clip, VideoFigures
from inferdyno.spec.words import count

_CODECS = {"h264": "H.264", "hevc": "H.265", "mpeg2video": "MPEG-2", "mpeg4": "MPEG-4"}
_LIMITS = {
    "decode": "Decoding",
    "prepare": "Converting and resizing",
    "model": "The model",
    "postprocess": "Post-processing",
}
_SATURATED, _BUSY = 0.9, 0.6
_ENOUGH_S = 3 * LEAST_PACED_S
"""Half of a row's time is paced, and one process in four may be set aside."""


class Row(NamedTuple):
    """A result of a video."""

    result: Result
    video: VideoFigures


class Series(NamedTuple):
    """The results of one scenario on one target, fewest streams first."""

    label: str
    rows: Sequence[Row]

    @property
    def timed(self) -> list[Row]:
        """Those with figures to show."""
        return [row for row in self.rows if row.result.status == "ok"]

    @property
    def cameras(self) -> int:
        """The most that were shown to keep up."""
        return max((row.video.cameras or 0 for row in self.rows), default=0)

    @property
    def best_fps(self) -> float:
        """Flat out, with any number of streams. It needs a timed row."""
        return max(row.result.fps or 0 for row in self.timed)


def all_series(run: Run) -> list[Series]:
    """Each is labelled with its name, and with whatever tells its target from the others'."""
    rows = [Row(result, result.video) for result in run.results if result.video]

    def key(row: Row) -> object:
        own = row.result
        return own.system, row.video.series, own.engine, own.env, own.requested, options_text(own)

    groups = [sorted(own, key=lambda row: row.video.streams) for own in grouped(rows, key).values()]
    firsts = [replace(own[0].result, model="", concurrency=1) for own in groups]
    return [
        Series(" ".join(filter(None, (own[0].video.series, distinct_label(first, firsts)))), own)
        for own, first in zip(groups, firsts, strict=True)
    ]


def codec_text(clip: Clip) -> str:
    """As people write it."""
    return _CODECS.get(clip.codec, clip.codec.upper())


def rate_text(rate: float) -> str:
    """Such as `30` or `29.97`."""
    return f"{round(rate, 2):g}"


def camera_text(video: VideoFigures) -> str:
    """Such as `1920x1080 H.264 at 30 FPS`."""
    clip = video.clip
    mean = "a mean of " if clip.variable_rate and video.frame_rate == clip.frame_rate else ""
    size = f"{clip.width}x{clip.height}"
    return f"{size} {codec_text(clip)} at {mean}{rate_text(video.frame_rate)} FPS"


def clip_name(clip: Clip) -> str:
    """Without its folder, on whichever system it was."""
    return Path(clip.path.replace("\\", "/")).name


def decoder_text(video: VideoFigures) -> str | None:
    """Such as `h264 in software` or `hevc on cuda`."""
    name = video.decoder
    return name if name is None or " on " in name else f"{name} in software"


def verdict_text(video: VideoFigures) -> str:
    """Whether its streams kept up."""
    return {True: "yes", False: "no", None: "unsure"}[video.keeps_up]


def _why_not(row: Row) -> str:
    """It was not shown to keep up."""
    video, paced = row.video, row.video.paced
    assert paced is not None
    needed_fps = video.streams * video.frame_rate
    needed = f"the {rate_text(needed_fps)} FPS needed"
    if paced.dropped:
        return f"{paced.dropped:,} of {paced.offered:,} frames were dropped"
    if video.keeps_up is False and (row.result.fps or 0) < needed_fps:
        return f"it fell short of {needed}, so its queues would fill"
    if video.keeps_up is False:
        late = f"{share(paced.late / paced.offered)} of the frames"
        return f"{late} missed the --deadline of {duration(video.deadline_ms)}"
    if paced.seconds < LEAST_PACED_S:
        return f"the trial was too short; allow {_ENOUGH_S:g} s of --time for each row"
    return f"only some of its processes reached {needed}"


def _cameras(series: Series) -> str:
    """How many kept up, and why the next number did not."""
    cameras, (first, video) = series.cameras, series.timed[0]
    kind, more = f"of {camera_text(video)} on {first.system}", series.timed[1:]
    if cameras:
        more = [row for row in series.timed if row.video.streams > cameras]
        text = f"{series.label} keeps up with {count(cameras, 'camera')} {kind}."
        text += f" With {more[0].video.streams}, {_why_not(more[0])}." if more else ""
    else:
        verb = "does not" if video.keeps_up is False else "was not shown to"
        tried = f"{count(video.streams, 'camera')} {kind}"
        text = f"{series.label} {verb} keep up with {tried}: {_why_not(series.timed[0])}."
    short = (row.result for row in series.timed if not row.video.keeps_up)
    if any(notice.code == Code.DISTURBED for result in short for notice in result.warnings):
        text += " Other programs were using the CPUs."
    if kept := [row.video.streams for row in more if row.video.keeps_up]:
        text += f" Yet {max(kept)} kept up, so the machine's speed may have varied. Run it again."
    return text


def _next_to_try(series: Series) -> str:
    """A number of streams that its frame rate suggests, and that was not tried."""
    timed, tried = series.timed, {row.video.streams for row in series.rows}
    likely = int(series.best_fps / timed[0].video.frame_rate)
    failed = [row.video.streams for row in timed if row.video.keeps_up is False]
    likely = min([likely, MOST_STREAMS, *(streams - 1 for streams in failed)])
    if likely <= series.cameras or likely in tried:
        return ""
    return f" Up to {likely} might keep up; to test that, give --streams {likely}."


def _speed(series: Series) -> str:
    timed = series.timed
    result, video = next((row for row in timed if row.video.streams == series.cameras), timed[0])
    assert video.stages is not None
    limit, cpus = video.limit or "", video.cpu_share or 0
    where = f"over {video.streams} streams" if video.streams > 1 else "on one stream"
    busy = video.stages[limit].busy_share
    cause = f"{_LIMITS[limit]} is the limit, busy {busy:.0%} of the time"
    if busy < _BUSY:
        cause = f"{_LIMITS[limit]} is the busiest stage, at only {busy:.0%}, so threads that wait"
        cause += " on one another or on a CPU are the limit"
    decoding_ms = video.stages["decode"].cpu_ms
    if cpus >= _SATURATED and limit != "decode" and decoding_ms and video.cpu_ms:
        cause += f". The CPUs are full, and decoding takes {decoding_ms / video.cpu_ms:.0%} of them"
    return f"Flat out, it runs at {figure(result.fps)} FPS {where}. {cause}.{_next_to_try(series)}"


def _clip_answers(rivals: Sequence[Series]) -> list[str]:
    """A detector whose mAP is near zero finds nothing, however quickly."""

    def merit(series: Series) -> tuple[bool, int, float]:
        sound = not any(is_hopeless(row.result) for row in series.timed)
        return sound, series.cameras, series.best_fps

    best, *others = sorted(rivals, key=merit, reverse=True)
    sentences = [_cameras(best), _speed(best)]
    first = best.timed[0].result
    if (accuracy := map_of(first)) and not is_hopeless(first):
        sentences.append(f"Its mAP is {map_text(accuracy)} on {count(accuracy.samples, 'image')}.")
    if others:
        shown = [f"{series.cameras or 'none'} for {series.label}" for series in others]
        sentences.append(f"The other scenarios' cameras, as shown: {listed(shown)}.")
    return sentences


def answers(run: Run) -> list[str]:
    """For each machine and clip: the most cameras, on which scenario, and what limits it."""
    found = all_series(run)
    timed = [series for series in found if series.timed]
    if not timed:
        return ["No scenario gave a valid result."] if found else []
    clips = grouped(timed, lambda s: (s.rows[0].result.system, s.rows[0].video.clip.path))
    return [sentence for rivals in clips.values() for sentence in _clip_answers(rivals)]
