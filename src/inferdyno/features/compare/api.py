"""`inferdyno compare`: did this change make it slower?"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any, Unpack

from inferdyno.analysis.verdicts import COMPARISON_LOOKS
from inferdyno.features.compare.render.exports import comparison_junit, comparison_markdown
from inferdyno.features.generate.options import Lengths, checked_lengths
from inferdyno.features.generate.planning import plan_comparison
from inferdyno.features.profile.api import with_source_nodes
from inferdyno.features.profile.render.exports import write_profile_files
from inferdyno.measuring.engines import ALL
from inferdyno.measuring.flags import as_tuple, require_choice, require_positive
from inferdyno.measuring.inputs import ModelUnderTest, prepare_models
from inferdyno.measuring.measure import Request, measure
from inferdyno.measuring.options import (
    AnyPath,
    LoadOptions,
    Settings,
    check_options,
    refuse_language_values,
)
from inferdyno.measuring.planner import Choice, Planner
from inferdyno.measuring.revisions import Versioned
from inferdyno.measuring.sources import is_module, source_text
from inferdyno.models.functions import as_source
from inferdyno.models.language.opening import is_built_language_model
from inferdyno.models.published.opening import is_published
from inferdyno.models.sources import MODEL_SUFFIXES
from inferdyno.render.writing import check_writable, write_whole
from inferdyno.spec.codes import Code
from inferdyno.spec.errors import LanguageModelError, UsageError
from inferdyno.spec.plan import USUAL_PROCESSES, Goal, Method, Plan
from inferdyno.spec.quantizing import MIXED
from inferdyno.spec.results import MetricName, Run
from inferdyno.spec.target import Notice
from inferdyno.store.journal import is_run_folder

DEFAULT_MARGIN = 2.0
_GIVE_UP_S = 30.0
_MARGINS: dict[MetricName, float] = {
    "typical": DEFAULT_MARGIN,
    "mean": 5.0,
    "p90": 5.0,
    "p99": 10.0,
    "cold-start": 10.0,
    "memory": 2.0,
    "first-token": 5.0,
}
"""The noisier a metric is, the wider its margin."""
_FINE_TURNS = {
    "slice_s": 0.002,
    "rewarm_s": 0.0015,
    "rounds": 96,
    "fewest_rounds": 6,
    "luck": 0.005,
}
"""The closer two slices are in time, the more of the machine's noise they share."""
_FOR_OWN_CODE = {"luck": 0.02, "trim": 0.2}
"""Where its arrays fall in memory moves a function more than an engine, and at times by far."""
_MORE_IF_TRIMMED = 2.5
_TURNS_FOR_P99 = {"slice_s": 0.025, "slice_calls": 7, "rounds": 16, "turns_s": 10.0}
"""Each process makes over 100 timed calls."""
_NO_LENGTHS = Lengths()
_TARGET_FLAGS = ("engine", "device", "precision", "recipe", "threads", "env", "concurrency")


def _is_folder(side: Any) -> bool:
    return (
        not is_module(side)
        and Path(side).is_dir()
        and Path(side).suffix.lower() not in MODEL_SUFFIXES
    )


def _refuse_stored(side: Any) -> None:
    if not is_module(side) and (
        is_run_folder(Path(side)) or Path(side).suffix.lower() in (".json", ".csv")
    ):
        raise UsageError(
            f"{side} is not a model. A stored result is no baseline: times from another machine or "
            "another hour give false verdicts. Name both models, and both are measured now."
        )


def _models_in(folder: Path) -> dict[str, Path]:
    files = (p.relative_to(folder) for p in folder.rglob("*") if p.suffix.lower() in MODEL_SUFFIXES)
    shown = (file for file in files if not any(part.startswith(".") for part in file.parts))
    return {file.as_posix(): folder / file for file in shown}


def _pair_folders(base: Path, candidate: Path, notices: list[Notice]) -> list[Any]:
    bases, candidates = _models_in(base), _models_in(candidate)
    shared = sorted(set(bases) & set(candidates))
    if not shared:
        raise UsageError(
            f"{base} and {candidate} have no model of the same name. Check the folders."
        )
    for folder, names in ((base, bases), (candidate, candidates)):
        if alone := names.keys() - shared:
            message = f"Not compared, being only in {folder}: {', '.join(sorted(alone))}."
            notices.append(Notice(Code.UNPAIRED_MODELS, message))
    return [side[name] for name in shared for side in (bases, candidates)]


