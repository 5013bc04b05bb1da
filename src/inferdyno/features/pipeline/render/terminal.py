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
    fps_range,
    frame_stages_ms,
    is_timed,
    labelled,
)
from inferdyno.render.terminal import notes_on, plain, run_warnings, table
from inferdyno.render.wording import figure, target_label
from inferdyno.spec.plan import Reading
from inferdyno.spec.results import Run

_BAR = 40


def _ms(value: float) -> str:
    return f"{value:.2f}" if value < 9.995 else figure(value)


def _speed_table(named: Named) -> Table:
    errors = ["errors"] if any(row.error_rate for _, row in named) else []
    headers = ("FPS", "95%\ninterval", "found", *errors)
    grid = table("scenario", "head", *headers, text_columns=2)
    for label, row in named:
        if not is_timed(row):
            style = "red" if row.status in ("failed", "mismatch") else "yellow"
            grid.add_row(plain(label), plain(row.status, style))
            continue
        cells = (
            label,
            (row.pipeline and row.pipeline.head) or "-",
            figure(row.fps),
            fps_range(row) or "-",
            "-" if row.detections is None else f"{row.detections:,}",
            *(f"{row.error_rate:.1%}" for _ in errors),
        )
        grid.add_row(*map(plain, cells))
    return grid


def _stage_table(named: Named) -> Table:
    headers = ("read", "decode", "resize", "norm", "copy", "model", "post", "total")
    grid = table("ms a frame", *headers)
    for label, row in named:
        stages = frame_stages_ms(row).values()
        grid.add_row(*map(plain, (label, *map(_ms, (*stages, sum(stages))))))
    return grid


def _alone_table(named: Named) -> Table:
    headers = ("streams", "frames", "FPS", "CPU\ns", "mean\nMiB", "growth\nMiB")
    grid = table("run alone", *headers)
    for label, row in named:
        if alone := row.pipeline and row.pipeline.sustained:
            growth = alone.memory_growth_mib
            cells = (
                label,
                str(row.concurrency),
                f"{alone.frames:,}",
                figure(alone.fps),
                figure(alone.usage.user_s + alone.usage.system_s),
                figure(alone.memory_mean_mib),
                "-" if growth is None else f"{growth:+.1f}",
            )
            grid.add_row(*map(plain, cells))
    return grid


def show_pipelines(run: Run) -> Iterator[RenderableType]:
    """Frame rates, stages, resources and accuracy, then notes."""
    named = labelled(run)
    timed = [(label, row) for label, row in named if is_timed(row)]
    if targets := dict.fromkeys(target_label(row) for _, row in timed):
        yield plain(f"On {', '.join(targets)}", "bold")
    for grid in (_speed_table(named), _stage_table(timed), _alone_table(timed)):
        if grid.row_count:
            yield from (grid, "")
    yield from show_maps(named)
    by_scenario = [replace(row, model=row.scenario or row.model) for _, row in named]
    yield from notes_on(by_scenario)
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
