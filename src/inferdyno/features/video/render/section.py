"""The page's section on video."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from inferdyno.features.video.render.wording import (
    Row,
    Series,
    all_series,
    camera_text,
    clip_name,
    decoder_text,
    rate_text,
    verdict_text,
)
from inferdyno.render.blocks import (
    Charts,
    Choice,
    Column,
    Section,
    Table,
    if_measured,
    if_varied,
    number_column,
    text_column,
)
from inferdyno.render.cases import as_run, precision_as_run
from inferdyno.render.charts.bars import bar, labelled_bars, whisker_note, whiskers
from inferdyno.render.charts.style import Chart, Spec, engine_colour, zero_axis
from inferdyno.render.rankings import run_name
from inferdyno.render.tables import date_columns
from inferdyno.render.wording import duration, figure, target_label
from inferdyno.spec.results import Run
from inferdyno.spec.video import VIDEO_STAGES
from inferdyno.spec.words import count

_WHOLE, _PERCENT = "{:,}".format, "{:.0%}".format


def _who(rows: Sequence[Row]) -> list[Column]:
    results = [row.result for row in rows]
    return [
        text_column("Scenario", (row.video.series for row in rows), "name", menu=True),
        text_column("Engine", (r.engine for r in results), "engine", menu=True),
        *if_varied(
            text_column("Machine", (r.system for r in results), menu=True),
            text_column("Device", (as_run(r.requested.device, r.actual.device) for r in results)),
            text_column("Precision", map(precision_as_run, results)),
            text_column(
                "Threads", (as_run(r.requested.threads, r.actual.threads) for r in results)
            ),
            text_column("Environment", (r.env for r in results)),
        ),
        *date_columns(results),
        number_column("Streams", (row.video.streams for row in rows), _WHOLE),
    ]


def _timed(
    rows: Sequence[Row], title: str, value: Callable[[Any, Any], object], show: Callable[[Any], str]
) -> Column:
    """`value` is given a timed row's result and its video's figures."""
    return number_column(
        title, (value(*r) if r.result.status == "ok" else None for r in rows), show
    )


def _cameras_table(rows: Sequence[Row]) -> Table:
    statuses = [row.result.status for row in rows]
    verdicts = (verdict_text(video) if own.status == "ok" else None for own, video in rows)
    columns = [
        *_who(rows),
        *([text_column("Status", statuses, "status")] if set(statuses) != {"ok"} else []),
        text_column("Keeps up", verdicts),
        _timed(rows, "FPS", lambda r, _: r.fps, figure),
        _timed(
            rows,
            "95% interval",
            lambda r, _: r.fps_low and (r.fps_low, r.fps_high),
            lambda ends: "–".join(map(figure, ends)),
        ),
        _timed(rows, "Latency", lambda r, _: r.latency_ms.typical, duration),
        _timed(rows, "p95", lambda r, _: r.latency_ms.p95, duration),
        _timed(rows, "Late frames", lambda _, v: v.paced.late, _WHOLE),
        _timed(rows, "Dropped frames", lambda _, v: v.paced.dropped, _WHOLE),
        _timed(rows, "Paced frames", lambda _, v: v.paced.offered, _WHOLE),
        *if_measured(
            _timed(rows, "mAP", lambda r, _: r.accuracy and r.accuracy.map, "{:.3f}".format)
        ),
        text_column("Camera", (camera_text(row.video) for row in rows), menu=True),
        text_column("Decoder", (decoder_text(row.video) for row in rows)),
        text_column("Warnings", (", ".join(n.code for n in r.result.warnings) for r in rows)),
    ]
    note = (
        "FPS is over all the streams, flat out. Latency is from a frame's packet to its boxes, "
        "with each stream at the camera's rate."
    )
    return Table("Cameras", columns, note)


def _stages_table(rows: Sequence[Row]) -> Table:
    def busy(stage: str) -> Column:
        title = f"{stage.capitalize()} busy"
        return _timed(rows, title, lambda _, v: v.stages[stage].busy_share, _PERCENT)

    def cpu(stage: str) -> Column:
        title = f"{stage.capitalize()} CPU"
        return _timed(rows, title, lambda _, v: v.stages[stage].cpu_ms, duration)

    columns = [
        *_who(rows),
        text_column("Limit", (row.video.limit for row in rows)),
        *map(busy, VIDEO_STAGES),
        _timed(rows, "CPUs used", lambda _, v: v.cpu_share, _PERCENT),
        *if_measured(*map(cpu, VIDEO_STAGES)),
        _timed(rows, "Batch", lambda r, _: r.pipeline.scenario.batch_size, _WHOLE),
        _timed(rows, "Calls in flight", lambda r, _: r.concurrency, _WHOLE),
        _timed(rows, "Peak MiB", lambda r, _: r.memory_mib.peak, figure),
    ]
    note = "With the streams flat out. CPU time is for one frame."
    return Table("Stages", columns, note, main=f"{VIDEO_STAGES[0].capitalize()} busy")


def _clips_table(rows: Sequence[Row]) -> Table:
    def found(result: Any, video: Any) -> float | None:
        return result.detections / video.frames if result.detections is not None else None

    columns = [
        *_who(rows)[:-1],
        text_column("Clip", (clip_name(row.video.clip) for row in rows), "name"),
        text_column("Pixels", (row.video.clip.pixel_format for row in rows)),
        _timed(rows, "Frames", lambda _, v: v.frames, _WHOLE),
        _timed(rows, "Lost frames", lambda _, v: v.lost_frames, _WHOLE),
        _timed(rows, "Detections a frame", lambda r, v: v.frames and found(r, v), figure),
    ]
    return Table("Clips", columns, "From an untimed pass over every frame.")


def _bar(label: str, row: Row) -> Spec:
    result, video = row
    needed = f"{rate_text(video.streams * video.frame_rate)} needed"
    return {
        "label": f"{label}, {count(video.streams, 'stream')}",
        "colour": engine_colour(result.engine),
        "about": target_label(result),
        "fps": result.fps,
        "low": result.fps_low,
        "high": result.fps_high,
        "end": min(result.fps_high or 0, 2 * (result.fps or 0)) or result.fps,
        "text": f"{figure(result.fps)}; {needed}",
        "tip": f"{label}\n{figure(result.fps)} FPS, {needed}\nKeeps up: {verdict_text(video)}",
    }


def _speed_chart(found: Sequence[Series], where: str) -> Chart:
    several = len({series.rows[0].result.system for series in found}) > 1
    rows = [
        _bar(f"{row.result.system}: {series.label}" if several else series.label, row)
        for series in found
        for row in series.timed
    ]
    x = zero_axis("fps", "Frames per second", 1.45 * max(row["end"] for row in rows), "plain")
    note = f"Over all the streams, flat out. Longer is better. {whisker_note(rows)}"
    return Chart(f"Video FPS{where}", note, labelled_bars(rows, "end", bar(x), *whiskers()))


def _charts(runs: Sequence[Run]) -> list[tuple[str, Chart]]:
    timed = [(run, found) for run in runs if (found := [s for s in all_series(run) if s.timed])]
    return [
        (run_name(run), _speed_chart(found, f" ({run_name(run)})" if len(timed) > 1 else ""))
        for run, found in timed
    ]


def section(runs: Sequence[Run]) -> Section:
    """Empty where no run has any."""
    found = [series for run in runs for series in all_series(run)]
    blocks = (
        _cameras_table([row for series in found for row in series.rows]),
        Choice("Run", [(name, Charts([chart])) for name, chart in _charts(runs)]),
        _stages_table([row for series in found for row in series.timed]),
        _clips_table([row for series in found for row in series.timed[:1]]),
    )
    return Section("Video", blocks)


def figures(runs: Sequence[Run]) -> Iterator[tuple[str, list[Chart]]]:
    """The chart that `report` also writes as a file."""
    yield "video_fps", [chart for _, chart in _charts(runs)]
