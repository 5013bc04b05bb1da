"""The files of the tool that `pipeline` replaces. Our own keys and columns come after its."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from inferdyno.features.pipeline.render.wording import frame_rate, is_timed
from inferdyno.render.cases import precision_text
from inferdyno.render.writing import write_csv, write_whole
from inferdyno.spec.pipeline import STAGES, Streamed, Sustained
from inferdyno.spec.results import Result, Run
from inferdyno.spec.video import VideoFigures
from inferdyno.store.journal import Journal

_FORMAT = 1
_SUMMARY = (
    "Scenario", "Model", "Resolution", "Format", "FPS", "Total_Duration_ms", "Avg_Memory_MB",
    "Detections", "Error_Rate", "Status", "Engine", "Device", "Precision", "Threads", "Batch_Size",
    "Concurrency", "FPS_Low", "FPS_High", "mAP", "mAP50", "mAP_Low", "mAP_High", "mAP_Change",
)  # fmt: skip
_SCORES = ("map", "map50", "map_low", "map_high")
_DISK = ("read_bytes", "write_bytes", "read_ops", "write_ops")


def _scaled(value: float | None, factor: float) -> int | None:
    return None if value is None else round(value * factor)


def _fixed(value: float | None, decimals: int = 2) -> float | str | None:
    return None if value is None else f"{value:.{decimals}f}"


def _alone(row: Result) -> Sustained | None:
    return row.pipeline.sustained if row.pipeline and is_timed(row) else None


def _video(row: Result) -> dict[str, Any]:
    """By the summary's headers. Empty for images."""
    if (video := row.video) is None:
        return {}
    if not is_timed(row):  # A timeout may have left it some figures.
        video = VideoFigures(video.clip, video.series, video.streams, video.frame_rate, 0)
    paced = video.paced
    return {
        "Video": video.clip.path,
        "Codec": video.clip.codec,
        "Decoder": video.decoder,
        "Streams": video.streams,
        "Frame_Rate": round(video.frame_rate, 3),
        "Latency_ms": paced and row.latency_ms.typical and round(row.latency_ms.typical, 2),
        "Paced_Frames": paced and paced.offered,
        "Late_Frames": paced and paced.late,
        "Dropped_Frames": paced and paced.dropped,
        "Keeps_Up": video.keeps_up,
        "Cameras": video.cameras,
        "Limit": video.limit,
    }


def _scores(row: Result) -> dict[str, float | None]:
    scores = {name: getattr(row.accuracy, name, None) for name in _SCORES}
    return {**scores, "map_change": row.accuracy.change if row.accuracy else None}


def _scenario(row: Result) -> dict[str, Any]:
    assert row.pipeline is not None
    scenario = row.pipeline.scenario
    size = scenario.resolution
    return {
        "name": scenario.name,
        "model_type": scenario.model_type or row.model,
        "model_path": scenario.model_path,
        "engine_type": row.engine,
        "resolution": size
        and {"width": size[0], "height": size[1], "name": f"{size[0]}x{size[1]}"},
        "image_format": scenario.image_format,
        "batch_size": scenario.batch_size,
        "iterations": scenario.iterations,
        "warmup_runs": scenario.warmup_runs,
    }


def _document(row: Result, cpus: int | None) -> dict[str, Any]:
    alone = _alone(row)
    stages = {stage: _scaled(alone.stages_s[stage], 1e9) if alone else None for stage in STAGES}
    fps, low, high = frame_rate(row)
    usage = alone.usage if alone else None
    return {
        "scenario": _scenario(row),
        "timestamp": row.timestamp,
        "total_duration": _scaled(alone.duration_s if alone else None, 1e9),
        "image_resize_duration": stages["resize"],
        "inference_duration": stages["inference"],
        "post_process_duration": stages["postprocess"],
        "frames_per_second": fps,
        "memory_stats": {
            "alloc_bytes": _scaled(alone.memory_end_mib if alone else None, 2**20),
            "total_alloc_bytes": None,
            "sys_bytes": _scaled(alone.memory_peak_mib if alone else None, 2**20),
            "num_gc": alone and alone.collections,
            "heap_alloc_bytes": None,
            "heap_sys_bytes": None,
        },
        "cpu_stats": {
            "user_time": _scaled(usage.user_s if usage else None, 1e9),
            "system_time": _scaled(usage.system_s if usage else None, 1e9),
            "num_cpu": cpus,
        },
        "disk_io_stats": {name: getattr(usage, name, None) for name in _DISK},
        "detection_count": row.detections if is_timed(row) else None,
        "error_rate": row.error_rate,
        "format": _FORMAT,
        "status": row.status,
        "reason": row.reason,
        "frames": row.video.frames if row.video else alone and alone.frames,
        "frames_per_second_low": low,
        "frames_per_second_high": high,
        "concurrency": row.concurrency,
        "stage_durations": stages,
        **_scores(row),
        "video": {name.lower(): value for name, value in _video(row).items()} or None,
    }


def _summary_row(row: Result) -> list[object]:
    scenario, alone, (fps, low, high) = _scenario(row), _alone(row), frame_rate(row)
    return [
        scenario["name"],
        scenario["model_type"],
        scenario["resolution"] and scenario["resolution"]["name"],
        scenario["image_format"],
        _fixed(fps),
        _fixed(alone.duration_s * 1000 if alone else None),
        _fixed(alone.memory_mean_mib if alone else None),
        row.detections if is_timed(row) else None,
        _fixed(row.error_rate, 4),
        row.status,
        row.engine,
        row.actual.device or row.requested.device,
        precision_text(row),
        row.actual.threads or row.requested.threads,
        scenario["batch_size"],
        row.concurrency,
        _fixed(low),
        _fixed(high),
        *(_fixed(score, 4) for score in _scores(row).values()),
        *_video(row).values(),
    ]


def _log_rows(run: Run, journal: Journal) -> Iterator[list[object]]:
    cases = [case for group in journal.plan.groups for case in group]
    for event in journal.events(Streamed):
        number = cases.index(event.case)
        row, made = run.results[number], dict[int, int]()
        for stream, *stages, found in journal.array(event.log).tolist() if event.log else ():
            made[stream] = made.get(stream, 0) + 1
            detections = None if row.detections is None else found
            yield [row.scenario, number, stream, made[stream], *stages, sum(stages), detections]


def _stamp(folder: Path) -> str:
    """Now, or the next second that no earlier run's files have."""
    moments = (datetime.now() + timedelta(seconds=late) for late in itertools.count())
    stamps = (f"{moment:%Y-%m-%d_%H-%M-%S}" for moment in moments)
    return next(s for s in stamps if not (folder / f"benchmark_results_{s}.json").exists())


def write_exports(run: Run, journal: Journal, folder: Path) -> None:
    """The results, the summary and any detailed log."""
    rows, stamp = run.results, _stamp(folder)
    cpus = run.machine.logical_cpus if run.machine else None
    documents = json.dumps([_document(row, cpus) for row in rows], indent=2)
    write_whole(folder / f"benchmark_results_{stamp}.json", documents + "\n")
    columns = [*_SUMMARY, *(_video(rows[0]) if rows else ())]
    write_csv(folder / f"benchmark_summary_{stamp}.csv", columns, map(_summary_row, rows))
    if any(event.log for event in journal.events(Streamed)):
        times = [f"{stage}_ns" for stage in (*STAGES, "total")]
        header = ["scenario", "result", "stream", "iteration", *times, "detections"]
        write_csv(folder / f"benchmark_log_{stamp}.csv", header, _log_rows(run, journal))
