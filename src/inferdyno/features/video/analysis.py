"""A video's figures: frames a second, its stages, its latency, and the cameras it keeps up with."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from inferdyno.analysis.evidence import Evidence
from inferdyno.analysis.intervals import MIN_PROCESSES, estimate
from inferdyno.analysis.latency import latency_figures
from inferdyno.analysis.policy import Policy
from inferdyno.analysis.verdicts import RANKING_ALPHA
from inferdyno.features.video.series import (
    batch_fault,
    counterpart,
    is_replaced,
    playback_of,
    plays_video,
    screening_of,
    series_of,
)
from inferdyno.spec.codes import Code
from inferdyno.spec.events import is_quiet
from inferdyno.spec.plan import Failure
from inferdyno.spec.results import Latency, Result
from inferdyno.spec.target import Notice
from inferdyno.spec.video import (
    LEAST_PACED_S,
    VIDEO_STAGES,
    FlatOut,
    Paced,
    Played,
    Screened,
    StageUse,
    VideoFigures,
)
from inferdyno.spec.words import count
from inferdyno.store.journal import Journal

_LATE_SHARE = 0.01
"""Of its frames, the most that may be late in a case that keeps up."""
_WIDE = 0.15
_NOT_NEEDED = Failure("skipped", "The model takes batches.")


def total(stretches: Sequence[Paced]) -> Paced:
    """Several as one."""
    return Paced(*(sum(getattr(p, name) for p in stretches) for name in Paced.__annotations__))


def keeps_up(flat_out: Sequence[FlatOut], paced: Paced, needed_fps: float) -> bool | None:
    """None if it was paced too briefly to tell, or has no speed to spare.

    Queues hide a slight overload for longer than any short trial, so every process must also have
    reached the streams' total rate when it ran flat out.
    """
    reached = [stretch.frames >= needed_fps * stretch.seconds for stretch in flat_out]
    if paced.dropped or paced.late > _LATE_SHARE * paced.offered or not any(reached):
        return False
    return True if all(reached) and paced.seconds >= LEAST_PACED_S else None


def cameras_shown(verdicts: Sequence[tuple[int, bool | None]]) -> int | None:
    """From numbers of streams and their verdicts: the most that kept up, below any that did not."""
    failed = min((streams for streams, kept in verdicts if kept is False), default=math.inf)
    if failed == 1:
        return 0
    return max((streams for streams, kept in verdicts if kept and streams < failed), default=None)


def _stages(played: Sequence[Played]) -> dict[str, StageUse]:
    stretches = [event.flat_out for event in played]
    frames, seconds = sum(s.frames for s in stretches), sum(s.seconds for s in stretches)
    busy_s = np.sum([s.busy_s for s in stretches], axis=0)
    cpu_s = dict(
        zip(VIDEO_STAGES, np.sum([s.cpu_s for s in stretches], axis=0).tolist(), strict=True)
    )
    # What our own threads did not use went to the libraries' threads.
    cpu_s["model"] += max(0, sum(s.process_cpu_s for s in stretches) - sum(cpu_s.values()))
    unknown = ("decode", "model") if played[0].decoder_threads > 1 else ()
    return {
        stage: StageUse(
            threads,
            min(1.0, float(busy) / threads / seconds),
            None if stage in unknown else 1000 * cpu_s[stage] / frames,
        )
        for stage, threads, busy in zip(VIDEO_STAGES, stretches[0].threads, busy_s, strict=True)
    }


def _latency(journal: Journal, played: Sequence[Played]) -> Latency:
    arrays = (journal.array(event.latencies) / 1e6 for event in played if event.latencies)
    served = [ms for ms in arrays if len(ms)]
    if not served:
        return Latency()
    typical = estimate([math.log(np.median(ms)) for ms in served], RANKING_ALPHA)
    return latency_figures(typical, np.concatenate(served))


def _with_timing(row: Result, journal: Journal, every: Sequence[Played]) -> Result:
    assert row.video is not None
    quiet = [event for event in every if is_quiet(event.others_share)]
    enough = len(quiet) >= min(len(every), MIN_PROCESSES)
    played, notices = quiet if enough else every, list(row.warnings)
    if not enough:
        message = "Other processes used the CPUs, so a quiet machine may keep up with more."
        notices.append(Notice(Code.DISTURBED, message))
    stretches, stages = [event.flat_out for event in played], _stages(played)
    fps = estimate([math.log(s.frames / s.seconds) for s in stretches], RANKING_ALPHA)
    if fps.low is None:
        message = f"Fewer than {MIN_PROCESSES} processes ran, so FPS has no interval."
        notices.append(Notice(Code.NO_INTERVAL, f"{message} Allow more --time."))
    paced, cpu_s = total([e.paced for e in played if e.paced]), [s.process_cpu_s for s in stretches]
    cores = len(journal.plan.method.pin) or journal.manifest.machine.usable_cores
    video = replace(
        row.video,
        decoder=" and ".join(dict.fromkeys(event.decoder for event in played)),
        stages=stages,
        limit=max(stages, key=lambda stage: stages[stage].busy_share),
        cpu_share=min(1.0, sum(cpu_s) / cores / sum(s.seconds for s in stretches)),
        cpu_ms=1000 * sum(cpu_s) / sum(s.frames for s in stretches),
        paced=paced,
        keeps_up=keeps_up(stretches, paced, row.video.streams * row.video.frame_rate),
    )
    return replace(
        row,
        status="ok",
        reason=None,
        fps=fps.value,
        fps_low=fps.low,
        fps_high=fps.high,
        processes=len(played),
        latency_ms=_latency(journal, played),
        memory_mib=replace(row.memory_mib, peak=max(e.peak_mib or 0 for e in every) or None),
        video=video,
        warnings=tuple(notices),
    )


def _with_screening(row: Result, event: Screened, case: int, head_named: bool) -> Result:
    assert row.video is not None
    notices, declared = list(row.warnings), event.frames + event.lost
    if event.lost or row.video.clip.damaged:
        name, gave = Path(row.video.clip.path).name, count(event.frames, "frame")
        rest = f" of {declared:,}, and lost {event.lost:,}" if event.lost else ", and may lack more"
        message = f"{name} is truncated or corrupt. It gave {gave}{rest}."
        notices.append(Notice(Code.DAMAGED_VIDEO, message))
    if event.head == "none" and not head_named:
        message = "The outputs are not those of a known head, so there are no detections."
        notices.append(Notice(Code.UNKNOWN_HEAD, f"{message} Name one with --head."))
    peak_mib = max(row.memory_mib.peak or 0, (event.case == case and event.peak_mib) or 0)
    return replace(
        row,
        detections=None if event.head == "none" else event.detections,
        error_rate=event.lost / max(1, declared),
        memory_mib=replace(row.memory_mib, peak=peak_mib or None),
        video=replace(row.video, frames=event.frames, lost_frames=event.lost),
        warnings=tuple(notices),
    )


def _row(row: Result, journal: Journal, case: int) -> Result:
    playback, pipeline = playback_of(journal.plan, case), journal.plan.workload_of(case).pipeline
    assert pipeline is not None
    asked = (playback.series, playback.streams, playback.frame_rate, playback.deadline_ms)
    # The pass alone ran on still images, so its first call says nothing of the video.
    row = replace(row, video=VideoFigures(playback.clip, *asked), first_call_ms=None)
    played = [event for event in journal.events(Played) if event.case == case]
    if not played or case in journal.failures:
        return row
    row = _with_timing(row, journal, played)
    if screened := screening_of(journal, case):
        row = _with_screening(row, screened, case, pipeline.scenario.head is not None)
    if pipeline.min_fps is not None and row.fps is not None and row.fps < pipeline.min_fps:
        message = f"{row.fps:.1f} FPS is below --min-fps {pipeline.min_fps:g}."
        row = replace(row, warnings=(*row.warnings, Notice(Code.LOW_FPS, message)))
    return row


class VideoPolicy(Policy):
    """The runner only checks each case. Its stages cannot take turns call by call."""

    def skip(self, case: int) -> Failure | None:
        """A stand-in that is not needed, unless others' outputs are checked against its own."""
        if not playback_of(self._plan, case).stands_in or not is_replaced(self._journal, case):
            return None
        checked = (n for n, other in enumerate(self._plan.cases) if other.reference == case)
        return None if set(checked) - {case} else _NOT_NEEDED

    def processes_wanted(self, group: int) -> int:
        """The video's own pass does the timing."""
        return 0

    def _explained(self, row: Result, case: int) -> Result:
        batched = counterpart(self._plan, case)
        if batched is None or not playback_of(self._plan, case).stands_in or row.status != "ok":
            return row
        message = "The model fails on a batch, so frames go through it one at a time."
        notice = Notice(Code.NO_BATCHES, f"{message} {batch_fault(self._journal, batched)}")
        return replace(row, warnings=(*row.warnings, notice))

    def group_rows(self, group: int) -> dict[int, Result]:
        """Each with the cameras that its series was shown to keep up with."""
        rows = {
            case: self._explained(_row(row, self._journal, case), case)
            for case, row in super().group_rows(group).items()
            if not is_replaced(self._journal, case)
        }
        videos = {case: row.video for case, row in rows.items() if row.video}
        for case, video in videos.items():
            series = (videos[other] for other in series_of(self._plan, case) if other in videos)
            cameras = cameras_shown([(each.streams, each.keeps_up) for each in series])
            if rows[case].status == "ok":
                rows[case] = replace(rows[case], video=replace(video, cameras=cameras))
        return rows

    def shortfall(self, rows: Sequence[Result]) -> list[Notice]:
        """Of the frame rates' intervals."""
        widths = [row.fps_high / row.fps - 1 for row in rows if row.fps and row.fps_high]
        if max(widths, default=0) <= _WIDE:
            return []
        message = f"FPS is known only to ±{max(widths):.0%} at worst."
        return [Notice(Code.IMPRECISE, f"{message} A longer --time or a quieter machine helps.")]


def video_policy(evidence: Evidence) -> Policy | None:
    """None for any other run."""
    return VideoPolicy(evidence) if plays_video(evidence.journal.plan) else None
