"""A ranking of models as a terminal shows it, and which target to ship."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from inferdyno.features.load.render import load_answers, load_winner, show_load, under_load
from inferdyno.render.cases import grouped, requests_text
from inferdyno.render.metrics import (
    COSTS,
    GFLOPS,
    INTERVAL,
    OUTPUT_ERROR,
    P90,
    TYPICAL,
    metric_table,
)
from inferdyno.render.terminal import notes_on, plain, run_warnings, target_text
from inferdyno.render.wording import (
    distinct_label,
    duration,
    figure,
    more_time,
    rank_text,
    target_label,
)
from inferdyno.spec.codes import Code
from inferdyno.spec.functions import FORMAT as FUNCTION
from inferdyno.spec.results import Relative, Result, Run

_LOSSY = ("bf16", "fp16", "int8")
_WIDE = 0.25
"""A wider interval of a ratio is too lopsided for a ± sign."""


def _rival(best: Result, row: Result, relative: Relative, rows: Sequence[Result]) -> str:
    among = rows if len({other.model for other in rows}) > 1 else [best, row]
    name, ratio = distinct_label(row, among) or target_label(row), relative.ratio
    if rank_text(relative) == "tied":
        return f"{name} is as good"
    if relative.verdict == "tied":
        return f"{name} takes from {figure(relative.low)} to {figure(relative.high)} times as long"
    gap = f"{ratio - 1:.0%}" if ratio >= 1.01 else "under 1%"
    return f"{name} takes " + (f"{ratio:.2f} times as long" if ratio >= 1.5 else f"{gap} longer")


def _each(row: Result) -> str:
    if row.requests is None:
        return "a call"
    factor = row.requests.real_time_factor
    return "a request on average" + (f", a real-time factor of {figure(factor)}" if factor else "")


def _what_to_ship(run: Run, rows: Sequence[Result]) -> str:
    ranked = [(row, row.relative) for row in rows if row.relative]
    ranked.sort(key=lambda pair: (pair[1].verdict != "fastest", pair[1].ratio))
    if not ranked:
        return f"Nothing to ship for {rows[0].model}: no engine gave a valid result."
    (best, _), *others = ranked
    close = [pair for pair in others if rank_text(pair[1]) != "slower"]
    rivals = "".join(f"; {_rival(best, *pair, rows)}" for pair in close or others[:1])
    speed = f"{duration(best.latency_ms.typical or 0)} {_each(best)}{rivals}"
    if len(rows) == 1 and best.engine == FUNCTION and best.latency_ms.low is not None:
        return f"{best.model} takes {speed}, on {target_label(best)}."
    seen = f"No advice on {best.model}: {target_label(best)} takes {speed}"
    if best.latency_ms.low is None or any(relative.verdict is None for _, relative in others):
        return f"{seen}, from too few processes for an interval. {more_time(run)}."
    if any(rank_text(relative) == "unsure" for _, relative in others):
        return f"{seen}, so this run could not tell which is fastest. {more_time(run)}."
    caveat = ""
    if any(warning.code == Code.OUTPUTS_UNCHECKED for warning in best.warnings):
        caveat = ", once you have checked its outputs"
    elif best.requested.recipe or (
        best.actual.precision in _LOSSY and any(r.actual.precision == "fp32" for r, _ in others)
    ):
        caveat = ", if its accuracy holds on your data"
    return f"Ship {best.model} on {target_label(best)}{caveat}: {speed}."


def _names(rows: Sequence[Result]) -> dict[str, Callable[[Result], Text]]:
    def engine(row: Result) -> Text:
        lines = [plain(row.engine)]
        if len({other.env for other in rows if other.engine == row.engine}) > 1:
            lines.append(plain(row.engine_version or row.env or "", "dim"))
        return Text("\n").join(lines)

    several = len({row.model for row in rows}) > 1
    models = {"model": lambda row: plain(row.model)} if several else {}
    return {**models, "engine": engine, "ran on": lambda row: plain(target_text(row))}


def _versus(row: Result) -> Text:
    if row.status != "ok" or row.relative is None:
        return plain(row.status, "yellow" if row.status in ("skipped", "unavailable") else "red")
    relative = row.relative
    rank = rank_text(relative)
    if rank == "fastest":
        return plain("fastest", "green")
    if rank != "slower":
        return plain(f"{relative.ratio:.2f}x {rank}")
    if (spread := (relative.high or 0) / relative.ratio - 1) > _WIDE:
        return plain(f"{figure(relative.low)}-{figure(relative.high)}x")
    return plain(f"{figure(relative.ratio)}x ±{spread:.0%}")


def _heading(row: Result) -> Text:
    inputs = [f"{name} {'x'.join(map(str, t.shape)) or 'scalar'}" for name, t in row.inputs.items()]
    shown = [*inputs[:3], f"{len(inputs) - 3} more"] if len(inputs) > 4 else inputs
    shown = [requests_text(row.requests)] if row.requests else shown
    return plain(row.model, "bold") + plain(f"  {', '.join(shown)}", "not bold")


def _rankings(run: Run) -> Iterator[RenderableType]:
    for _, group in itertools.groupby(run.results, lambda row: row.group):
        rows = sorted(
            group, key=lambda row: (row.relative is None, row.relative and row.relative.ratio)
        )
        speeds = (TYPICAL, INTERVAL, P90, GFLOPS)
        yield from {row.model: _heading(row) for row in rows}.values()
        yield from (metric_table(rows, _names(rows), speeds, against_fastest=_versus), "")
        if loaded := [row for row in rows if row.load_ms is not None]:
            yield from (metric_table(loaded, _names(loaded), (*COSTS, OUTPUT_ERROR)), "")
        if notes := notes_on(rows):
            yield Group(*notes, "")


def ship_answers(run: Run) -> list[str]:
    """One sentence for each model. Other commands than `run` have answers of their own."""
    if run.command != "run":
        return []
    if under_load(run.results):
        return load_answers(run)
    models = [row for row in run.results if row.group is not None]
    return [_what_to_ship(run, rows) for rows in grouped(models, lambda row: row.group).values()]


def recommended(run: Run) -> Result | None:
    """The winner of a `run` that has one ranking, and could settle it."""
    if not run.finished or run.command != "run":
        return None
    if under_load(run.results):
        return load_winner(run.results)
    if len({row.group for row in run.results}) != 1:
        return None
    ranked = [(row, row.relative) for row in run.results if row.relative and row.status == "ok"]
    best, _ = min(
        ranked, key=lambda p: (p[1].verdict != "fastest", p[1].ratio), default=(None, None)
    )
    if best is None or best.latency_ms.low is None:
        return None
    unsure = any(rank_text(relative) == "unsure" for row, relative in ranked if row is not best)
    return None if unsure else best


def show_run(run: Run) -> Iterator[RenderableType]:
    """Tables within 80 columns, then notes."""
    if under_load(run.results):
        yield from show_load(run)
    else:
        yield from (*_rankings(run), *run_warnings(run))
