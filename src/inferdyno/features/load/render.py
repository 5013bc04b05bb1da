"""Load as a terminal shows it, and as every sentence spells it."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Group, RenderableType

from inferdyno.render.cases import grouped, target_labels
from inferdyno.render.terminal import notes_on, plain, run_warnings, table
from inferdyno.render.wording import duration, figure, target_label
from inferdyno.spec.results import Result, Run
from inferdyno.spec.words import count


def under_load(results: Iterable[Result]) -> list[Result]:
    """A pipeline has a throughput too, and a section of its own."""
    return [result for result in results if result.throughput is not None and not result.pipeline]


def is_overloaded(result: Result) -> bool:
    """Whether its queue grew without end."""
    return result.pacing is not None and result.pacing.overloaded


def tail_text(result: Result) -> str:
    """Such as `p99 < 12.3 ms`."""
    pacing = result.pacing
    if pacing is None or pacing.tail_bound_ms is None:
        return "-"
    return f"p{pacing.tail_percentile} < {duration(pacing.tail_bound_ms)}"


def _doubt(best: Result, others: list[Result]) -> str:
    """What qualifies the lead in throughput."""
    if others and not all(row.throughput_low for row in (best, *others)):
        return ", though too few processes ran to be sure"
    tied = sum((row.throughput_high or 0) >= (best.throughput_low or 0) for row in others)
    return f", though {count(tied, 'other target')} cannot be told from it" if tied else ""


def _answer(rows: list[Result]) -> str:
    valid = [row for row in rows if row.status == "ok"]
    coping = [row for row in under_load(valid) if not is_overloaded(row)]
    if not coping:
        most = max((row.throughput or 0 for row in valid), default=0)
        why = (
            f"none keeps up, and the best serves {figure(most)} a second"
            if most
            else "no engine gave a valid result"
        )
        return f"Nothing to ship for {rows[0].model}: {why}."
    if coping[0].pacing is None:
        best = max(coping, key=lambda row: row.throughput or 0)
        doubt = _doubt(best, [row for row in coping if row is not best])
        return (
            f"{best.model} serves most on {target_label(best)}: {figure(best.throughput)} requests "
            f"a second, at {duration(best.latency_ms.typical or 0)} each{doubt}."
        )
    best = min(coping, key=lambda r: (r.pacing and r.pacing.missed_share, r.latency_ms.typical))
    assert best.pacing is not None
    return (
        f"At {best.pacing.rate_hz:g} requests a second, {best.model} does best on "
        f"{target_label(best)}: {duration(best.latency_ms.typical or 0)} from when each is due, "
        f"and {best.pacing.missed_share:.1%} later than {duration(best.pacing.deadline_ms)}."
    )


def load_answers(run: Run) -> list[str]:
    """One sentence for each model."""
    return [_answer(rows) for rows in grouped(run.results, lambda row: row.model).values()]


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


def load_table(rows: Sequence[Result]) -> Iterator[RenderableType]:
    """One model's results, under its name."""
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


def show_load(run: Run) -> Iterator[RenderableType]:
    """Throughput against latency for each model."""
    for rows in grouped(run.results, lambda row: row.model).values():
        yield from load_table(rows)
        if notes := notes_on(rows):
            yield Group(*notes, "")
    yield from run_warnings(run)
