"""The page's tables of results."""

from collections.abc import Callable, Sequence
from functools import partial
from textwrap import shorten
from typing import Any

from inferdyno.features.ops.render.leaders import SMALLEST_LEAD, Lead
from inferdyno.render.blocks import (
    NOT_RANKED,
    Column,
    Table,
    if_measured,
    if_varied,
    number_column,
    text_column,
)
from inferdyno.render.cases import (
    as_run,
    date_text,
    interval_ms,
    options_text,
    precision_of,
    shape_text,
    valid_time_ms,
)
from inferdyno.render.rankings import side_labels
from inferdyno.render.wording import (
    change,
    duration,
    duration_range,
    figure,
    flop_count,
    share,
    times,
)
from inferdyno.spec.results import Result, Run

_GATE_OUTCOMES = {True: "passed", False: "failed", None: "undecided"}


def model_table(results: Sequence[Result]) -> Table:
    """Every model result. One that is not `ok` shows no time, so that sorting cannot rank it."""
    timed = partial(_timed_column, results)
    targets, common = _target_columns(results)
    ranks = (r.relative.verdict if r.relative and r.status == "ok" else None for r in results)
    columns = [
        *if_varied(text_column("Model", (r.model for r in results), menu=True)),
        *targets,
        timed("Latency", valid_time_ms, duration),
        timed("95% interval", interval_ms, duration_range),
        *_date_columns(results),
        *if_measured(
            timed("Ratio", lambda r: r.relative and r.relative.ratio, times),
            timed("Ratio's interval", _ratio_bounds, _ratio_range),
            text_column("Rank", ranks, "status"),
        ),
        timed("p50", lambda r: r.latency_ms.p50, duration),
        timed("p90", lambda r: r.latency_ms.p90, duration),
        timed("p99", lambda r: r.latency_ms.p99, duration),
        *if_measured(timed("On device", lambda r: r.device_ms, duration)),
        timed("GFLOPS", lambda r: r.gflops, figure),
        number_column("Load", (r.load_ms for r in results), duration),
        number_column("First call", (r.first_call_ms for r in results), duration),
        number_column("Peak MiB", (r.memory_mib.peak for r in results), figure),
        *if_measured(
            number_column("Device MiB", (r.memory_mib.device_peak for r in results), figure)
        ),
        number_column("Processes", (r.processes for r in results), "{:,}".format),
        number_column("Calls", (r.calls for r in results), "{:,}".format),
        text_column("Inputs", (shorten(shape_text(r), 80, placeholder=" …") for r in results)),
        *_detail_columns(results),
    ]
    note = "A ratio is to the fastest result that was measured in turns with it."
    return Table("Results", columns, common + note)


def operator_table(results: Sequence[Result]) -> Table:
    """Every operator result."""
    timed = partial(_timed_column, results)
    targets, note = _target_columns(results)
    cached = {True: "yes", False: "no", None: None}
    names = [text_column("Operator", (r.operator for r in results), menu=True)]
    if any(r.model != r.operator for r in results):
        names.insert(0, text_column("Case", (r.model for r in results), "name"))
    columns = [
        names[0],
        *targets,
        timed("Latency", valid_time_ms, duration),
        timed("95% interval", interval_ms, duration_range),
        timed("GFLOPS", lambda r: r.gflops, figure),
        *if_measured(timed("Roofline", lambda r: r.roofline_share, share)),
        text_column("In cache", (cached[r.cache_resident] for r in results)),
        number_column("FLOPs", (r.flops for r in results), flop_count),
        *names[1:],
        text_column("Shape", map(shape_text, results)),
        *_date_columns(results),
        *_detail_columns(results),
    ]
    if any(r.status == "ok" and r.latency_ms.typical is None for r in results):
        note += "A row imported with no typical latency shows its mean."
    return Table("Results", columns, note.strip())


def leader_table(leads: Sequence[Lead]) -> Table:
    """The two fastest engines on each operator."""
    won = ((lead.shapes_won, lead.shapes) for lead in leads)
    columns = [
        *if_varied(text_column("Machine", (lead.system for lead in leads), menu=True)),
        text_column("Operator", (lead.operator for lead in leads), menu=True),
        *if_varied(text_column("Precision", (lead.precision for lead in leads), menu=True)),
        text_column("Fastest", (lead.first for lead in leads), "engine", menu=True),
        number_column("Lead", (lead.ratio for lead in leads), times),
        text_column("Margin", map(_margin, leads), "status"),
        text_column("Next", (lead.second for lead in leads), "engine"),
        number_column("Shapes won", won, lambda pair: f"{pair[0]} of {pair[1]}"),
        number_column("Lead on the largest", (lead.largest_ratio for lead in leads), times),
    ]
    note = (
        "The lead is a geometric mean over the shapes that both measured on one machine. On small "
        "shapes it is mostly the cost of a call, so see the largest shape too."
    )
    return Table("Leaders", columns, note)


