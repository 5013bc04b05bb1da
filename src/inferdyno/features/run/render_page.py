"""The page's section on whole models."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import pairwise
from textwrap import shorten

from inferdyno.features.load.render import paced_note
from inferdyno.features.run.render_bars import across_runs, by_subject, is_repeated, ranking_bars
from inferdyno.render.blocks import (
    Block,
    Charts,
    Choice,
    Section,
    Table,
    chart_menu,
    if_varied,
    text_column,
)
from inferdyno.render.cases import (
    common_words,
    grouped,
    interval_ms,
    moment,
    shape_text,
    shown_results,
    target_labels,
    valid_time_ms,
)
from inferdyno.render.charts.lines import CAUTION, trend_charts, trend_row
from inferdyno.render.charts.style import (
    TOOLTIP,
    Chart,
    Key,
    Spec,
    engine_colour,
    layered,
    log_axis,
    row_axis,
    row_colour,
    rows_height,
)
from inferdyno.render.metrics import (
    COSTS,
    EVIDENCE,
    INTERVAL,
    RATIOS,
    SPEEDS,
    TYPICAL,
    metric_columns,
)
from inferdyno.render.rankings import Entry, Ranking, run_name
from inferdyno.render.tables import date_columns, detail_columns, run_column, target_columns
from inferdyno.render.wording import duration_range, rank_text
from inferdyno.spec.generation import ENDPOINT
from inferdyno.spec.results import Result, Run
from inferdyno.spec.words import count

_SHOWN_TOGETHER = 3
_LONGEST_INPUTS = 90


def model_table(results: Sequence[Result], runs: Sequence[Run] = ()) -> Table:
    """Every model result, with its run. One that is not `ok` has no time for sorting to rank."""
    targets, common = target_columns(results)
    ranks = (rank_text(r.relative) if r.relative and r.status == "ok" else None for r in results)
    has_rivals = any(r.relative and r.relative.verdict != "fastest" for r in results)
    standing = [*metric_columns(results, *RATIOS), text_column("Rank", ranks, "status")]
    columns = [
        *if_varied(text_column("Model", (r.model for r in results), menu=True)),
        *targets,
        *metric_columns(results, TYPICAL, INTERVAL),
        *date_columns(results),
        *(standing if has_rivals else ()),
        *metric_columns(results, *SPEEDS, *COSTS, *EVIDENCE),
        text_column("Inputs", (shorten(shape_text(r), 80, placeholder=" …") for r in results)),
        *detail_columns(results),
        run_column(runs),
    ]
    note = "A ratio is to the fastest result that was measured in turns with it. " * has_rivals
    if any(result.output_error for result in results):
        note += "Output error is against the reference: the unconverted model in its own engine. "
    return Table("Results", columns, f"{common}{note}{paced_note(results)}".strip())


def distribution_charts(ranking: Ranking) -> list[Chart]:
    """One histogram above another, on one time axis. Empty where no result kept its calls."""
    rows = [row for entry in ranking.entries for row in _bins(entry)]
    if not rows:
        return []
    labels = list(dict.fromkeys(row["label"] for row in rows))
    x = log_axis("from", "Time per call", (row[e] for row in rows for e in ("from", "to")), "time")
    # Each bin stands on the foot of its row, and the tallest reaches to the row's name.
    size = {"height": {"expr": "1 + 22 * datum.tall"}, "yOffset": {"expr": "16 - 11 * datum.tall"}}
    encoding = {"x": x, "x2": {"field": "to"}, "y": row_axis(labels), "tooltip": TOOLTIP}
    outline = {"fill": row_colour(), "stroke": row_colour()}
    bins = {"mark": {"type": "rect", "strokeWidth": 0.6, **size}, "encoding": outline}
    spec = layered(rows, rows_height(len(labels)), encoding, bins)
    note = "Every timed call, slow ones included. Each row is scaled to its own peak."
    return [Chart(f"Distribution: {ranking.title}", note, spec)]


def _bins(entry: Entry) -> Sequence[Spec]:
    histogram = entry.result.histogram
    if histogram is None:
        return []
    calls, peak = sum(histogram.counts), max(histogram.counts, default=0)
    about = common_words([entry.result])
    return [
        {
            "label": entry.label,
            "from": start or end / 2,
            "to": end,
            "tall": tally / peak,
            "about": about,
            "colour": engine_colour(entry.result.engine),
            "tip": f"{entry.label}\n{duration_range((start, end))}\n{tally:,} of {calls:,} calls",
        }
        for (start, end), tally in zip(pairwise(histogram.edges_ms), histogram.counts, strict=True)
        if tally and end
    ]


def _work(result: Result) -> tuple[str, str, str]:
    """Its subject, what its latency is the time of, and a sentence on its inputs."""
    if own := result.generation:
        lengths = f"{count(own.prompt_tokens, 'prompt token')}, {own.new_tokens:,} new. "
        return result.model, "reply" if result.engine == ENDPOINT else "token", lengths
    each = "frame" if result.video else "batch" if result.scenario else "call"
    shape = shape_text(result)
    return result.scenario or result.model, each, f"Inputs: {shape}. " if shape else ""


def model_trends(runs: Sequence[Run]) -> list[Chart]:
    """One for each piece of work that one machine measured at several times."""
    dated = [
        (when, result)
        for run in runs
        for result in run.results
        if result.operator is None
        and valid_time_ms(result)
        and (when := moment(result.timestamp or run.started))
    ]
    cases = grouped(dated, lambda pair: (pair[1].system, pair[1].model, *_work(pair[1])))
    charts = []
    for (system, _, subject, each, inputs), members in cases.items():
        results = [result for _, result in members]
        labels = target_labels(results)
        rows = [_model_row(label, *member) for label, member in zip(labels, members, strict=True)]
        key = Key({label: result.engine for label, result in zip(labels, results, strict=True)})
        note = inputs + CAUTION if len(inputs) < _LONGEST_INPUTS else CAUTION
        charts += trend_charts(f"{subject} on {system}", note, rows, key, each)
    return charts


def _model_row(label: str, when: datetime, result: Result) -> Spec:
    about = (
        result.engine_version and f"{result.engine} {result.engine_version}",
        result.model_sha256 and f"model {result.model_sha256[:12]}",
    )
    time_ms = valid_time_ms(result) or 0
    text = ", ".join(filter(None, about))
    return trend_row(label, when, time_ms, interval_ms(result), text, result)


def _charts_of(run: Run, every: Sequence[Sequence[tuple[Run, Ranking]]]) -> Block:
    """Each on an axis that it shares with the other runs of its model."""
    options = [
        (
            own.title,
            [
                ranking_bars(own, [e for _, r in members for e in r.entries]),
                *distribution_charts(own),
            ],
        )
        for members in every
        for owner, own in members
        if owner is run
    ]
    if len(options) > _SHOWN_TOGETHER:
        return Choice("Model", [(title, Charts(charts)) for title, charts in options])
    return Charts([chart for _, charts in options for chart in charts])


def section(runs: Sequence[Run]) -> Section:
    """Every result of a model, whichever command measured it."""
    runs = [run for run in runs if any(result.kind == "model" for result in run.results)]
    rows = [(r, run) for run in runs for r in shown_results(run) if r.kind == "model"]
    every, trends = by_subject(runs), model_trends(runs)
    repeated = [] if trends else list(filter(is_repeated, every))
    blocks: list[Block] = [
        model_table([result for result, _ in rows], [run for _, run in rows]),
        chart_menu("Trend", trends),
        Choice("Model", [(m[0][1].title, Charts(across_runs(m))) for m in repeated]),
        Choice("Run", [(run_name(run), _charts_of(run, every)) for run in runs]),
    ]
    return Section("Models", blocks)


def figures(runs: Sequence[Run]) -> Iterator[tuple[str, list[Chart]]]:
    """The charts that `report` also writes as files, by name."""
    yield "model_latency", [c for members in by_subject(runs) for c in across_runs(members)]
    yield "model_trend", model_trends(runs)
