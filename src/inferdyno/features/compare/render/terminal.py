"""What `compare` and `selftest` print."""

from __future__ import annotations

from collections.abc import Iterator

from rich.console import Group, RenderableType

from inferdyno.features.compare.render.wording import MetricRow, metric_rows, side_names
from inferdyno.features.load.render import load_table, under_load
from inferdyno.render.cases import grouped
from inferdyno.render.terminal import notes_on, plain, run_warnings, table
from inferdyno.render.wording import change, figure
from inferdyno.spec.results import Run
from inferdyno.spec.selftest import SelfTest

_STYLES = {"slower": "red", "undecided": "yellow", "no result": "yellow"}


def show_comparisons(run: Run) -> Iterator[RenderableType]:
    """A table of metrics for each pair, under each side's throughput if they were under load."""
    if under_load(run.results):
        for rows in grouped(run.results, lambda row: row.model).values():
            yield from load_table(rows)
    for comparison in run.comparisons:
        grid = table(*MetricRow._fields)
        for *cells, verdict in metric_rows(run, comparison):
            style = _STYLES.get(verdict, "green")
            grid.add_row(*map(plain, cells), plain(verdict, style))
        base, candidate = side_names(run, comparison)
        yield from (plain(f"{candidate} against {base}", "bold"), grid, "")
    if notes := notes_on(run.results):
        yield Group(*notes, "")
    yield from run_warnings(run)


def show_selftest(test: SelfTest) -> Iterator[RenderableType]:
    """The verdicts of both sets of trials, and what they mean."""
    grid = table(
        "true\nchange",
        "equivalent",
        "slower",
        "faster",
        "undecided",
        "median\nerror",
        "median\nseconds",
    )
    for trials in (test.same, test.slowed):
        name = "none" if trials is test.same else f"about {change(trials.expected_ratio)}"
        counts = map(str, (trials.equivalent, trials.slower, trials.faster, trials.undecided))
        error = "-" if trials.median_error is None else f"{trials.median_error:.2f}%"
        grid.add_row(*map(plain, (name, *counts, error, figure(trials.median_s))))
    total = test.same.trials
    yield from (grid, "")
    yield plain(f"Neighbour: {test.neighbour}. Margin: {test.margin:g}%.")
    yield plain(f"False alarms: {test.false_alarms} of {total}.")
    yield plain(f"Detections: {test.detections} of {total}.")
    size = test.same.median_detectable
    if size is not None:
        yield plain(f"Interval coverage: {test.same.covered} of {total} held the true ratio of 1.")
    if reason := next((row.reason for row in test.run.results if row.status != "ok"), None):
        yield plain(f"Some trials gave no result. {reason}", "red")
    elif size is None:
        yield plain("Too few processes ran for an interval. Allow more --time.", "bold")
    else:
        yield plain(
            f"In {test.same.median_s:.0f} s this machine resolves a change of about {size:.1f}%.",
            "bold",
        )
