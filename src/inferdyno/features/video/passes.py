"""A video's passes: its streams timed in fresh processes, then every frame once, untimed."""

from __future__ import annotations

import random
import time
from array import array
from collections.abc import Callable
from pathlib import Path

import numpy as np

from inferdyno.features.video.series import cases_to_play, playback_of, plays_video, screening_of
from inferdyno.host.cpus import allowed_cpus, usable_cores
from inferdyno.host.extras import require
from inferdyno.host.usage import available_bytes, clock_and_busy_s
from inferdyno.host.workers import WorkerError
from inferdyno.runner.estimate import call_and_load_s
from inferdyno.runner.hooks import PassContext
from inferdyno.spec.errors import UsageError
from inferdyno.spec.events import Failed, is_quiet
from inferdyno.spec.messages import PlayStreams, ScreenFrames
from inferdyno.spec.plan import Failure, Progress
from inferdyno.spec.video import (
    BOX_COLUMNS,
    FEWEST_PACED_FRAMES,
    FRAME_COLUMNS,
    Playback,
    Played,
    Screened,
)
from inferdyno.store.journal import Journal

_FAR_BEHIND = 0.1
"""A case that dropped this share of its frames on a quiet machine is not paced again."""
_FRAMES_HELD = 24
"""By a stream's decoder and queues, at about 1.5 bytes a pixel."""
_MEMORY_SHARE = 0.8
_DECODING_S_A_PIXEL = 2.5e-9
_SCREENING_S = 1.0


def _cpus_and_cores(work: PassContext) -> tuple[list[int], int]:
    site, pin = work.pool.site, work.writer.journal.plan.method.pin
    cpus = list(pin) or site.call(allowed_cpus)
    return cpus, site.call(usable_cores, cpus)


def _check_clip(playback: Playback) -> None:
    """A failed case could not be resumed once the clip was back."""
    require("av", "video", "--video")
    from inferdyno.datasets.clips import fingerprint

    path = Path(playback.clip.path)
    if not path.is_file() or fingerprint(path) != playback.clip.fingerprint:
        raise UsageError(
            f"{path}, which the run needs, is gone or has changed. Put it back and add --resume, "
            "or start a new run."
        )


def _check_memory(work: PassContext, playback: Playback) -> None:
    needed = playback.streams * _FRAMES_HELD * 1.5 * playback.clip.width * playback.clip.height
    if needed > _MEMORY_SHARE * (free := work.pool.site.call(available_bytes)):
        reason = (
            f"{playback.streams} streams need about {needed / 2**20:,.0f} MiB for their frames, "
            f"and {free / 2**20:,.0f} MiB is free. Use fewer --streams."
        )
        raise WorkerError(Failure("skipped", reason))


def _process_s(journal: Journal, case: int) -> float:
    playback = playback_of(journal.plan, case)
    call_s, load_s = call_and_load_s(journal, case)
    flat_out_s = playback.warm_s + max(playback.flat_out_s, 8 * call_s)
    paced_s = playback.warm_s + playback.paced_s
    return load_s + flat_out_s + max(paced_s, (1 + FEWEST_PACED_FRAMES) / playback.frame_rate)


def _screening_s(journal: Journal, case: int) -> float:
    playback, (call_s, load_s) = playback_of(journal.plan, case), call_and_load_s(journal, case)
    clip, batch = playback.clip, journal.plan.workload_of(case).source.inputs[0].shape or (1,)
    frame_s = call_s / batch[0] + clip.width * clip.height * _DECODING_S_A_PIXEL
    return load_s + frame_s * min(clip.packets, playback.most_frames or clip.packets)


def playing_s(journal: Journal) -> float:
    """About how long these passes take, for a plan of which nothing has run."""
    plan, total_s = journal.plan, 0.0
    for group in range(len(plan.groups)) if plays_video(plan) else ():
        cases = [case for case in journal.remaining(group) if not playback_of(plan, case).stands_in]
        total_s += sum(playback_of(plan, c).processes * _process_s(journal, c) for c in cases)
        targets = {repr((plan.cases[c].environment, plan.cases[c].target)): c for c in cases}
        total_s += sum(_screening_s(journal, case) for case in targets.values())
    return total_s


def _played(journal: Journal, case: int) -> list[Played]:
    return [event for event in journal.events(Played) if event.case == case]


