"""The page's section on load."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from inferdyno.features.load.render import (
    is_overloaded,
    paced_note,
    series_labels,
    tail_text,
    typical_name,
    under_load,
)
from inferdyno.features.load.render_rates import rate_charts
from inferdyno.render.blocks import (
    Charts,
    Choice,
    Section,
    Table,
    if_measured,
    number_column,
    text_column,
)
from inferdyno.render.cases import grouped, interval_ms, target_labels, valid_time_ms
from inferdyno.render.charts.scatter import scatter_chart
from inferdyno.render.charts.style import Chart, Key, Spec, zero_axis
from inferdyno.render.rankings import run_name
from inferdyno.render.tables import origin_columns
from inferdyno.render.wording import duration, figure, share, timing
from inferdyno.spec.results import Result, Run


def _latency_title(results: Sequence[Result]) -> str:
    names = {typical_name(result) if result.pacing else None for result in results}
    return f"Latency ({names.pop()})" if len(names) == 1 and None not in names else "Latency"


def _tail(result: Result) -> str | None:
    if is_overloaded(result):
        return "overloaded"
    return tail_text(result) if result.pacing else None


def _table(results: Sequence[Result]) -> Table:
    paced = [result.pacing for result in results]
    bounds = (r.throughput_low and (r.throughput_low, r.throughput_high) for r in results)
    columns = [
        text_column("Model", (r.model for r in results), "name", menu=True),
        text_column("Target", series_labels(results), menu=True),
        number_column("In flight", (r.concurrency for r in results), str),
        *if_measured(number_column("Arriving", (p and p.rate_hz for p in paced), figure)),
        number_column("Requests a second", (r.throughput for r in results), figure),
        number_column("95% interval", bounds, lambda ends: "–".join(map(figure, ends))),
        number_column(_latency_title(results), map(valid_time_ms, results), duration),
        *if_measured(
            number_column("Busy", (p and p.utilisation for p in paced), share),
            number_column("Missed", (p and p.missed_share for p in paced), share),
            text_column("Tail, at 95%", (_tail(r) for r in results)),
        ),
        *origin_columns(results),
    ]
    return Table("Throughput", columns, paced_note(results))


def _chart(results: Sequence[Result]) -> Chart:
    """A line for each target, through its levels of concurrency."""
    series = target_labels([replace(result, concurrency=1) for result in results])
    rows: list[Spec] = [
        {
            "series": name,
            "n": result.concurrency,
            "name": str(result.concurrency),
            "rate": result.throughput,
            "ms": (ms := valid_time_ms(result) or 0),
            "tip": f"{name}, {result.concurrency} in flight\n{figure(result.throughput)} a second\n"
            + timing(ms, interval_ms(result)),
        }
        for result, name in zip(results, series, strict=True)
    ]
    key = Key({name: result.engine for name, result in zip(series, results, strict=True)})
    line = {"mark": "line", "encoding": {"color": key.channels(series)[0], "order": {"field": "n"}}}
    return scatter_chart(
        f"Throughput against latency: {results[0].model}",
        "Down and to the right is better. Numbers are requests in flight.",
        rows,
        key,
        zero_axis("rate", "Requests a second", 1.15 * max(row["rate"] for row in rows), "plain"),
        zero_axis("ms", "Latency", 1.1 * max(row["ms"] for row in rows), "time"),
        behind=[line],
    )


def _charts(runs: Sequence[Run]) -> list[Chart]:
    charts = []
    # A search for the highest rate leaves only its losers unpaced.
    for run in (run for run in runs if not any(result.pacing for result in run.results)):
        closed = (r for r in under_load(run.results) if valid_time_ms(r))
        models = grouped(closed, lambda result: result.model).values()
        charts += [_chart(results) for results in models if len(results) > 1]
    return charts


def section(runs: Sequence[Run]) -> Section:
    """Empty where no run has any."""
    results = under_load(result for run in runs for result in run.results)
    drawn = ((run, [*_charts([run]), *rate_charts([run])]) for run in runs)
    charts = [(run_name(run), Charts(found)) for run, found in drawn if found]
    return Section("Load", [_table(results), Choice("Run", charts)])


def figures(runs: Sequence[Run]) -> Iterator[tuple[str, list[Chart]]]:
    """The charts that `report` also writes as files, by name."""
    yield "throughput_latency", _charts(runs)
    yield "latency_rate", rate_charts(runs)