def comparison_table(runs: Sequence[Run]) -> Table:
    """Every base and candidate."""
    pairs = [pair for run in runs for pair in run.comparisons]
    sides = [
        (run.results[p.base], run.results[p.candidate]) for run in runs for p in run.comparisons
    ]
    bases, candidates = zip(*sides, strict=True)
    labels = [side_labels(both) for both in sides]
    models = (" → ".join(dict.fromkeys(side.model for side in both)) for both in sides)
    bounds = ((p.low, p.high) if p.low and p.high else None for p in pairs)
    columns = [
        text_column("Model", models),
        text_column("Verdict", (pair.verdict for pair in pairs), "status", menu=True),
        number_column("Change", (pair.ratio for pair in pairs), change),
        number_column("95% interval", bounds, lambda b: f"{change(b[0])} to {change(b[1])}"),
        number_column("Margin", (pair.margin for pair in pairs), "±{:g}%".format),
        number_column("Detectable", (pair.detectable for pair in pairs), "{:.1f}%".format),
        number_column("Base latency", map(valid_time_ms, bases), duration),
        number_column("Candidate latency", map(valid_time_ms, candidates), duration),
        text_column("Base", (label for label, _ in labels)),
        text_column("Candidate", (label for _, label in labels)),
        *_origin_columns(bases),
    ]
    return Table("Verdicts", columns)


def gate_table(runs: Sequence[Run]) -> Table:
    """Every limit that was checked."""
    gates = [gate for run in runs for gate in run.gates]
    results = [run.results[gate.result] for run in runs for gate in run.gates]
    columns = [
        text_column("Gate", (gate.name for gate in gates)),
        text_column("Outcome", (_GATE_OUTCOMES[gate.passed] for gate in gates), "status"),
        text_column("Model", (result.model for result in results)),
        text_column("Detail", (gate.message for gate in gates), "prose"),
        *_origin_columns(results),
    ]
    return Table("Gates", columns)


def _margin(lead: Lead) -> str:
    if not lead.ahead:
        return "too close" if lead.ratio < SMALLEST_LEAD else "uncertain"
    return "clear" if lead.bounded else "no interval"


def _timed_column(
    results: Sequence[Result],
    title: str,
    value: Callable[[Result], object],
    show: Callable[[Any], str],
) -> Column:
    withheld = {"mismatch": NOT_RANKED}
    values = (value(r) if r.status == "ok" else withheld.get(r.status) for r in results)
    return number_column(title, values, show)


def _ratio_bounds(result: Result) -> tuple[float, float] | None:
    relative = result.relative
    return (relative.low, relative.high) if relative and relative.low and relative.high else None


def _ratio_range(ends: tuple[float, float]) -> str:
    """Empty for the fastest, whose ratio is 1 by definition."""
    return "" if ends == (1, 1) else f"{ends[0]:.2f}–{times(ends[1])}"


def _target_columns(results: Sequence[Result]) -> tuple[list[Column], str]:
    """The columns that tell targets apart, and a sentence on the rest: a phone shows few."""
    devices = (as_run(r.requested.device, r.actual.device) for r in results)
    precisions = (as_run(precision_of(r), r.actual.precision) for r in results)
    threads = (as_run(r.requested.threads, r.actual.threads) for r in results)
    settings = [
        text_column("Device", devices, menu=True),
        text_column("Precision", precisions, menu=True),
        text_column("Threads", threads),
        *if_varied(text_column("In flight", (str(r.concurrency) for r in results))),
        text_column("Environment", (r.env for r in results), menu=True),
        text_column("Options", map(options_text, results)),
        text_column("Status", (r.status for r in results), "status", menu=True),
    ]
    common = [f"{c.title.lower()} {c.texts[0]}" for c in settings if set(c.places) == {0}]
    columns = [
        text_column("Engine", (r.engine for r in results), "engine", menu=True),
        *if_varied(text_column("Machine", (r.system for r in results), menu=True), *settings),
    ]
    return columns, f"In every row: {', '.join(common)}. " if common else ""


def _detail_columns(results: Sequence[Result]) -> list[Column]:
    codes = (", ".join(notice.code for notice in r.warnings) for r in results)
    return [
        *if_measured(
            number_column("Output error", (r.output_error for r in results), "{:.2g}".format)
        ),
        text_column("Converter", (r.converter for r in results)),
        text_column("Warnings", codes),
    ]


def _date_columns(results: Sequence[Result]) -> list[Column]:
    return if_varied(text_column("Measured (UTC)", (date_text(r.timestamp) for r in results)))


def _origin_columns(results: Sequence[Result]) -> list[Column]:
    machines = if_varied(text_column("Machine", (r.system for r in results), menu=True))
    return machines + _date_columns(results)
