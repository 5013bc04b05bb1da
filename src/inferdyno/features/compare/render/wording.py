"""A comparison's answer in plain sentences, for the terminal, the page and the exports."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from inferdyno.features.load.render import is_overloaded, typical_name
from inferdyno.render.wording import change, distinct_label, duration, figure, more_time
from inferdyno.spec.codes import Code
from inferdyno.spec.plan import USUAL_PROCESSES
from inferdyno.spec.results import Change, Comparison, ExitStatus, MetricName, Run

_WORDS: dict[MetricName, tuple[str, str]] = {
    "typical": ("time than {}", "The typical call"),
    "mean": ("time than {} on the mean", "The mean"),
    "p90": ("time than {} at p90", "The p90"),
    "p99": ("time than {} at p99", "The p99"),
    "cold-start": ("time than {} for a cold start", "The cold start"),
    "memory": ("memory than {}", "The peak memory"),
    "first-token": ("time than {} to the first token", "The time to the first token"),
}
"""What a candidate takes more or less of, and the metric as a sentence's subject."""


class MetricRow(NamedTuple):
    """One gated metric, as the cells of a table."""

    metric: str
    base: str
    candidate: str
    change: str
    interval: str
    verdict: str


def side_names(run: Run, comparison: Comparison) -> tuple[str, str]:
    """What to call a comparison's base and its candidate."""
    sides = [run.results[comparison.base], run.results[comparison.candidate]]
    base, candidate = (distinct_label(side, sides) for side in sides)
    levels = {side.concurrency for side in sides}
    several = len(levels) < len({row.concurrency for row in run.results}) and len(levels) == 1
    load = f" at {sides[0].concurrency} in flight" if several else ""
    if sides[0].model != sides[1].model:
        return base, candidate + load
    model = sides[0].model
    return f"{model} ({base or 'base'})", f"{model} ({candidate or 'candidate'}){load}"


def changes_of(comparison: Comparison) -> dict[MetricName, Change]:
    """Each gated metric. One that a machine with the first release made has only `typical`."""
    figures = (comparison.ratio, comparison.low, comparison.high)
    return comparison.metrics or {
        "typical": Change(*figures, comparison.verdict, comparison.margin)
    }


def verdict_text(comparison: Comparison) -> str:
    """For a table of typical latencies, so it names any other metric that decided it."""
    if comparison.ratio is None:
        return "no result"
    by_another = comparison.decided_by not in (None, "typical")
    return comparison.verdict + (f" ({comparison.decided_by})" if by_another else "")


def interval_text(one: Change) -> str | None:
    """Such as `-0.4% to +1.2%`."""
    return f"{change(one.low)} to {change(one.high)}" if one.low and one.high else None


def _paced_statistic(run: Run, comparison: Comparison, metric: MetricName) -> str | None:
    """What `typical` stands for under pacing, where a queue sets percentiles far apart."""
    sides = (run.results[comparison.base], run.results[comparison.candidate])
    if metric != "typical" or not any(side.pacing for side in sides):
        return None
    return "service time" if any(map(is_overloaded, sides)) else typical_name(sides[1])


def metric_rows(run: Run, comparison: Comparison) -> Iterator[MetricRow]:
    """Each gated metric, with its own figures and its own verdict."""
    sides = (run.results[comparison.base], run.results[comparison.candidate])
    for metric, one in changes_of(comparison).items():
        values = [one.base, one.base and one.ratio and one.base * one.ratio]
        if metric == "typical":
            values = [side.latency_ms.typical for side in sides]
        base, candidate = (
            _amount(value, metric) if side.status == "ok" else side.status
            for side, value in zip(sides, values, strict=True)
        )
        verdict: str = "no result" if comparison.ratio is None else one.verdict
        if verdict == "undecided" and one.is_no_worse and metric != comparison.decided_by:
            verdict = "no worse"
        size = change(one.ratio) if one.ratio else "not measured"
        paced = _paced_statistic(run, comparison, metric)
        name = f"{metric} ({paced})" if paced else metric
        yield MetricRow(name, base, candidate, size, interval_text(one) or "none", verdict)


def _amount(value: float | None, metric: MetricName) -> str:
    if not value:
        return "-"
    return f"{figure(value)} MiB" if metric == "memory" else duration(value)


