"""Video pipelines as a terminal shows them: two tables for each scenario and target."""

from __future__ import annotations

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table

from inferdyno.features.video.render.wording import (
    Series,
    all_series,
    camera_text,
    clip_name,
    decoder_text,
    verdict_text,
)
from inferdyno.render.cases import grouped
from inferdyno.render.terminal import plain, table
from inferdyno.render.wording import figure, target_label
from inferdyno.spec.results import Run
from inferdyno.spec.video import StageUse
from inferdyno.spec.words import count


def _heading(series: Series) -> Iterator[RenderableType]:
    result, video = (series.timed or series.rows)[0]
    yield plain(f"{video.series} on {target_label(result)}", "bold")
    decoder = f", decoder {decoder_text(video)}" if video.decoder else ""
    yield plain(f"{clip_name(video.clip)}: {camera_text(video)}{decoder}")
    if video.frames and result.detections is not None:
        found = f"{figure(result.detections / video.frames)} detections a frame"
        yield plain(f"{count(video.frames, 'frame')}, with {found}")


def _cameras_table(series: Series) -> Table:
    speeds = ("FPS\nflat out", "95%\ninterval", "latency\nms", "p95\nms")
    frames = ("late\nframes", "dropped\nframes", "of\nframes", "keeps\nup")
    grid = table("streams", *speeds, *frames, text_columns=0)
    for result, video in series.timed:
        assert video.paced is not None
        cells = (
            str(video.streams),
            figure(result.fps),
            f"{figure(result.fps_low)}-{figure(result.fps_high)}" if result.fps_low else "-",
            figure(result.latency_ms.typical),
            figure(result.latency_ms.p95),
            *(f"{n:,}" for n in (video.paced.late, video.paced.dropped, video.paced.offered)),
        )
        verdict = plain(verdict_text(video), "green" if video.keeps_up else "yellow")
        grid.add_row(*map(plain, cells), verdict)
    return grid


def _busy(stage: StageUse) -> str:
    return f"{stage.busy_share:.0%}"


def _stages_table(series: Series) -> Table:
    stages = ("decode\nbusy", "prepare\nbusy", "model\nbusy", "post\nbusy")
    grid = table("streams", "batch", *stages, "limit", "CPUs\nused", "peak\nMiB", text_columns=0)
    for result, video in series.timed:
        batch = result.pipeline and result.pipeline.scenario.batch_size
        cells = (
            str(video.streams),
            str(batch or 1),
            *map(_busy, (video.stages or {}).values()),
            video.limit or "-",
            f"{video.cpu_share:.0%}",
            figure(result.memory_mib.peak),
        )
        grid.add_row(*map(plain, cells))
    return grid


def show_machines(run: Run) -> Iterator[RenderableType]:
    """For a fleet: each scenario's machines and targets, with the most cameras first."""
    timed = (series for series in all_series(run) if series.timed)
    for name, rivals in grouped(timed, lambda series: series.rows[0].video.series).items():
        grid = table("machine", "target", "cameras\nshown", "best FPS\nflat out", text_columns=2)
        for series in sorted(rivals, key=lambda own: (own.cameras, own.best_fps), reverse=True):
            result, video = series.timed[0]
            cameras = "-" if video.cameras is None else str(video.cameras)
            cells = (result.system, target_label(result), cameras, figure(series.best_fps))
            grid.add_row(*map(plain, cells))
        yield from (plain(name, "bold"), grid, "")


def show_video(run: Run) -> Iterator[RenderableType]:
    """Nothing for any other run."""
    for series in all_series(run):
        yield from _heading(series)
        for result, video in series.rows:
            if result.status != "ok":
                yield plain(f"{count(video.streams, 'stream')}: {result.status}", "yellow")
        yield ""
        if series.timed:
            yield from (_cameras_table(series), "", _stages_table(series), "")
