"""The page's tables of results."""

from collections.abc import Sequence

from inferdyno.report import quantities
from inferdyno.report.blocks import Column, Table, if_varied, number_column, text_column
from inferdyno.report.cases import (
    date_text,
    interval_ms,
    options_text,
    precision_of,
    shape_text,
    valid_time_ms,
)
from inferdyno.report.leaders import Lead
from inferdyno.report.quantities import duration_range, times
from inferdyno.report.rankings import side_labels
from inferdyno.report.wording import change, duration, figure
from inferdyno.spec.results import Result, Run

_GATE_OUTCOMES = {True: "passed", False: "failed", None: "undecided"}


def model_table(results: Sequence[Result]) -> Table:
    """Every model result. One that is not `ok` shows no time, so that sorting cannot rank it."""
    valid = _valid(results)
    relative = [r and r.relative for r in valid]
    bounds = [(r.low, r.high) if r and r.low and r.high else None for r in relative]
    columns = [
        *if_varied(text_column("Model", (r.model for r in results), menu=True)),
        *_target_columns(results),
        *_time_columns(results),
        number_column("Ratio", (r and r.ratio for r in relative), times),
        number_column("Ratio's interval", bounds, lambda b: f"{b[0]:.2f}–{times(b[1])}"),
        text_column("Rank", (r and r.verdict for r in relative), "status"),
        number_column("p50", (r and r.latency_ms.p50 for r in valid), duration),
        number_column("p90", (r and r.latency_ms.p90 for r in valid), duration),
        number_column("p99", (r and r.latency_ms.p99 for r in valid), duration),
        number_column("On device", (r and r.device_ms for r in valid), duration),
        number_column("GFLOPS", (r and r.gflops for r in valid), figure),
        number_column("Load", (r.load_ms for r in results), duration),
        number_column("First call", (r.first_call_ms for r in results), duration),
        number_column("Peak MiB", (r.memory_mib.peak for r in results), figure),
        number_column("Device MiB", (r.memory_mib.device_peak for r in results), figure),
        number_column("Processes", (r.processes for r in results), "{:,}".format),
        number_column("Calls", (r.calls for r in results), "{:,}".format),
        *if_varied(text_column("Inputs", map(shape_text, results), "prose")),
        *_detail_columns(results),
    ]
    note = "The ratio is to the fastest result that was measured in turns with this one."
    return Table("Results", columns, note)


def operator_table(results: Sequence[Result]) -> Table:
    """Every operator result."""
    valid = _valid(results)
    cached = {True: "yes", False: "no", None: None}
    columns = [
        text_column("Operator", (r.operator for r in results), menu=True),
        *_target_columns(results),
        *_time_columns(results),
        number_column("GFLOPS", (r and r.gflops for r in valid), figure),
        number_column("Roofline", (r and r.roofline_share for r in valid), quantities.share),
        text_column("In cache", (cached[r.cache_resident] for r in results)),
        number_column("FLOPs", (r.flops for r in results), quantities.flop_count),
        text_column("Shape", map(shape_text, results)),
        *_detail_columns(results),
    ]
    summaries = any(r and r.latency_ms.typical is None for r in valid)
    note = "A row imported with no typical latency shows its mean." if summaries else ""
    return Table("Results", columns, note)


def leader_table(leads: Sequence[Lead]) -> Table:
    """The two fastest engines on each operator."""
    won = ((lead.shapes_won, lead.shapes) for lead in leads)
    columns = [
        *if_varied(text_column("Machine", (lead.system for lead in leads), menu=True)),
        text_column("Operator", (lead.operator for lead in leads), menu=True),
        *if_varied(text_column("Precision", (lead.precision for lead in leads), menu=True)),
        text_column("Fastest", (lead.first for lead in leads), "engine", menu=True),
        number_column("Lead", (lead.ratio for lead in leads), times),
        text_column("Margin", ("clear" if lead.clear else "too close" for lead in leads), "status"),
        text_column("Next", (lead.second for lead in leads), "engine"),
        number_column("Shapes won", won, lambda pair: f"{pair[0]} of {pair[1]}"),
    ]
    note = "The lead is a geometric mean over the shapes that both measured on one machine."
    return Table("Leaders", columns, note)


def comparison_table(runs: Sequence[Run]) -> Table:
    """Every base and candidate."""
    pairs = [pair for run in runs for pair in run.comparisons]
    sides = [
        (run.results[p.base], run.results[p.candidate]) for run in runs for p in run.comparisons
    ]
    bases, candidates = zip(*sides, strict=True)
    labels = [side_labels(both) for both in sides]
    models = (base.model if base.model == other.model else None for base, other in sides)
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


def _valid(results: Sequence[Result]) -> list[Result | None]:
    return [result if result.status == "ok" else None for result in results]


def _target_columns(results: Sequence[Result]) -> list[Column]:
    devices = (_as_run(r.requested.device, r.actual.device) for r in results)
    precisions = (_as_run(precision_of(r), r.actual.precision) for r in results)
    threads = (_as_run(r.requested.threads, r.actual.threads) for r in results)
    return [
        text_column("Engine", (r.engine for r in results), "engine", menu=True),
        *if_varied(text_column("Machine", (r.system for r in results), menu=True)),
        text_column("Device", devices, menu=True),
        text_column("Precision", precisions, menu=True),
        text_column("Threads", threads),
        *if_varied(
            text_column("Environment", (r.env for r in results), menu=True),
            text_column("Options", map(options_text, results)),
        ),
    ]


def _as_run(requested: object, actual: object) -> str | None:
    if requested is None or actual is None or requested == actual:
        return str(requested or actual or "") or None
    return f"{actual} (asked for {requested})"


def _time_columns(results: Sequence[Result]) -> list[Column]:
    return [
        text_column("Status", (r.status for r in results), "status", menu=True),
        number_column("Latency", map(valid_time_ms, results), duration),
        number_column("95% interval", map(interval_ms, results), duration_range),
    ]


def _detail_columns(results: Sequence[Result]) -> list[Column]:
    codes = (", ".join(notice.code for notice in r.warnings) for r in results)
    return [
        number_column("Output error", (r.output_error for r in results), "{:.2g}".format),
        text_column("Converter", (r.converter for r in results)),
        *if_varied(text_column("Measured (UTC)", (date_text(r.timestamp) for r in results))),
        text_column("Warnings", codes),
    ]


def _origin_columns(results: Sequence[Result]) -> list[Column]:
    return if_varied(
        text_column("Machine", (r.system for r in results), menu=True),
        text_column("Measured (UTC)", (date_text(r.timestamp) for r in results)),
    )
