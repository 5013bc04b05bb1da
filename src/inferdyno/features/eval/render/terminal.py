"""An evaluation as a terminal shows it."""

from collections.abc import Iterator

from rich.console import Group, RenderableType

from inferdyno.features.eval.render.wording import (
    change_text,
    percent,
    preprocessing_text,
    scored,
    top1_text,
)
from inferdyno.render.cases import grouped, target_labels
from inferdyno.render.terminal import notes_on, plain, run_warnings, table
from inferdyno.render.wording import figure
from inferdyno.spec.results import Result, Run


def _model(rows: list[Result]) -> Iterator[RenderableType]:
    heading = plain(rows[0].model, "bold")
    if found := scored(rows):
        _, first = found[0]
        steps = preprocessing_text(first.preprocessing) if first.preprocessing else ""
        heading += plain(f"  {first.samples:,} images; {steps}", "not bold")
    grid = table(
        "target",
        "top-1 %\n(95% interval)",
        "top-5\n%",
        "change,\npoints",
        "time\nms",
        "peak\nMiB",
    )
    for row, label in zip(rows, target_labels(rows), strict=True):
        accuracy = row.accuracy
        cells = (
            [top1_text(accuracy), percent(accuracy.top5), change_text(accuracy)]
            if accuracy
            else ["-"] * 3
        )
        time = figure(row.latency_ms.typical) if row.status == "ok" else row.status
        grid.add_row(*map(plain, (label, *cells, time, figure(row.memory_mib.peak))))
    yield from (heading, grid, "")
    if notes := notes_on(rows):
        yield Group(*notes, "")


def show_accuracy(run: Run) -> Iterator[RenderableType]:
    """A table for each model."""
    for rows in grouped(run.results, lambda row: row.group).values():
        yield from _model(rows)
    yield from run_warnings(run)
