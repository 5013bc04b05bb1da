"""Load as a terminal shows it, and as every sentence spells it."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Group, RenderableType

from inferdyno.render.cases import grouped, target_labels
from inferdyno.render.leads import (
    is_settled,
    lead_remark,
    rank_against,
    rank_by_bounds,
    rate_bounds,
)
from inferdyno.render.terminal import notes_on, plain, run_warnings, table
from inferdyno.render.wording import duration, figure, target_label
from inferdyno.spec.results import Result, Run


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


def _most_served(run: Run, rows: Sequence[Result]) -> str:
    best = max(rows, key=lambda row: row.throughput or 0)
    own = rate_bounds(best.throughput_low, best.throughput_high)
    ranks = {
        label: rank_by_bounds(own, rate_bounds(row.throughput_low, row.throughput_high))
        for row, label in zip(rows, target_labels(rows), strict=True)
        if row is not best
    }
    return (
        f"{best.model} {'serves most' if ranks and is_settled(ranks) else 'runs'} on "
        f"{target_label(best)}: {figure(best.throughput)} requests a second, at "
        f"{duration(best.latency_ms.typical or 0)} each.{lead_remark(run, ranks)}"
    )


def _soonest(run: Run, rows: Sequence[Result]) -> str:
    """The shares of late requests have no intervals, so they choose nothing."""
    best = min(rows, key=lambda row: row.latency_ms.typical or 0)
    named = list(zip(target_labels(rows), rows, strict=True))
    ranks = {label: rank_against(best, row) for label, row in named if row is not best}
    assert best.pacing is not None
    late, label = min((row.pacing.missed_share, label) for label, row in named if row.pacing)
    return (
        f"At {best.pacing.rate_hz:g} requests a second, {best.model} "
        f"{'answers soonest' if ranks and is_settled(ranks) else 'runs'} on {target_label(best)}: "
        f"{duration(best.latency_ms.typical or 0)} from when each is due, and "
        f"{best.pacing.missed_share:.1%} later than {duration(best.pacing.deadline_ms)}"
        + (f", against {late:.1%} on {label}" if late < best.pacing.missed_share else "")
        + f".{lead_remark(run, ranks)}"
    )


def _answer(run: Run, rows: list[Result]) -> str:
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
    return _soonest(run, coping) if coping[0].pacing else _most_served(run, coping)


def load_answers(run: Run) -> list[str]:
    """One sentence for each model."""
    return [_answer(run, rows) for rows in grouped(run.results, lambda row: row.model).values()]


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