def _fell_far_behind(event: Played) -> bool:
    paced, quiet = event.paced, is_quiet(event.others_share)
    return quiet and paced is not None and paced.dropped > _FAR_BEHIND * paced.offered


def _play(work: PassContext, case: int) -> Played:
    journal = work.writer.journal
    playback, earlier = playback_of(journal.plan, case), _played(journal, case)
    _check_memory(work, playback)
    name = f"case-{case}-paced-{len(earlier)}.npy"
    latencies = None if any(map(_fell_far_behind, earlier)) else name
    cpus, cores = _cpus_and_cores(work)
    with work.alone(case) as handle:
        path = latencies and str(work.writer.arrays / latencies)
        began, busy_s = work.pool.site.call(clock_and_busy_s, cpus)
        request = PlayStreams(playback, cores, len(earlier), path)
        trial = handle.ask(request, work_s=_process_s(journal, case))
        ended, busier_s = work.pool.site.call(clock_and_busy_s, cpus)
    seconds, others_s = ended - began, busier_s - busy_s - trial.cpu_s
    # Others may have the CPUs that a quota keeps from us anyway.
    share = round(max(0, others_s / seconds - (len(cpus) - cores)) / cores, 3)
    ran = (trial.decoder, trial.decoder_threads, trial.flat_out, trial.paced)
    return Played(case, *ran, latencies, trial.peak_mib, share)


def _screen(work: PassContext, case: int) -> Screened:
    plan = work.writer.journal.plan
    playback, frames, boxes = playback_of(plan, case), array("d"), array("f")
    clip, began = playback.clip, time.monotonic()
    length = min(clip.packets, playback.most_frames or clip.packets)
    request = ScreenFrames(playback, _SCREENING_S)
    with work.alone(case) as handle:
        while (reply := handle.ask(request, stay_awake=True)).frames:
            frames.extend(value for row in reply.frames for value in row)
            boxes.extend(value for row in reply.boxes for value in row)
            done = len(frames) // len(FRAME_COLUMNS)
            left_s = (time.monotonic() - began) * max(0, length - done) / done
            message = f"Detecting with {playback.series}: frame {done:,} of {length:,}"
            work.report(Progress(message, left_s))
    name = f"case-{case}-screened.npz"
    seen = np.reshape(frames, (-1, len(FRAME_COLUMNS)))
    found = np.reshape(boxes, (-1, len(BOX_COLUMNS)))
    np.savez_compressed(work.writer.arrays / name, frames=seen, boxes=found)
    lost = max(0, reply.packets - len(seen)) + (clip.missing if length == clip.packets else 0)
    facts = (len(found), reply.head, reply.classes, reply.peak_mib)
    return Screened(case, len(seen), lost, *facts, name)


def _record(
    work: PassContext, case: int, step: Callable[[PassContext, int], Played | Screened]
) -> None:
    _check_clip(playback_of(work.writer.journal.plan, case))
    try:
        work.writer.append(step(work, case))
    except WorkerError as error:
        work.writer.append(Failed(case, error.failure))


def _time_streams(work: PassContext) -> None:
    """The cases take turns, a process each, so that a slow spell of the machine falls on all."""
    journal = work.writer.journal
    order = random.Random(journal.plan.seed)

    def to_come(case: int) -> int:
        return playback_of(journal.plan, case).processes - len(_played(journal, case))

    while cases := list(filter(to_come, cases_to_play(journal))):
        behind = [case for case in cases if to_come(case) == max(map(to_come, cases))]
        case = order.choice(behind)
        pipeline, process = journal.plan.workload_of(case).pipeline, len(_played(journal, case))
        assert pipeline is not None
        left_s = sum(to_come(each) * _process_s(journal, each) for each in cases)
        work.report(Progress(f"Timing {pipeline.scenario.name}, process {process + 1}", left_s))
        _record(work, case, _play)


def play_clips(work: PassContext) -> None:
    """Does nothing unless the plan asks for it."""
    journal = work.writer.journal
    if not plays_video(journal.plan):
        return
    _time_streams(work)
    for case in cases_to_play(journal):
        if screening_of(journal, case) is None:
            _record(work, case, _screen)
    for event in journal.events(Screened):
        playback = playback_of(journal.plan, event.case)
        if playback.save_detections or playback.save_video:
            _check_clip(playback)
            from inferdyno.features.video.outputs import write_outputs  # It imports PyAV.

            write_outputs(journal, event, work.report)