def _aside(metric: MetricName, one: Change) -> str:
    name = _WORDS[metric][1]
    if one.ratio is None:
        return f" {name} was not measured."
    return f" {name} changes by {change(one.ratio)} ({interval_text(one) or 'no interval'})."


def _decision(run: Run, comparison: Comparison, metric: MetricName, one: Change) -> str:
    base, candidate = side_names(run, comparison)
    what, name = _WORDS[metric]
    advice = more_time(run)
    if metric == "p99":
        calls = min(
            run.results[side].calls or 0 for side in (comparison.base, comparison.candidate)
        )
        advice = (
            f"An interval takes 900 undisturbed calls of each side, and there was time for {calls} "
            "calls: allow more --time"
        )
    if one.ratio is None:
        advice = "This system does not report it" if metric == "memory" else advice
        return f"Undecided: {name.lower()} of {candidate} was not measured. {advice}."
    way = "more" if one.ratio >= 1 else "less"
    size = f"{candidate} takes {change(one.ratio)[1:]} {way} {what.format(base)}"
    if paced := _paced_statistic(run, comparison, metric):
        size += f" by the {paced}"
    if one.high is None:
        return f"Undecided: {size}, from too few processes for an interval. {advice}."
    size, margin = f"{size} ({interval_text(one)})", f"the {one.margin:g}% margin"
    if one.verdict == "undecided":
        unlikely = "At this spread, more --time alone may not settle it. Use a quieter machine"
        return (
            f"Undecided: {size}. The smallest change that this run could have seen is "
            f"{one.high / one.ratio - 1:.1%}. {more_time(run) if run.more_time_s else unlikely}, "
            f"or widen {margin}."
        )
    where = "inside" if one.verdict == "equivalent" else "past"
    return f"{one.verdict.capitalize()}: {size}, {where} {margin}."


def comparison_sentence(run: Run, comparison: Comparison) -> str:
    """The verdict, with the metric that decided it, and then the other metrics."""
    if comparison.ratio is None:
        sides = (run.results[comparison.base], run.results[comparison.candidate])
        reason = next((side.reason for side in sides if side.status != "ok"), None) or ""
        candidate = side_names(run, comparison)[1]
        return f"No verdict on {candidate}: a side gave no valid result. {reason}".strip()
    changes, metric = changes_of(comparison), comparison.decided_by or "typical"
    others = (_aside(name, one) for name, one in changes.items() if name != metric)
    sentences = _decision(run, comparison, metric, changes[metric]) + "".join(others)
    pairs = run.results[comparison.candidate].processes or 0
    if comparison.metrics and comparison.verdict == "equivalent" and pairs < USUAL_PROCESSES:
        sentences += (
            f" There was time for only {pairs} processes a side, so a slowdown that strikes few "
            "processes could have been missed."
        )
    return sentences


def _what_was_allowed(run: Run) -> Iterator[str]:
    undecided = [pair for pair in run.comparisons if pair.verdict == "undecided" and pair.ratio]
    if undecided and run.arguments.get("allow_undecided"):
        if run.exit_status == ExitStatus.FINE:
            yield "It passes because of --allow-undecided."
        elif not all(pair.has_intervals for pair in undecided):
            yield "--allow-undecided passes only what has an interval on every metric."


def answers(run: Run) -> list[str]:
    """One sentence for each comparison and gate, and for each doubt that they leave out."""
    outcomes = {True: "Passed", False: "Failed", None: "Undecided"}
    several = run.comparisons if len(run.comparisons) > 1 else ()
    whose = {c.candidate: f" for {side_names(run, c)[1]}" for c in several}
    gates = [
        f"{outcomes[gate.passed]} --{gate.name}{whose.get(gate.result, '')}: {gate.message}"
        for gate in run.gates
    ]
    verdicts = [comparison_sentence(run, comparison) for comparison in run.comparisons]
    doubts = (notice.message for notice in run.warnings if notice.code == Code.UNLIKE_INPUTS)
    flaws = (
        f"{side_names(run, comparison)[1]}: {notice.message}"
        for comparison in run.comparisons
        for notice in run.results[comparison.candidate].warnings
        if notice.code in (Code.TWO_SPEEDS, Code.MEMORY_GROWS)
    )
    return [*verdicts, *doubts, *flaws, *gates, *_what_was_allowed(run)]