def _sources(sides: Sequence[Any], notices: list[Notice]) -> list[Any]:
    """Base, candidate, base, candidate... One model stands on both sides."""
    for side in sides:
        _refuse_stored(side)
    folders = [side for side in sides if _is_folder(side)]
    if built := next(filter(is_built_language_model, map(str, folders)), None):
        raise LanguageModelError(built)
    if not all(side in folders and _models_in(Path(side)) for side in sides):
        folders = [side for side in folders if not is_published(side)]
    if not folders:
        return [sides[0], sides[-1]]
    if len(folders) != len(sides):
        other = next(side for side in sides if side not in folders)
        problem = "is not" if is_module(other) or Path(other).exists() else "does not exist"
        raise UsageError(
            f"{folders[0]} is a folder and {other} {problem}. Give two folders or two models."
        )
    return _pair_folders(Path(folders[0]), Path(folders[-1]), notices)


def _split_flag(settings: Settings) -> tuple[Settings, Settings]:
    """With one model, the one flag that has two values makes the two sides."""
    several = [flag for flag in _TARGET_FLAGS if len(getattr(settings, flag)) > 1]
    if len(several) != 1 or len(getattr(settings, several[0])) != 2 or ALL in settings.engine:
        raise UsageError(
            "There must be exactly two sides to compare. Give two models, or one model and two "
            "values of one target flag, as in --threads 1 2 or --env old new."
        )
    sides: list[dict[str, Any]] = [
        {several[0]: (value,)} for value in getattr(settings, several[0])
    ]
    return replace(settings, **sides[0]), replace(settings, **sides[1])


def only_choices(planner: Planner, tested: ModelUnderTest, settings: Settings) -> list[Choice]:
    """Unlike `run`, only the format's own engine and one device are used unless more are named."""
    if MIXED in settings.recipe:
        raise UsageError(
            "--recipe mixed is several models. Name one that `run` lists, such as mixed-4."
        )
    model_format = tested.workload.source.format
    choices = planner.choices([model_format], settings, only_own_engine=True)
    if settings.device:
        return choices
    first_devices = {
        (choice.env, choice.offer.traits.name): choice.device for choice in reversed(choices)
    }
    return [c for c in choices if c.device == first_devices[c.env, c.offer.traits.name]]


def _unlike_inputs(base: ModelUnderTest, candidate: ModelUnderTest) -> list[Notice]:
    shapes = [
        ", ".join(sorted("x".join(map(str, port.shape or ())) for port in workload.source.inputs))
        for workload in (base.workload, candidate.workload)
    ]
    message = (
        f"The sides do different work: {base.workload.model} takes {shapes[0]}, "
        f"and {candidate.workload.model} takes {shapes[1]}."
    )
    return [Notice(Code.UNLIKE_INPUTS, message)] if shapes[0] != shapes[1] else []


def _prepared(sides: Sequence[Any], planner: Planner) -> list[ModelUnderTest]:
    sources = _sources(sides, planner.notices)
    tested = prepare_models(sources, planner.settings, planner.writer, functions=True)
    if len(tested) % (len(sources) * (len(planner.settings.turns) or 1)):
        raise UsageError(
            "Only one side has an encoder and a decoder. Add :encoder or :decoder to its name."
        )
    return tested


