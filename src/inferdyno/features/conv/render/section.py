"""The page's section on convolution libraries and selectors."""

from collections.abc import Iterator, Sequence

from inferdyno.analysis.merging import join_shards
from inferdyno.features.conv.analysis.contests import Contest, contests
from inferdyno.features.conv.analysis.selector import span_text
from inferdyno.features.conv.render.charts import shape_charts, totals_chart, tree_charts
from inferdyno.features.conv.render.wording import (
    contest_name,
    origin_name,
    over,
    ways,
)
from inferdyno.render.blocks import (
    NOT_RANKED,
    Block,
    Charts,
    Facts,
    Section,
    Table,
    if_measured,
    if_varied,
    number_column,
    text_column,
    unshown,
)
from inferdyno.render.cases import common_words, grouped, interval_ms, target_labels, valid_time_ms
from inferdyno.render.charts.style import Chart
from inferdyno.render.rankings import run_name
from inferdyno.render.wording import duration, duration_range, figure, share, times
from inferdyno.spec.convolutions import SelectorFigures
from inferdyno.spec.results import Run


def _named(runs: Sequence[Run]) -> Iterator[tuple[str, Contest]]:
    several = sum(any(row.library for row in run.results) for run in runs) > 1
    for run in runs:
        for contest in contests(run):
            yield contest_name(contest) + (f" ({run_name(run)})" if several else ""), contest


def _contest_charts(name: str, contest: Contest) -> list[Chart]:
    _, scores = contest.standings()
    labelled = [(score.name, score) for score in scores]
    totals = [totals_chart(f"Total time: {name}", labelled, contest.libraries)] if scores else []
    return [*totals, *shape_charts(f"By shape: {name}", contest)]


def _worth_chart(figures: SelectorFigures) -> Chart:
    return totals_chart("The selector's worth", ways(figures), (s.name for s in figures.libraries))


def _shape_table(named: Sequence[tuple[str, Contest]]) -> Table:
    rows = [(name, contest, shape) for name, contest in named for shape in contest.costs]
    libraries = dict.fromkeys(library for _, contest in named for library in contest.libraries)
    columns = [
        text_column("Target", (name if len(named) > 1 else None for name, _, _ in rows), menu=True),
        text_column("C_HW_K_RS", (shape.name for _, _, shape in rows)),
        text_column("Fastest", (contest.fastest(shape) for _, contest, shape in rows), menu=True),
        number_column(
            "Its time", (c.costs[s].get(c.fastest(s) or "") for _, c, s in rows), duration
        ),
        *(
            number_column(library, (c.costs[shape].get(library) for _, c, shape in rows), duration)
            for library in libraries
        ),
    ]
    notes = dict.fromkeys(notice.message for _, contest in named for notice in contest.notices)
    note = " ".join((*notes, "The next table has intervals and failures."))
    return Table("Time for one call", columns, note)


def _case_table(named: Sequence[tuple[str, Contest]]) -> Table:
    targets = [name if len(named) > 1 else None for name, c in named for _ in c.results]
    rows = [row for _, contest in named for row in contest.results]
    counters = dict.fromkeys(name for row in rows for name in row.counters)
    ranked = (NOT_RANKED if row.status == "mismatch" else valid_time_ms(row) for row in rows)
    columns = [
        text_column("Target", targets, menu=True),
        text_column("C_HW_K_RS", (row.model for row in rows)),
        text_column("Library", (row.library for row in rows), menu=True),
        *if_varied(text_column("Status", (row.status for row in rows), "status", menu=True)),
        unshown(text_column("Ran on", target_labels(rows))),
        number_column("Time", ranked, duration),
        *if_measured(
            number_column("95% interval", map(interval_ms, rows), duration_range),
            number_column(
                "Against fastest", (r.relative and r.relative.ratio for r in rows), times
            ),
            text_column("Verdict", (r.relative.verdict if r.relative else None for r in rows)),
            number_column("GFLOPS", (r.gflops if r.status == "ok" else None for r in rows), figure),
            number_column("Output error", (row.output_error for row in rows), "{:.2g}".format),
        ),
        *(number_column(name, (r.counters.get(name) for r in rows), figure) for name in counters),
    ]
    disturbed = any(contest.disturbed for _, contest in named)
    return Table("Every case", columns, "Times are typical calls, on every shape." * disturbed)


def _selector_blocks(figures: SelectorFigures) -> list[Block]:
    labels, scores = zip(*ways(figures), strict=True)
    columns = [
        text_column("Choice", labels),
        *if_measured(
            number_column("Total time", (score.total_ms for score in scores), duration),
            number_column("Over the best possible", (score.over_best for score in scores), over),
        ),
        number_column("Not the fastest on", (score.missed for score in scores), share),
    ]
    note = (
        f"{figures.folds}-fold cross-validation, repeated {figures.repeats} times. The other rows "
        "are scored on all shapes, including any that they were made from."
    )
    selector = figures.selector
    spans = (span_text(selector, name) for name in selector.ranges)
    versions = grouped(selector.machine.versions.items(), lambda pair: pair[1])
    facts = [
        ("Timings from", origin_name(selector.machine)),
        ("Versions", "; ".join(f"{', '.join(dict(p))} {v}" for v, p in versions.items())),
        ("Trained on", "; ".join(spans)),
    ]
    return [
        Charts([_worth_chart(figures)]),
        Table("Ways to choose", columns, note),
        Charts(tree_charts("The selector", selector.tree)),
        Facts([(name, value) for name, value in facts if value]),
    ]


def section(runs: Sequence[Run]) -> Section:
    """Empty where no run has any."""
    if not any(run.selector or any(row.library for row in run.results) for run in runs):
        return Section("Convolutions", ())
    sweeps = join_shards(runs)
    blocks = [block for run in runs if run.selector for block in _selector_blocks(run.selector)]
    if named := list(_named(sweeps)):
        blocks += [Charts(_contest_charts(name, contest)) for name, contest in named]
        blocks += [_shape_table(named), _case_table(named)]
    return Section("Convolutions", blocks, common_words(r for _, c in named for r in c.results))


def figures(runs: Sequence[Run]) -> Iterator[tuple[str, list[Chart]]]:
    """The charts that `report` also writes as files, by name."""
    for name, contest in _named(join_shards(runs)):
        yield "convolution_libraries", _contest_charts(name, contest)
    for trained in filter(None, (run.selector for run in runs)):
        yield "selector_worth", [_worth_chart(trained)]
        yield "selector_tree", tree_charts("The selector", trained.selector.tree)
