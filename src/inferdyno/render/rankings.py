"""Model results in the groups that were measured in turns, each with a name of its own."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from inferdyno.render.cases import (
    date_text,
    grouped,
    rate_text,
    target_labels,
    valid_time_ms,
)
from inferdyno.render.origins import run_origin
from inferdyno.render.wording import clipped, listed
from inferdyno.spec.results import Result, Run

_LONGEST_TITLE = 50


@dataclass(frozen=True)
class Entry:
    """One valid result."""

    label: str
    result: Result
    time_ms: float


@dataclass(frozen=True)
class Ranking:
    """The valid results of one group, fastest first."""

    title: str
    entries: tuple[Entry, ...]


def rankings(runs: Sequence[Run]) -> list[Ranking]:
    """Every group of model results that holds a valid one, in the order of `runs`."""
    titles, entries = [], []
    for run in (run for run in runs if not run.history):  # Its rows did not all take turns.
        timed = [
            (i, r) for i, r in enumerate(run.results) if r.kind == "model" and valid_time_ms(r)
        ]
        groups = grouped(
            timed, lambda pair: pair[1].model if pair[1].group is None else pair[1].group
        )
        for members in groups.values():
            title = _few([result.model for _, result in members])
            title += f" at {rate}" if (rate := rate_text(members[0][1])) else ""
            titles.append(f"{title} ({run_name(run)})" if len(runs) > 1 else title)
            entries.append(_entries(run, dict(members)))
    return [Ranking(*pair) for pair in zip(numbered(titles), entries, strict=True)]


def side_labels(results: Sequence[Result]) -> list[str]:
    """Target labels, with the model's name where the results are of several."""
    several = len({result.model for result in results}) > 1
    return [
        f"{result.model}: {label}" if several else label
        for result, label in zip(results, target_labels(results), strict=True)
    ]


def machine_name(run: Run) -> str:
    """Or their number, where it has results of several."""
    systems = {result.system for result in run.results}
    if len(systems) > 1:
        return f"{len(systems)} machines"
    return "".join(systems) or (run.machine.system if run.machine else "")


def run_name(run: Run) -> str:
    """Its command and models, its label and commit, its machine and its start."""
    subjects = [r.operator or r.model for r in run.results if not r.library]
    if run.history:
        subjects = list(run.arguments.get("models", ()))
    subject = _few(subjects or [profile.name for profile in run.profiles])
    # Only operator sweeps are imported, or joined into a run with no command.
    command = (run.command or ("ops" if run.results else "")).replace("-", " ")
    what = f"{command} {clipped(subject, _LONGEST_TITLE)}".strip()
    parts = (what, run_origin(run), machine_name(run), date_text(run.started))
    return ", ".join(filter(None, parts))


def attributed(runs: Sequence[Run], source: Callable[[Run], str]) -> tuple[str, ...]:
    """The runs' answers as one. Where there are several, each sentence says whose it is."""
    return tuple(
        f"{source(run)}: {text}" if len(runs) > 1 else text for run in runs for text in run.answer
    )


def numbered(names: Sequence[str]) -> list[str]:
    """The names, with a number after each one that is not the only of its kind."""
    totals, seen = Counter(names), Counter[str]()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(f"{name} #{seen[name]}" if totals[name] > 1 else name)
    return distinct


def _few(names: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(names))
    is_short = len(distinct) < 3 or len(listed(distinct)) <= _LONGEST_TITLE
    return listed(distinct) if is_short else f"{distinct[0]} and {len(distinct) - 1} more"


def _entries(run: Run, results: dict[int, Result]) -> tuple[Entry, ...]:
    roles = {pair.base: " (base)" for pair in run.comparisons}
    roles |= {pair.candidate: " (candidate)" for pair in run.comparisons}
    labels = [
        label + roles.get(index, "")
        for index, label in zip(results, side_labels(list(results.values())), strict=True)
    ]
    entries = [
        Entry(label, result, valid_time_ms(result) or 0)
        for label, result in zip(numbered(labels), results.values(), strict=True)
    ]
    return tuple(sorted(entries, key=lambda entry: entry.time_ms))
