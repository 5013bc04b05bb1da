"""A run under load, as a terminal shows it."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType

from inferdyno.render.cases import grouped, target_labels
from inferdyno.render.load.wording import is_overloaded, load_answers, tail_text, under_load
from inferdyno.render.terminal import notes_on, plain, table, warning_lines
from inferdyno.render.terminal_run import show_run
from inferdyno.render.wording import figure
from inferdyno.spec.results import Result, Run


def _cells(row: Result, paced: bool) -> Sequence[str]:
    time = "overload" if is_overloaded(row) else figure(row.latency_ms.typical)
    time = time if row.status == "ok" else row.status
    if not paced:
        spread = (
            row.throughput_low and f"{figure(row.throughput_low)}-{figure(row.throughput_high)}"
        )
        return time, figure(row.latency_ms.p90), figure(row.throughput), spread or "-"
    shares = (row.pacing.utilisation, row.pacing.missed_share) if row.pacing else None
    return time, tail_text(row), *((f"{shares[0]:.0%}", f"{shares[1]:.1%}") if shares else "--")


def _model(rows: Sequence[Result]) -> Iterator[RenderableType]:
    paced = any(row.pacing for row in rows)
    own = (
        ("tail, at\n95%", "busy", "missed")
        if paced
        else ("p90\nms", "requests\na second", "95%\ninterval")
    )
    grid = table("target", "typical\nms", *own)
    for row, label in zip(rows, target_labels(rows), strict=True):
        grid.add_row(*map(plain, (label, *_cells(row, paced))))
    yield from (plain(rows[0].model, "bold"), grid, "")


def show_under_any_load(run: Run) -> Iterator[RenderableType]:
    """Throughput against latency for a run under load, and the usual tables for any other."""
    if not under_load(run.results):
        yield from show_run(run)
        return
    for rows in grouped(run.results, lambda row: row.model).values():
        yield from _model(rows)
        if not run.comparisons and (notes := notes_on(rows)):
            yield Group(*notes, "")
    if run.comparisons:
        yield from show_run(run)
        return
    yield from warning_lines(run.warnings)
    if run.finished:
        yield from (plain(sentence, "bold") for sentence in load_answers(run.results))
