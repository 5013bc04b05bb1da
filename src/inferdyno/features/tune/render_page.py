"""The page's section on a search."""

from collections.abc import Iterator, Sequence

from inferdyno.features.eval.render.wording import change_text, figure_name, figure_text, points
from inferdyno.features.tune.render import (
    best_of_each_form,
    candidate_label,
    in_order,
    objective_text,
    objective_title,
    objective_value,
    rate_interval,
    standing,
)
from inferdyno.render.blocks import (
    Block,
    Charts,
    Column,
    Section,
    Table,
    if_measured,
    number_column,
    text_column,
)
from inferdyno.render.cases import precision_text
from inferdyno.render.charts.style import (
    TOOLTIP,
    Chart,
    Key,
    Spec,
    Unit,
    layered,
    log_axis,
    zero_axis,
)
from inferdyno.render.metrics import PEAK, metric_columns
from inferdyno.spec.results import Result, Run
from inferdyno.spec.search import Tuning

_CHANGES = ("change", "low", "high")


def _accuracy_columns(rows: Sequence[Result]) -> list[Column]:
    scores = [row.accuracy for row in rows]
    name = next((figure_name(one) for one in scores if one), "")
    return [
        text_column(name, (figure_text(one) if one else None for one in scores)),
        *if_measured(number_column(f"{name} change", (a and a.change for a in scores), points)),
    ]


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
        text_column("95% interval", map(rate_interval, rows)),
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
        form = row.requested.recipe or precision_text(row)
        changes = (accuracy.change, accuracy.change_low, accuracy.change_high)
        lines = (candidate_label(row), objective_text(value, objective), change_text(accuracy))
        rows.append(
            {
                "series": row.engine,
                "value": value,
                **{k: 100 * (v or 0) for k, v in zip(_CHANGES, changes, strict=True)},
                "note": f"{form} ({standing(run, index)})" if index == run.best else form,
                "tip": "\n".join(lines),
            }
        )
    if len(rows) < 2:
        return []
    colour, shape = Key({r["series"]: r["series"] for r in rows}).channels(
        r["series"] for r in rows
    )
    title, unit = objective_title(run, objective).capitalize(), _unit(objective)
    change = {"field": "change", "type": "quantitative", "title": f"{name} change, in points"}
    whisker = {"y": {**change, "field": "low"}, "y2": {"field": "high"}, "color": colour}
    marks = {"color": colour, "shape": shape, "tooltip": TOOLTIP}
    label = {"type": "text", "align": "left", "dx": 8, "angle": 305}
    spec = layered(
        rows,
        300,
        {"x": log_axis("value", title, (row["value"] for row in rows), unit), "y": change},
        {"mark": {"type": "rule", "opacity": 0.4}, "encoding": whisker},
        {"mark": {"type": "point", "filled": True, "size": 80}, "encoding": marks},
        {"mark": label, "encoding": {"text": {"field": "note"}}},
    )
    note = "Each precision and recipe on its best target, with the 95% interval of its change."
    return [Chart(f"{title} against accuracy: {run.results[0].model}", note, spec)]


def _unit(objective: str) -> Unit:
    return "time" if objective == "latency" else "plain"


def _charts(run: Run, tuning: Tuning) -> list[Chart]:
    return [*_memory_chart(run, tuning), *_accuracy_chart(run, tuning)]


def _memory_chart(run: Run, tuning: Tuning) -> list[Chart]:
    objective = "latency" if tuning.objective == "memory" else tuning.objective
    rows: list[Spec] = [
        {
            "series": f"{row.engine} {row.requested.precision}",
            "engine": row.engine,
            "value": value,
            "mib": row.memory_mib.peak,
            "size": 130 if index in tuning.pareto else 35,
            "note": standing(run, index) if index in (run.best, tuning.defaults) else "",
            "tip": f"{candidate_label(row)}\n{objective_text(value, objective)}",
        }
        for index, row in enumerate(run.results)
        if row.status == "ok" and row.memory_mib.peak and (value := objective_value(row, objective))
    ]
    if not rows:
        return []
    colour, shape = Key({r["series"]: r["engine"] for r in rows}).channels(
        r["series"] for r in rows
    )
    title = objective_title(run, objective).capitalize()
    encoding = {
        "x": log_axis("value", title, (row["value"] for row in rows), _unit(objective)),
        "y": zero_axis("mib", "Peak MiB", 1.15 * max(row["mib"] for row in rows), "plain"),
    }
    size = {"field": "size", "type": "quantitative", "scale": None, "legend": None}
    marks = {"color": colour, "shape": shape, "size": size, "tooltip": TOOLTIP}
    spec = layered(
        rows,
        280,
        encoding,
        {"mark": {"type": "point", "filled": True, "opacity": 0.85}, "encoding": marks},
        {"mark": {"type": "text", "dy": -13}, "encoding": {"text": {"field": "note"}}},
    )
    return [
        Chart(f"Candidates: {run.results[0].model}", "Large marks are on the Pareto front.", spec)
    ]


def section(runs: Sequence[Run]) -> Section:
    """Empty where no run is a search."""
    blocks: list[Block] = []
    for run in runs:
        if run.tuning:
            blocks += [_table(run, run.tuning), Charts(_charts(run, run.tuning))]
    return Section("Tuning", blocks)


def figures(runs: Sequence[Run]) -> Iterator[tuple[str, list[Chart]]]:
    """The charts that `report` also writes as files, by name."""
    yield "tuning", [chart for run in runs if run.tuning for chart in _charts(run, run.tuning)]
