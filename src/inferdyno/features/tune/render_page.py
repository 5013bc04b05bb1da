"""The page's section on a search."""

from collections.abc import Iterator, Sequence

from inferdyno.features.eval.render.wording import (
    change_text,
    figure_bounds,
    figure_name,
    figure_value,
    points,
    spelling,
)
from inferdyno.features.tune.render import (
    best_of_each_form,
    candidate_label,
    in_order,
    objective_text,
    objective_title,
    objective_value,
    standing,
)
from inferdyno.render.blocks import (
    Block,
    Charts,
    Choice,
    Column,
    Section,
    Table,
    change_column,
    if_measured,
    number_column,
    text_column,
)
from inferdyno.render.cases import precision_as_run, precision_text
from inferdyno.render.charts.scatter import LEFT_AND_UP, RIGHT_AND_UP, scatter_chart
from inferdyno.render.charts.style import (
    Chart,
    Key,
    Spec,
    Unit,
    log_axis,
    zero_axis,
)
from inferdyno.render.metrics import INTERVAL, PEAK, metric_columns
from inferdyno.render.rankings import run_name
from inferdyno.render.references import are_references
from inferdyno.render.wording import figure
from inferdyno.spec.results import Result, Run
from inferdyno.spec.search import Tuning

_CHANGES = ("change", "low", "high")
_MORE_IS_BETTER = ("throughput", "rate")


def _accuracy_columns(rows: Sequence[Result]) -> list[Column]:
    scores = [row.accuracy for row in rows]
    if (first := next(filter(None, scores), None)) is None:
        return []
    name, spell = figure_name(first), spelling(first.figure)
    bounds = (one and figure_bounds(one) for one in scores)
    changes = (one and one.change for one in scores)
    return [
        number_column(name, (one and figure_value(one) for one in scores), spell),
        *if_measured(number_column("Its interval", bounds, lambda e: "–".join(map(spell, e)))),
        *change_column(f"{name} change", changes, points, are_references(rows)),
    ]


def _interval_columns(rows: Sequence[Result], objective: str) -> list[Column]:
    if objective == "latency":
        return if_measured(*metric_columns(rows, INTERVAL))
    bounds = (
        (row.max_rate_high and (row.max_rate_low or 0, row.max_rate_high)) or None for row in rows
    )
    return if_measured(number_column("95% interval", bounds, lambda e: "–".join(map(figure, e))))


def _table(run: Run, tuning: Tuning) -> Table:
    order = in_order(run)
    rows = [run.results[index] for index in order]
    reasons = {rejection.result: rejection.reason for rejection in tuning.rejected}
    columns = [
        text_column("Candidate", map(candidate_label, rows), "name"),
        text_column("Outcome", (standing(run, index) for index in order), "status", menu=True),
        number_column(
            objective_title(run, tuning.objective).capitalize(),
            (objective_value(row, tuning.objective) for row in rows),
            lambda value: objective_text(value, tuning.objective),
        ),
        *_interval_columns(rows, tuning.objective),
        *metric_columns(rows, PEAK),
        *_accuracy_columns(rows),
        text_column("Pareto front", ("yes" if index in tuning.pareto else None for index in order)),
        text_column("Why", (reasons.get(i) or run.results[i].reason for i in order), "prose"),
    ]
    note = "Finalists were measured again in fresh processes. The others' figures are rough."
    if tuning.objective == "rate":
        note = "Only finalists were paced, in fresh processes, so only they have a rate."
    return Table(f"Candidates for {rows[0].model}", columns, note)


def _accuracy_chart(run: Run, tuning: Tuning) -> list[Chart]:
    objective, rows, name = tuning.objective, list[Spec](), ""
    for index in best_of_each_form(run):
        row, value = run.results[index], objective_value(run.results[index], objective)
        assert row.accuracy is not None
        accuracy, name = row.accuracy, figure_name(row.accuracy)
        form = precision_as_run(row) or ""
        changes = (accuracy.change, accuracy.change_low, accuracy.change_high)
        lines = (candidate_label(row), objective_text(value, objective), change_text(accuracy))
        rows.append(
            {
                "series": row.engine,
                "value": value,
                **{k: 100 * (v or 0) for k, v in zip(_CHANGES, changes, strict=True)},
                "name": f"{form} ({standing(run, index)})" if index == run.best else form,
                "tip": "\n".join(lines),
            }
        )
    if len(rows) < 2:
        return []
    title = objective_title(run, objective).capitalize()
    x = _objective_axis(title, rows, objective)
    ends = [0, *(row[end] for row in rows for end in _CHANGES)]
    margin = 0.08 * (max(ends) - min(ends)) or 1
    y = {
        "field": "change",
        "type": "quantitative",
        "title": f"{name} change, in points",
        "scale": {"domain": [min(ends) - margin, max(ends) + margin], "nice": False},
    }
    chart = scatter_chart(
        f"{title} against accuracy: {run.results[0].model}",
        "Each precision and recipe on its best target, with the 95% interval of its change.",
        rows,
        Key({row["series"]: row["series"] for row in rows}),
        x,
        y,
        better=RIGHT_AND_UP if objective in _MORE_IS_BETTER else LEFT_AND_UP,
    )
    return [chart]


def _objective_axis(title: str, rows: Sequence[Spec], objective: str) -> Spec:
    unit: Unit = "time" if objective == "latency" else "plain"
    return log_axis("value", title, (row["value"] for row in rows), unit)


def _charts(run: Run, tuning: Tuning) -> list[Chart]:
    return [*_accuracy_chart(run, tuning), *_memory_chart(run, tuning)]


def _memory_chart(run: Run, tuning: Tuning) -> list[Chart]:
    objective = "latency" if tuning.objective == "memory" else tuning.objective
    rows: list[Spec] = [
        {
            "series": f"{row.engine} {precision_text(row)}",
            "engine": row.engine,
            "value": value,
            "mib": row.memory_mib.peak,
            "size": 130 if index in tuning.pareto else 35,
            "name": standing(run, index) if index in (run.best, tuning.defaults) else "",
            "tip": f"{candidate_label(row)}\n{objective_text(value, objective)}, "
            f"{figure(row.memory_mib.peak)} MiB\n{standing(run, index)}",
        }
        for index, row in enumerate(run.results)
        if row.status == "ok" and row.memory_mib.peak and (value := objective_value(row, objective))
    ]
    if not rows:
        return []
    chart = scatter_chart(
        f"Candidates: {run.results[0].model}",
        "Large marks are on the Pareto front.",
        rows,
        Key({row["series"]: row["engine"] for row in rows}),
        _objective_axis(objective_title(run, objective).capitalize(), rows, objective),
        zero_axis("mib", "Peak MiB", 1.15 * max(row["mib"] for row in rows), "plain"),
    )
    return [chart]


def section(runs: Sequence[Run]) -> Section:
    """Empty where no run is a search."""
    searches = [(run_name(run), run, run.tuning) for run in runs if run.tuning]
    blocks: list[Block] = [
        Choice("Run", [(name, _table(run, tuning)) for name, run, tuning in searches]),
        Choice("Run", [(name, Charts(_charts(run, tuning))) for name, run, tuning in searches]),
    ]
    return Section("Tuning", blocks)


def figures(runs: Sequence[Run]) -> Iterator[tuple[str, list[Chart]]]:
    """The charts that `report` also writes as files, by name."""
    yield "tuning", [chart for run in runs if run.tuning for chart in _charts(run, run.tuning)]