def _at_revisions(sides: Sequence[Any], git: str, planner: Planner) -> list[ModelUnderTest]:
    """The base from a revision. The candidate is the working tree, or the end of a range."""
    if len(sides) > 1:
        raise UsageError("With --git the base is the same source at that revision. Name only one.")
    source = Versioned(sides[0])
    first, dots, last = git.partition("..")
    if not first or last.startswith("."):
        raise UsageError(f"--git is {git!r}. Give a revision, such as main, or a range A..B.")
    commits = [
        source.repository.commit(name) for name in [first, *([last or "HEAD"] if dots else [])]
    ]
    state = source.repository.state()
    now = commits[-1].commit if dots else None if state.dirty else state.commit
    if now == commits[0].commit:
        message = f"Both sides are commit {commits[0].short}, so nothing can differ. Check --git."
        planner.notices.append(Notice(Code.SAME_COMMIT, message))
    placed = {
        commit: source.at(commit, planner.writer.scratch) for commit in dict.fromkeys(commits)
    }
    pair = (placed[commits[0]], placed[commits[1]] if dots else source.working())
    models = _prepared([side.source for side in pair], planner)
    return [side.place(tested) for side, tested in zip(itertools.cycle(pair), models, strict=False)]


def planning(
    sides: Sequence[Any],
    settings: Settings,
    goal: Goal,
    *,
    explain: bool = False,
    git: str | None = None,
    lengths: Lengths = _NO_LENGTHS,
    named_metrics: bool = True,
) -> Callable[[Planner], Plan]:
    """How to plan a comparison of one or two models or folders."""

    def make_plan(planner: Planner) -> Plan:
        if not sides:
            raise UsageError("Name the base and the candidate: inferdyno compare BASE CANDIDATE.")
        flags = _split_flag(settings) if len(sides) == 1 and not git else (settings, settings)
        if git and len(settings.env) == 2:  # Each has a build of its own revision.
            flags = (
                replace(settings, env=settings.env[:1]),
                replace(settings, env=settings.env[1:]),
            )
        try:
            tested_models = _at_revisions(sides, git, planner) if git else _prepared(sides, planner)
        except LanguageModelError:
            if git or explain:
                raise UsageError("--git and --explain are not for language models.") from None
            first_token = max(goal.margin or 0, _MARGINS["first-token"])
            margins = (
                goal.margins if named_metrics else {**goal.margins, "first-token": first_token}
            )
            both = list(zip((sides[0], sides[-1]), flags, strict=True))
            return plan_comparison(planner, both, lengths, replace(goal, margins=margins))
        refuse_language_values(settings)
        if lengths != _NO_LENGTHS or "first-token" in goal.margins:
            raise UsageError("--prompt-tokens, --new-tokens and first-token need language models.")
        for pair in zip(tested_models[::2], tested_models[1::2], strict=True):
            first = planner.add_model(pair[0])
            second = first if pair[0] == pair[1] else planner.add_model(pair[1])
            planner.notices += _unlike_inputs(*pair)
            targets = (only_choices(planner, *side) for side in zip(pair, flags, strict=True))
            for below, above in zip(*targets, strict=False):
                if ALL in settings.engine and not below.offer.listing.installed:
                    continue
                # Every side must give a result, so each is a demand of its own.
                base = planner.add_case(first, below, demand=str(len(planner.cases)))
                candidate = planner.add_case(
                    second, above, demand=str(len(planner.cases)), peer=base
                )
                planner.add_group([base, candidate])
        method = comparison_method(settings, goal, tested_models, explain)
        usual = round(goal.usual_processes * (_MORE_IF_TRIMMED if method.trim else 1))
        plan = planner.finish(method, replace(goal, usual_processes=usual))
        return with_source_nodes(plan, planner.writer)

    return make_plan


def comparison_goal(margin: float | None, metrics: Sequence[str] = (), **limits: Any) -> Goal:
    """`margin` is for the metrics named. With none it is for `typical`, and the mean's is no less.

    Raises UsageError for a margin that is no percentage, or an unknown metric.
    """
    if not isinstance(margin, Real | None):
        raise UsageError(f"--margin is {margin!r}. Give a number, in percent, such as 2.")
    if margin is not None and not 0 < margin < 100:
        raise UsageError(f"--margin is {margin:g}. Give a percentage between 0 and 100, such as 2.")
    for name in metrics:
        require_choice("metric", name, list(_MARGINS))
    margins = {name: margin or usual for name, usual in _MARGINS.items() if name in metrics}
    margin = margin or DEFAULT_MARGIN
    return Goal(
        margin=margin,
        margins=margins or {"typical": margin, "mean": max(margin, _MARGINS["mean"])},
        give_up_s=_GIVE_UP_S,
        usual_processes=USUAL_PROCESSES,
        **limits,
    )


