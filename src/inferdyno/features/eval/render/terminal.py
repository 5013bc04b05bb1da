"""An evaluation as a terminal shows it."""

from collections.abc import Iterator

from rich.console import Group, RenderableType

from inferdyno.features.eval.render.wording import (
    measures,
    model_title,
    pairings,
    preprocessing_text,
    samples_text,
    scored,
)
from inferdyno.render.cases import grouped
from inferdyno.render.references import scored_labels
from inferdyno.render.terminal import note, notes_on, plain, run_warnings, table
from inferdyno.render.wording import figure
from inferdyno.spec.results import Result, Run
from inferdyno.spec.words import count


def _heading(rows: list[Result]) -> RenderableType:
    if not (found := scored(rows)):
        return plain(rows[0].model, "bold")
    row, first = found[0]
    facts = [samples_text(first) + ("" if first.figure == "top1" else ", against the reference")]
    facts += (
        [f"output {first.output}, averaged over any tokens"]
        if first.output and first.cosine
        else []
    )
    if made := next((row.quantized for row in rows if row.quantized), None):
        facts += [f"int8 was made with {count(made.samples, 'calibration sample')}"]
    facts += [preprocessing_text(first.preprocessing)] if first.preprocessing else []
    return plain(model_title(row), "bold") + plain(f"  {'; '.join(facts)}", "not bold")


def _model(rows: list[Result]) -> Iterator[RenderableType]:
    columns = measures(rows)
    grid = table("target", *(column.heading for column in columns), "time\nms", "peak\nMiB")
    for row, label in zip(rows, scored_labels(rows), strict=True):
        cells = (column.cell(row.accuracy, briefly=True) for column in columns)
        time = figure(row.latency_ms.typical) if row.status == "ok" else row.status
        grid.add_row(*map(plain, (label, *cells, time, figure(row.memory_mib.peak))))
    yield from (_heading(rows), grid, "")
    paired = [note("paired", f": {sentence}", "dim") for sentence in pairings(rows)]
    if notes := [*paired, *notes_on(rows)]:
        yield Group(*notes, "")


def show_accuracy(run: Run) -> Iterator[RenderableType]:
    """A table for each model."""
    for rows in grouped(run.results, lambda row: row.group).values():
        yield from _model(rows)
    yield from run_warnings(run)
