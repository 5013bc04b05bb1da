"""Pipelines as a terminal shows them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from inferdyno.features.detection.render import show_maps
from inferdyno.features.pipeline.render.wording import (
    Named,
    detections_a_frame,
    fps_range,
    frame_rate,
    frame_stages_ms,
    is_timed,
    labelled,
)
from inferdyno.features.video.render.wording import all_series
from inferdyno.render.cases import precision_text
from inferdyno.render.terminal import notes_on, plain, run_warnings, table
from inferdyno.render.wording import figure
from inferdyno.spec.plan import Reading
from inferdyno.spec.results import Result, Run
from inferdyno.spec.words import count

_BAR = 40


def _ms(value: float) -> str:
    return f"{value:.2f}" if value < 9.995 else figure(value)


def _speed_table(named: Named) -> Table:
    status = ["status"] if not all(is_timed(row) for _, row in named) else []
    errors = ["broken\nimages"] if any(row.error_rate for _, row in named) else []
    headers = ("FPS", "95%\ninterval", "detections\na frame", *errors)
    grid = table("scenario", *status, "head", *headers, text_columns=2 + len(status))
    for label, row in named:
        head = plain((row.pipeline and row.pipeline.head) or "-")
        if not is_timed(row):
            style = "red" if row.status in ("failed", "mismatch") else "yellow"
            grid.add_row(plain(label), plain(row.status, style), head)
            continue
        cells = (
            figure(frame_rate(row)[0]),
            fps_range(row) or "-",
            figure(detections_a_frame(row)),
            *(f"{row.error_rate:.1%}" for _ in errors),
        )
        grid.add_row(plain(label), *(plain("ok") for _ in status), head, *map(plain, cells))
    return grid


def _stage_table(named: Named) -> Table:
    headers = ("read", "decode", "resize", "norm", "copy", "model", "post", "total")
    grid = table("ms a frame", *headers)
    for label, row in named:
        stages = frame_stages_ms(row).values()
        grid.add_row(*map(plain, (label, *map(_ms, (*stages, sum(stages))))))
    return grid


def _alone_table(named: Named) -> Table:
    headers = ("streams", "frames", "CPU\ns", "mean\nMiB", "growth\nMiB")
    grid = table("run alone", *headers)
    for label, row in named:
        if alone := row.pipeline and row.pipeline.sustained:
            growth = alone.memory_growth_mib
            cells = (
                label,
                str(row.concurrency),
                f"{alone.frames:,}",
                figure(alone.usage.user_s + alone.usage.system_s),
                figure(alone.memory_mean_mib),
                "-" if growth is None else f"{growth:+.1f}",
            )
            grid.add_row(*map(plain, cells))
    return grid


def _shared_target(named: Named) -> str:
    """Only what holds for every row. Each row's label has the rest."""

    def parts(row: Result) -> tuple[str, ...]:
        threads = row.actual.threads or row.requested.threads
        device = row.actual.device or row.requested.device
        return row.engine, device, precision_text(row), count(threads, "thread") if threads else ""

    columns = zip(*(parts(row) for _, row in named), strict=True)
    return ", ".join(values[0] for values in columns if values[0] and len(set(values)) == 1)


def show_pipelines(run: Run) -> Iterator[RenderableType]:
    """Frame rates, stages, resources and accuracy, then notes."""
    named = labelled(run)
    timed = [(label, row) for label, row in named if is_timed(row)]
    if target := _shared_target(named):
        yield plain(f"On {target}", "bold")
    for grid in (_speed_table(named), _stage_table(timed), _alone_table(timed)):
        if grid.row_count:
            yield from (grid, "")
    played = [(series.label, (series.timed or series.rows)[0].result) for series in all_series(run)]
    yield from show_maps([*named, *played])
    yield from notes_on([replace(row, model=row.scenario or row.model) for row in run.results])
    yield from run_warnings(run)


def reading_line(reading: Reading) -> str:
    """A watched pipeline, for a log."""
    stages = ", ".join(f"{stage} {_ms(ms)}" for stage, ms in reading.stages_ms.items())
    speed = f"{figure(reading.fps)} FPS, {reading.memory_mib:,.0f} MiB"
    return f"{reading.elapsed_s:.0f} s: {speed}; ms: {stages}"


def reading_view(reading: Reading) -> RenderableType:
    """A watched pipeline, for a screen that is redrawn."""
    total = sum(reading.stages_ms.values())
    grid = table("stage", "", "ms", "share", text_columns=2)
    for stage, ms in reading.stages_ms.items():
        bar = Text("#" * round(_BAR * ms / total), "cyan")
        grid.add_row(plain(stage), bar, plain(_ms(ms)), plain(f"{ms / total:.0%}"))
    heading = plain(f"{reading.message}  {figure(reading.fps)} FPS", "bold") + plain(
        f"  {reading.memory_mib:,.0f} MiB  {reading.elapsed_s:.0f} s  (Ctrl-C ends it)", "not bold"
    )
    return Group(heading, grid, *(plain(alert.message, "red") for alert in reading.alerts))
