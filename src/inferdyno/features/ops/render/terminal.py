"""What `ops` prints."""

from __future__ import annotations

import statistics
from collections.abc import Iterator

from rich.console import RenderableType

from inferdyno.render.terminal import notes_on, plain, run_warnings, table
from inferdyno.render.wording import distinct_label, figure
from inferdyno.spec.results import Result, Run
from inferdyno.spec.words import count


def show_sweep(run: Run) -> Iterator[RenderableType]:
    """A row for each operator on each target, then the ceilings."""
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
        name = distinct_label(target, distinct) or row.engine
        series.setdefault((row.operator or "", name), []).append(row)
    previous = None
    for (operator, target_name), rows in series.items():
        valid = [row for row in rows if row.status == "ok"]
        shares = [row.roofline_share for row in valid if row.roofline_share]
        ratios = [row.relative.ratio for row in valid if row.relative]
        cells = (
            "" if operator == previous else operator,
            target_name,
            f"{len(valid)}/{len(rows)}",
            figure(max((row.gflops for row in valid if row.gflops), default=None)),
            f"{statistics.median(shares):.0%}" if shares else "-",
            f"{figure(statistics.geometric_mean(ratios))}x" if ratios else "-",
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
    yield from run_warnings(run)
