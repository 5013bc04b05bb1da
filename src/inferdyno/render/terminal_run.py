"""The tables of `run`, `compare`, `ops` and a dry run, within 80 columns."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from inferdyno.features.ops.render.leaders import leads, sweep_answers
from inferdyno.features.ops.render.points import operator_results, sweep_points
from inferdyno.render.cases import options_text
from inferdyno.render.sentences import answers, side_names
from inferdyno.render.terminal import notes_on, plain, table, warning_lines
from inferdyno.render.wording import change, distinct_label, figure, rough_time, unit_for
from inferdyno.spec.results import Result, Run
from inferdyno.spec.words import count


def _target(row: Result) -> str:
    threads = row.actual.threads or row.requested.threads
    precision = row.actual.precision or row.requested.precision
    return f"{row.actual.device or row.requested.device} {precision} {threads}t"


def _engine(row: Result, rows: Sequence[Result]) -> Text:
    lines = [plain(row.engine)]
    if len({other.env for other in rows if other.engine == row.engine}) > 1:
        lines.append(plain(row.engine_version or row.env or "", "dim"))
    return Text("\n").join(lines)


def _versus(row: Result) -> Text:
    if row.status != "ok" or row.relative is None:
        return plain(row.status, "yellow" if row.status in ("skipped", "unavailable") else "red")
    relative = row.relative
    if relative.verdict == "fastest":
        return plain("fastest", "green")
    if relative.verdict == "tied":
        return plain(f"{relative.ratio:.2f}x tied")
    spread = f" ±{relative.high / relative.ratio - 1:.0%}" if relative.high else ""
    return plain(f"{figure(relative.ratio)}x{spread}")


def _speed_table(rows: Sequence[Result]) -> Table:
    unit, scale = unit_for(
        min((row.latency_ms.typical or 1 for row in rows if row.calls), default=1)
    )
    grid = table(
        "engine",
        "ran on",
        f"typical\n{unit}",
        "95%\ninterval",
        f"p90\n{unit}",
        "GFLOPS",
        "against\nfastest",
        text_columns=2,
    )
    for row in rows:
        latency = row.latency_ms
        typical, low, high, p90 = (
            v and v * scale for v in (latency.typical, latency.low, latency.high, latency.p90)
        )
        interval = f"{figure(low)}-{figure(high)}" if low else "-"
        cells = (_target(row), figure(typical), interval, figure(p90), figure(row.gflops))
        grid.add_row(_engine(row, rows), *map(plain, cells), _versus(row))
    return grid


def _cost_table(rows: Sequence[Result]) -> Table:
    grid = table(
        "engine",
        "ran on",
        "load\nms",
        "first\ncall ms",
        "peak\nMiB",
        "output\nerror",
        text_columns=2,
    )
    for row in rows:
        error = "-" if row.output_error is None else f"{row.output_error:.2g}"
        cells = (
            _target(row),
            figure(row.load_ms),
            figure(row.first_call_ms),
            figure(row.memory_mib.peak),
            error,
        )
        grid.add_row(_engine(row, rows), *map(plain, cells))
    return grid


def _heading(row: Result) -> Text:
    inputs = [f"{name} {'x'.join(map(str, t.shape)) or 'scalar'}" for name, t in row.inputs.items()]
    shown = [*inputs[:3], f"{len(inputs) - 3} more"] if len(inputs) > 4 else inputs
    return plain(row.model, "bold") + plain(f"  {', '.join(shown)}", "not bold")


def _rankings(run: Run) -> Iterator[RenderableType]:
    for _, group in itertools.groupby(run.results, lambda row: row.group):
        rows = sorted(
            group, key=lambda row: (row.relative is None, row.relative and row.relative.ratio)
        )
        yield from (_heading(rows[0]), _speed_table(rows), "")
        if loaded := [row for row in rows if row.load_ms is not None]:
            yield from (_cost_table(loaded), "")
        if notes := notes_on(rows):
            yield Group(*notes, "")


def _comparisons(run: Run) -> Iterator[RenderableType]:
    unit, scale = unit_for(min((row.latency_ms.typical or 1 for row in run.results), default=1))
    grid = table(
        "candidate", f"base\n{unit}", f"candidate\n{unit}", "change", "interval", "verdict"
    )
    for comparison in run.comparisons:
        sides = (run.results[comparison.base], run.results[comparison.candidate])
        times = (
            figure(side.latency_ms.typical and side.latency_ms.typical * scale) for side in sides
        )
        low, high, ratio = comparison.low, comparison.high, comparison.ratio
        sizes = (
            change(ratio) if ratio else "-",
            f"{change(low)} to {change(high)}" if low and high else "-",
        )
        style = {"slower": "red", "undecided": "yellow"}.get(comparison.verdict, "green")
        grid.add_row(
            plain(side_names(run, comparison)[1]),
            *map(plain, (*times, *sizes)),
            plain(comparison.verdict if ratio else "no result", style),
        )
    yield from (grid, "")
    if notes := notes_on(run.results):
        yield Group(*notes, "")


def _geometric_mean(values: Iterable[float]) -> float | None:
    known = list(values)
    return statistics.geometric_mean(known) if known else None


def _sweep(run: Run) -> Iterator[RenderableType]:
    grid = table(
        "operator",
        "target",
        "shapes",
        "best\nGFLOPS",
        "median\nof roof",
        "against\nfastest",
        text_columns=2,
    )
    targets = [Result("", "", row.engine, row.requested, env=row.env) for row in run.results]
    distinct = list({repr(target): target for target in targets}.values())
    series: dict[tuple[str, str], list[Result]] = {}
    for row, target in zip(run.results, targets, strict=True):
        series.setdefault(
            (row.operator or "", distinct_label(target, distinct) or row.engine), []
        ).append(row)
    previous = None
    for (operator, target_name), rows in series.items():
        valid = [row for row in rows if row.status == "ok"]
        shares = [row.roofline_share for row in valid if row.roofline_share]
        ratio = _geometric_mean(row.relative.ratio for row in valid if row.relative)
        cells = (
            "" if operator == previous else operator,
            target_name,
            f"{len(valid)}/{len(rows)}",
            figure(max((row.gflops for row in valid if row.gflops), default=None)),
            f"{statistics.median(shares):.0%}" if shares else "-",
            f"{figure(ratio)}x" if ratio else "-",
        )
        grid.add_row(*map(plain, cells))
        previous = operator
    yield from (grid, "")
    for ceiling in run.ceilings:
        where = f"{ceiling.device}, {ceiling.precision}, {count(ceiling.threads or 1, 'thread')}"
        yield plain(
            f"Ceilings ({where}): {figure(ceiling.gflops)} GFLOPS, "
            f"{figure(ceiling.bandwidth_gb_s)} GB/s."
        )
    if any(row.cache_resident and (row.roofline_share or 0) > 1 for row in run.results):
        yield plain("A shape that fits in the cache can pass 100% of its roof.")
    yield from notes_on(run.results)


def _dry_run(run: Run, estimate_s: float) -> Iterator[RenderableType]:
    grid = table("model", "engine", "target", "note", text_columns=4)
    for row in run.results:
        varied = (
            options_text(row),
            f"{row.concurrency} in flight" if row.concurrency > 1 else "",
            f"batch {row.batch}" if row.batch > 1 else "",
            f"convert: {row.converter}" if row.converter else "",
        )
        note = ", ".join(filter(None, varied))
        names = (row.scenario or row.model, row.library or row.engine)
        grid.add_row(*map(plain, (*names, _target(row), row.reason or note)))
    yield from (grid, "")
    yield from warning_lines(run.warnings)
    yield plain(f"{count(len(run.results), 'case')}, in about {rough_time(estimate_s)}.")


def show_run(run: Run) -> Iterator[RenderableType]:
    """Tables, then notes, then the answer."""
    if run.estimate_s is not None:
        yield from _dry_run(run, run.estimate_s)
        return
    if run.comparisons:
        yield from _comparisons(run)
    elif any(row.operator for row in run.results):
        yield from _sweep(run)
    else:
        yield from _rankings(run)
    yield from warning_lines(run.warnings)
    if run.finished:
        points = sweep_points(operator_results([run]))
        sentences = sweep_answers(points, leads(points)) if points else answers(run)
        yield from (plain(sentence, "bold") for sentence in sentences)
