"""The page's sections. To add one, write a function of the runs and list it in `SECTIONS`."""

from collections.abc import Callable, Sequence

from inferdyno.features.energy import render_page as energy
from inferdyno.features.eval.render import section as accuracy
from inferdyno.features.eval.render.wording import scored
from inferdyno.features.fleet import render_page as fleet_section
from inferdyno.features.ops.render.leaders import leads, sweep_answers
from inferdyno.features.ops.render.overview import heatmap_charts, overall_charts, system_charts
from inferdyno.features.ops.render.points import operator_results, sweep_points
from inferdyno.features.ops.render.roofline import roofline_charts
from inferdyno.features.ops.render.scaling import scaling_charts
from inferdyno.features.pipeline.render import section as pipelines
from inferdyno.features.profile.render import section as profiles
from inferdyno.features.tune import render_page as search
from inferdyno.render import tables
from inferdyno.render.blocks import Block, Charts, Choice, Section
from inferdyno.render.cases import grouped, is_bare_model
from inferdyno.render.charts.models import change_charts, distribution_charts, latency_chart
from inferdyno.render.charts.style import Chart, Key
from inferdyno.render.charts.trends import model_trends, operator_trends
from inferdyno.render.load import section as load
from inferdyno.render.load.wording import under_load
from inferdyno.render.provenance import provenance, warnings
from inferdyno.render.rankings import attributed, rankings, run_name
from inferdyno.render.sentences import answers
from inferdyno.spec.results import Run

_SHOWN_TOGETHER = 3


def _comparisons(runs: Sequence[Run]) -> Section:
    compared = [run for run in runs if run.comparisons]
    if not compared:
        return Section("Comparisons", ())
    charts = [(run_name(run), Charts(found)) for run in compared if (found := change_charts(run))]
    blocks: list[Block] = [
        tables.comparison_table(compared),
        tables.gate_table(compared),
        Choice("Run", charts),
    ]
    said = attributed(runs, lambda run: answers(run) if run.comparisons else ())
    return Section("Comparisons", blocks, said)


def _convolutions(runs: Sequence[Run]) -> Section:
    if not any(run.selector or any(row.library for row in run.results) for run in runs):
        return Section("Convolutions", ())
    from inferdyno.features.conv.render.section import section  # It alone needs SciPy.

    return section(runs)


def _model_answers(run: Run) -> list[str]:
    """Nothing for a run that another section answers."""
    elsewhere = run.comparisons or run.tuning or scored(run.results) or under_load(run.results)
    return answers(run) if any(map(is_bare_model, run.results)) and not elsewhere else []


def _models(runs: Sequence[Run]) -> Section:
    results = [result for run in runs for result in run.results if is_bare_model(result)]
    charts = [
        (ranking.title, Charts([latency_chart(ranking), *distribution_charts(ranking)]))
        for ranking in rankings(runs)
    ]
    shown: list[Block] = [block for _, block in charts]
    if len(charts) > _SHOWN_TOGETHER:
        shown = [Choice("Model", charts)]
    return Section(
        "Models",
        [tables.model_table(results), *shown, _menu("Trend", model_trends(runs))],
        attributed(runs, _model_answers),
    )


def _operators(runs: Sequence[Run]) -> Section:
    rows = operator_results(runs)
    if not rows:
        return Section("Operators", ())
    points = sweep_points(rows)
    key = Key({point.series: point.result.engine for point in points})
    whole = fleet_section.whole_sweeps(runs, points)
    found = leads(whole)
    scaling = [
        (operator, Charts(charts))
        for operator, members in grouped(points, lambda point: point.operator).items()
        if (charts := scaling_charts(operator, members, key))
    ]
    blocks: list[Block] = [
        tables.leader_table(found),
        tables.operator_table([result for _, result in rows]),
        Choice("Operator", scaling),
        _menu("Roofline", roofline_charts(runs, points, key)),
        Charts(heatmap_charts(points)),
        Charts(overall_charts(points, key)),
        Charts(system_charts(whole, key)),
        _menu("Trend", operator_trends(points, key)),
    ]
    source = "Operator sweeps" if len(runs) > 1 else ""
    return Section("Operators", blocks, [(source, text) for text in sweep_answers(points, found)])


def _menu(label: str, charts: Sequence[Chart]) -> Choice:
    return Choice(label, [(c.title.removeprefix(f"{label}: "), Charts([c])) for c in charts])


SECTIONS: tuple[Callable[[Sequence[Run]], Section], ...] = (
    _comparisons,
    search.section,
    load.section,
    accuracy.section,
    pipelines.section,
    profiles.section,
    _convolutions,
    fleet_section.section,
    _models,
    _operators,
    energy.section,
    warnings,
    provenance,
)
"""In the page's order. Each gets the runs newest first. Empty blocks and sections are dropped."""
