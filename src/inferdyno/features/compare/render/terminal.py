"""What `compare` and `selftest` print."""

from __future__ import annotations

from collections.abc import Iterator

from rich.console import Group, RenderableType

from inferdyno.features.compare.render.wording import interval_text, side_names, verdict_text
from inferdyno.features.load.render import load_table, under_load
from inferdyno.render.cases import grouped
from inferdyno.render.terminal import notes_on, plain, run_warnings, table
from inferdyno.render.wording import change, figure, unit_for
from inferdyno.spec.results import Run
from inferdyno.spec.selftest import SelfTest


def show_comparisons(run: Run) -> Iterator[RenderableType]:
    """A row for each verdict, under each side's throughput if they were under load."""
    if under_load(run.results):
        for rows in grouped(run.results, lambda row: row.model).values():
            yield from load_table(rows)
    unit, scale = unit_for(min((row.latency_ms.typical or 1 for row in run.results), default=1))
    grid = table(
        "candidate", f"base\n{unit}", f"candidate\n{unit}", "change", "interval", "verdict"
    )
    for comparison in run.comparisons:
        sides = (run.results[comparison.base], run.results[comparison.candidate])
        times = (
            figure(side.latency_ms.typical and side.latency_ms.typical * scale) for side in sides
        )
        ratio = comparison.ratio
        sizes = (change(ratio) if ratio else "-", interval_text(comparison) or "-")
        style = {"slower": "red", "undecided": "yellow"}.get(comparison.verdict, "green")
        grid.add_row(
            plain(side_names(run, comparison)[1]),
            *map(plain, (*times, *sizes)),
            plain(verdict_text(comparison), style),
        )
    yield from (grid, "")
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
