"""The figures of a result that tables show. A page and a terminal take their columns from here."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rich.table import Table
from rich.text import Text

from inferdyno.render.blocks import NOT_RANKED, REFERENCE, Column, number_column
from inferdyno.render.terminal import plain, table
from inferdyno.render.wording import (
    duration,
    duration_range,
    figure,
    ratio_range,
    share,
    times,
    unit_for,
)
from inferdyno.spec.results import Result


class Unit(NamedTuple):
    """How a value is spelled."""

    on_page: Callable[[Any], str]
    in_terminal: Callable[[Any, float], str] = lambda value, _: figure(value)
    """It is also given how many of the table's time unit make a millisecond."""


class Metric(NamedTuple):
    """One column."""

    title: str
    value: Callable[[Result], Any]
    unit: Unit
    header: str = ""
    """For a terminal. `{unit}` stands for the table's time unit."""
    timing: bool = False
    """A page withholds it from a row that is not `ok`, so that sorting cannot rank that row."""
    optional: bool = False
    """Left out where no row has it."""


def _bounds(figures: Any) -> tuple[float, float] | None:
    return (figures.low, figures.high) if figures and figures.low and figures.high else None


def _cold(key: str) -> Callable[[Result], float | None]:
    return lambda row: (row.cold_start_ms or {}).get(key)


def _cold_bounds(row: Result) -> tuple[float, float] | None:
    low, high = _cold("low")(row), _cold("high")(row)
    return (low, high) if low and high else None


def _output_error(row: Result) -> object:
    """A reference has an error only where its own calls differ from one another."""
    return REFERENCE if row.is_reference and row.output_error == 0 else row.output_error


NUMBER, MS, COUNT = Unit(figure), Unit(duration), Unit("{:,}".format)
TIME = Unit(duration, lambda ms, scale: figure(ms * scale))
_TIMES = Unit(duration_range, lambda ends, scale: "-".join(figure(ms * scale) for ms in ends))
_MS_RANGE = Unit(duration_range, lambda ends, _: "-".join(map(figure, ends)))
_ERROR = Unit("{:.2g}".format, lambda error, _: "ref." if error is REFERENCE else f"{error:.2g}")

TYPICAL = Metric(
    "Latency", lambda r: r.latency_ms.typical or r.latency_ms.mean, TIME, "typical\n{unit}", True
)
INTERVAL = Metric("95% interval", lambda r: _bounds(r.latency_ms), _TIMES, "95%\ninterval", True)
P90 = Metric("p90", lambda r: r.latency_ms.p90, TIME, "p90\n{unit}", timing=True)
GFLOPS = Metric("GFLOPS", lambda r: r.gflops, NUMBER, "GFLOPS", timing=True)
ROOFLINE = Metric("Roofline", lambda r: r.roofline_share, Unit(share), timing=True, optional=True)
PEAK = Metric("Peak MiB", lambda r: r.memory_mib.peak, NUMBER, "peak\nMiB")
OUTPUT_ERROR = Metric("Output error", _output_error, _ERROR, "output\nerror", optional=True)
RATIOS = (
    Metric("Ratio", lambda r: r.relative and r.relative.ratio, Unit(times), "", True, True),
    Metric("Ratio's interval", lambda r: _bounds(r.relative), Unit(ratio_range), "", True, True),
)
SPEEDS = (
    Metric("p50", lambda r: r.latency_ms.p50, TIME, timing=True),
    P90,
    Metric("p99", lambda r: r.latency_ms.p99, TIME, timing=True),
    Metric("On device", lambda r: r.device_ms, TIME, timing=True, optional=True),
    GFLOPS,
)
COSTS = (
    Metric("Cold start", _cold("typical"), MS, "cold\nstart ms", optional=True),
    Metric("Its interval", _cold_bounds, _MS_RANGE, "95%\ninterval", optional=True),
    Metric("Import", _cold("import"), MS, "import\nms", optional=True),
    Metric("Load", lambda r: _cold("load")(r) or r.load_ms, MS, "load\nms"),
    Metric("First call", lambda r: _cold("first_call")(r) or r.first_call_ms, MS, "first\ncall ms"),
    PEAK,
    Metric("Device MiB", lambda r: r.memory_mib.device_peak, NUMBER, "device\nMiB", optional=True),
)
EVIDENCE = (
    Metric("Processes", lambda r: r.processes, COUNT),
    Metric("Calls", lambda r: r.calls, COUNT),
)


def metric_columns(results: Sequence[Result], *metrics: Metric) -> list[Column]:
    """For a page."""

    def shown(metric: Metric, result: Result) -> object:
        if metric.timing and result.status != "ok":
            return NOT_RANKED if result.status == "mismatch" else None
        return metric.value(result)

    made = (
        (m, number_column(m.title, (shown(m, r) for r in results), m.unit.on_page)) for m in metrics
    )
    return [column for metric, column in made if column.texts or not metric.optional]


def metric_table(
    results: Sequence[Result],
    names: Mapping[str, Callable[[Result], Text]],
    metrics: Sequence[Metric],
    **after: Callable[[Result], Text],
) -> Table:
    """For a terminal. `names` and `after` give the cells on either side, by their headers."""
    unit, scale = unit_for(min(filter(None, map(TYPICAL.value, results)), default=1))
    kept = [m for m in metrics if not m.optional or any(m.value(r) is not None for r in results)]
    headers = (metric.header.format(unit=unit) for metric in kept)
    last = (header.replace("_", "\n") for header in after)
    grid = table(*names, *headers, *last, text_columns=len(names))
    for row in results:
        values = ((metric.unit, metric.value(row)) for metric in kept)
        grid.add_row(
            *(cell(row) for cell in names.values()),
            *(plain("-" if v is None else of.in_terminal(v, scale)) for of, v in values),
            *(cell(row) for cell in after.values()),
        )
    return grid