def comparison_method(
    settings: Settings, goal: Goal, models: Sequence[ModelUnderTest], explain: bool = False
) -> Method:
    """Fine turns, but for the metrics that need others."""
    turns = _TURNS_FOR_P99 if "p99" in goal.margins else _FINE_TURNS
    if "luck" in turns and any(tested.workload.source.function for tested in models):
        turns = turns | _FOR_OWN_CODE
    cold_starts = COMPARISON_LOOKS[-1] if goal.margins.keys() & {"cold-start", "memory"} else 0
    profile = "if-slower" if explain else "never"
    return settings.method(**turns, profile=profile, cold_starts=cold_starts, forks=True)


def compare(
    base: AnyPath | Any = None,
    candidate: AnyPath | Any = None,
    *,
    git: str | None = None,
    margin: float | None = None,
    metric: str | Sequence[str] = (),
    max_latency: float | None = None,
    max_memory: float | None = None,
    same_outputs: bool = False,
    allow_undecided: bool = False,
    explain: bool = False,
    markdown: AnyPath | None = None,
    junit: AnyPath | None = None,
    prompt_tokens: int | None = None,
    new_tokens: int | None = None,
    **options: Unpack[LoadOptions],
) -> Run:
    """Measure two models, two folders of models, or one model on two targets, together and now.

    A side may also be `FILE.py:NAME`, or an importable function. With `git`, the base is the one
    source at that revision.

    `metric` names what is gated: `typical` and `mean` by default, or `p90`, `p99`, `cold-start` or
    `memory`. `margin` is a percentage (2 for `typical` by default). `max_latency` (ms) and
    `max_memory` (MiB) limit the candidate. `markdown` and `junit` are files to write. The verdicts
    are in `Run.comparisons`, the limits in `Run.gates`, and `Run.exit_status` sums both up. With
    `explain`, both sides of each slower verdict are profiled, and `Run.differences` says which
    layers lost the time.

    Language models are compared as `generate` times them, at `prompt_tokens` and `new_tokens`.
    `typical` is then the time a token, and `first-token` is gated too.
    """
    settings = check_options(options, LoadOptions, language=True)
    if len(settings.rate) > 1:
        raise UsageError("A verdict is for one --rate. Give one, or sweep them with `run`.")
    if git is not None and not (isinstance(git, str) and git):
        raise UsageError(f"--git is {git!r}. Give a revision, such as main, or a range A..B.")
    require_positive("--max-latency", max_latency)
    require_positive("--max-memory", max_memory)
    metrics = [str(name).lower().replace("_", "-") for name in as_tuple(metric or ())]
    goal = comparison_goal(
        margin,
        metrics,
        max_latency_ms=max_latency,
        max_memory_mib=max_memory,
        same_outputs=same_outputs,
        allow_undecided=allow_undecided,
    )
    exports = {
        Path(p): render
        for p, render in ((markdown, comparison_markdown), (junit, comparison_junit))
        if p
    }
    if markdown and junit and Path(markdown).resolve() == Path(junit).resolve():
        raise UsageError(f"--markdown and --junit both name {junit}. Give each its own file.")
    for path in exports:
        check_writable(path)
    sides = [as_source(side) for side in (base, candidate) if side is not None]
    flags = {
        "git": git,
        "margin": margin,
        "metric": metrics,
        "max_latency": max_latency,
        "max_memory": max_memory,
        "same_outputs": bool(same_outputs),
        "allow_undecided": bool(allow_undecided),
        "explain": bool(explain),
        "prompt_tokens": prompt_tokens,
        "new_tokens": new_tokens,
    }
    request = Request("compare", settings, tuple(map(source_text, sides)), flags)

    def export(run: Run) -> None:
        for path, render in exports.items():
            write_whole(path, render(run))
        write_profile_files(run)

    lengths = checked_lengths(prompt_tokens, new_tokens)
    make_plan = planning(
        sides,
        settings,
        goal,
        explain=explain,
        git=git,
        lengths=lengths,
        named_metrics=bool(metrics),
    )
    return measure(request, make_plan, export=export)
