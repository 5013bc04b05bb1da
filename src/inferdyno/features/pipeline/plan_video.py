"""From scenarios and clips to a plan, with a case for each number of streams."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from inferdyno.datasets import clips, frames
from inferdyno.features.detection.images import announcer
from inferdyno.features.pipeline.inputs import Fitting
from inferdyno.features.pipeline.plan import Job, Scenarios, needs_samples, prepare_images, unique
from inferdyno.features.pipeline.video_flags import VideoJob
from inferdyno.measuring.planner import Choice, Planner
from inferdyno.render.cases import grouped
from inferdyno.spec.errors import UsageError
from inferdyno.spec.pipeline import ScenarioSpec
from inferdyno.spec.plan import Case, Goal, Plan, Progress
from inferdyno.spec.video import Clip, Playback

_NO_TURNS = Goal(min_processes=0, give_up_s=0)
_DEADLINE_MS = 250.0
_RATES = (0.1, 1000)
_LARGEST_BATCH = 16
_FLOPS_A_THREAD = 10e9
"""A call with more is shared among threads, so that it does not by itself miss the deadline."""
_SHORTEST_PROCESS_S = 1.5
_MOST_CASES = 500


def _playback(video: VideoJob, clip: Clip, decoder: str) -> Playback:
    rate = video.frame_rate or clip.frame_rate
    if not _RATES[0] <= rate <= _RATES[1]:
        raise UsageError(
            f"{Path(clip.path).name} would play at {rate:g} frames a second. "
            f"Give a --frame-rate from {_RATES[0]} to {_RATES[1]}."
        )
    deadline_ms = video.deadline_ms or max(_DEADLINE_MS, 2000 / rate)
    playback = Playback(clip, "", 1, decoder, rate, deadline_ms, video.most_frames)
    return replace(playback, save_detections=video.save_detections, save_video=video.save_video)


def _sample_images(planner: Planner, found: Sequence[Clip]) -> frames.Frames:
    """A few frames, on which the engine's outputs are checked and int8 is calibrated."""
    places, each = (4, 4) if needs_samples(planner.settings) else (1, 1)
    images = (image for clip in found for image in clips.sample_frames(clip, places, each))
    return frames.from_pixels(images, planner.writer.scratch / "images", announcer(planner))


def _in_flight(choice: Choice, flops: int | None) -> int:
    """On a CPU, calls side by side use the cores better than one call's threads do."""
    if choice.device != "cpu":
        return 1
    return max(1, choice.threads // max(1, math.ceil((flops or 0) / _FLOPS_A_THREAD)))


def _batch(streams: int, choice: Choice) -> int:
    """A frame of each stream, shared among the calls in flight: it fills in one interval."""
    return max(1, min(streams // choice.concurrency, _LARGEST_BATCH))


def _add_series(
    scenarios: Scenarios, asked: ScenarioSpec, playback: Playback, video: VideoJob
) -> list[int]:
    fitting, flops = scenarios.fit(asked), scenarios.flops(asked)
    choices = [
        replace(choice, concurrency=video.in_flight or _in_flight(choice, flops))
        for choice in scenarios.choices(asked)
    ]
    batches = asked.batch_size is None and isinstance(fitting, Fitting) and fitting.has_free_batch
    whose = asked.model_path if scenarios.is_optional(asked) else playback.series
    cases: list[int] = []
    for streams in video.streams:
        own, demand = replace(playback, streams=streams), [whose, playback.clip.path, streams]
        named = replace(asked, name=f"{playback.series}_x{streams}")
        sized = grouped(choices, lambda c, n=streams: _batch(n, c) if batches else 1)  # type: ignore[misc]
        for batch, alike in sized.items():
            if batch > 1:
                batched = replace(named, batch_size=batch)
                cases += scenarios.add(batched, alike, [*demand, own.decoder], own)
            single = replace(own, stands_in=batch > 1)
            cases += scenarios.add(named, alike, [*demand, own.decoder], single)
    return cases


def _series_name(scenario: str, playback: Playback, video: VideoJob) -> str:
    decoder = playback.decoder.replace(":", "") if len(video.decoders) > 1 else ""
    return "_".join(filter(None, (scenario, Path(playback.clip.path).stem, decoder)))


def _paced_within(playback: Playback, seconds: float) -> Playback:
    """With so long for all of a case's processes."""
    usual_s = playback.flat_out_s + playback.paced_s + 2 * playback.warm_s
    processes = max(1, min(playback.processes, int(seconds / _SHORTEST_PROCESS_S)))
    scale = seconds / processes / usual_s
    warm_s = playback.warm_s * min(scale, 2)
    return replace(
        playback,
        processes=processes,
        warm_s=warm_s,
        flat_out_s=playback.flat_out_s * scale,
        paced_s=seconds / processes - playback.flat_out_s * scale - 2 * warm_s,
    )


def _within(plan: Plan, time_s: float) -> Plan:
    """The cases that are to be timed share that time equally."""
    playbacks = [w.pipeline.playback if w.pipeline else None for w in plan.workloads]
    cases = (plan.cases[index] for group in plan.groups for index in group)
    timed = [playbacks[case.workload] for case in cases if not case.refusal]
    each_s = time_s / max(1, sum(not own.stands_in for own in timed if own))
    workloads = tuple(
        replace(w, pipeline=replace(w.pipeline, playback=_paced_within(own, each_s)))
        for w, own in zip(plan.workloads, playbacks, strict=True)
        if w.pipeline and own
    )
    return replace(plan, workloads=workloads)


def _scored_once(plan: Plan) -> tuple[Case, ...]:
    """Neither the clip nor the number of streams changes a model's mAP."""
    first: dict[str, int] = {}
    cases = list(plan.cases)
    results = [index for group in plan.groups for index in group]
    for index in dict.fromkeys([*results, *(plan.cases[index].reference for index in results)]):
        if index is None or not (workload := plan.workload_of(index)).annotated:
            continue
        assert workload.pipeline is not None
        assert workload.pipeline.playback is not None
        case, shapes = cases[index], workload.source.inputs
        key = repr((workload.sha256, shapes, workload.pipeline.head, case.environment, case.target))
        if key in first:
            cases[index] = replace(case, scored_as=first[key])
        elif not workload.pipeline.playback.stands_in:
            first[key] = index
    return tuple(cases)


def plan_video(planner: Planner, job: Job, video: VideoJob) -> Plan:
    """A scenario's cases on one clip form a group, which a shard keeps together."""
    rows = math.prod(map(len, (job.scenarios, video.files, video.decoders, video.streams)))
    if rows > _MOST_CASES:
        raise UsageError(
            f"These flags make {rows:,} scenarios, and the most is {_MOST_CASES}. "
            "Give fewer clips, models or --streams."
        )
    planner.settings.progress(Progress("Reading the video"))
    found = list(map(clips.open_clip, video.files))
    playbacks = [_playback(video, *pair) for pair in itertools.product(found, video.decoders)]
    scenarios = Scenarios(
        planner,
        job,
        lambda: (
            prepare_images(planner, job)
            if job.annotations
            else ({None: (_sample_images(planner, found), None)}, [])
        ),
    )
    taken: set[str] = set()
    for playback, asked in itertools.product(playbacks, job.scenarios):
        name = unique(_series_name(scenarios.name(asked), playback, video), taken)
        planner.add_group(_add_series(scenarios, asked, replace(playback, series=name), video))
    plan = scenarios.finish(
        replace(planner.settings.method(warmup_calls=0), time_s=None), _NO_TURNS
    )
    plan = replace(plan, cases=_scored_once(plan))
    return _within(plan, job.time_s) if job.time_s else plan
