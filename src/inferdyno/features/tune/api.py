"""`inferdyno tune`: what is the best way to run it, within my limits?"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack, get_args

from inferdyno.features.energy.passes import metering_s
from inferdyno.features.eval.labelled import preprocessing_flags
from inferdyno.features.eval.tasks import task_flag
from inferdyno.features.tune.candidates import add_candidates
from inferdyno.features.tune.export import write_pick
from inferdyno.features.tune.subjects import Scoring, batched_models, model_to_score
from inferdyno.measuring.flags import as_tuple, require_choice, require_positive
from inferdyno.measuring.measure import Request, measure
from inferdyno.measuring.options import AnyPath, LoadOptions, Settings, check_options, load_method
from inferdyno.measuring.planner import Planner
from inferdyno.measuring.sources import is_module, source_text
from inferdyno.spec.errors import UsageError
from inferdyno.spec.load import Load
from inferdyno.spec.plan import Case, Goal, Plan
from inferdyno.spec.results import Run
from inferdyno.spec.search import Objective, Search

DEFAULT_ACCURACY_DROP = 1.0
_TURNS = {"rounds": 8, "turns_s": 0.3, "probe_s": 0.25, "probe_calls": 100, "patience_s": 0.5}


def _share_scores(cases: Sequence[Case]) -> tuple[Case, ...]:
    """Threads and options move a result by rounding alone, so one case is scored for them all."""
    firsts: dict[object, int] = {}
    shared = []
    for index, case in enumerate(cases):
        target = case.target
        key = (case.environment, target.engine, target.device, target.precision, target.recipe)
        first = firsts.setdefault(key, index) if case.refusal is None else index
        shared.append(replace(case, scored_as=None if first == index else first))
    return tuple(shared)


def _check(search: Search, data: object, batch: Sequence[int], rate: Sequence[float]) -> None:
    require_choice("objective", search.objective, get_args(Objective))
    require_positive("--max-accuracy-drop", search.max_accuracy_drop, or_zero=True)
    require_positive("--max-memory", search.max_memory_mib)
    require_positive("--max-p99", search.max_p99_ms)
    for size in batch:
        require_positive("--batch", size)
    require_positive("--min-map", search.min_map, or_zero=True)
    if search.min_map is not None and search.min_map > 1:
        raise UsageError(f"--min-map is {search.min_map:g}. Give mAP from 0 to 1, such as 0.26.")
    if search.checks_accuracy and data is None:
        flag = "--max-accuracy-drop" if search.min_map is None else "--min-map"
        raise UsageError(f"{flag} needs samples to score. Add --data.")
    if batch and data:
        raise UsageError("--data scores one sample at a time. Drop --batch.")
    if rate and search.objective == "throughput":
        raise UsageError("--rate fixes the throughput. Drop it, or use --objective latency.")
    if len(rate) > 1:
        raise UsageError("A search is for one --rate. Give one, or sweep them with `run`.")


def _check_for_rate(max_p99: float | None, options: Mapping[str, Any]) -> None:
    """Ahead of the shared checks, which would ask for the --rate that this refuses."""
    if given := [
        name for name in ("rate", "arrivals", "deadline") if options.get(name) is not None
    ]:
        raise UsageError(
            "--objective rate finds the rate itself, for Poisson arrivals and within --max-p99. "
            f"Drop --{given[0]}."
        )
    if max_p99 is None:
        raise UsageError("--objective rate needs a limit on latency. Add one, as in --max-p99 50.")


def _load(settings: Settings, search: Search) -> Load | None:
    """A search for the highest rate screens flat out, and its policy paces the finals."""
    if search.objective == "rate":
        return Load(poisson=True, deadline_ms=search.max_p99_ms)
    return settings.method().load or (Load() if search.objective == "throughput" else None)


def tune(
    model: AnyPath | Any = None,
    *,
    objective: Objective = "latency",
    data: AnyPath | None = None,
    samples: int | None = None,
    max_accuracy_drop: float | None = None,
    max_memory: float | None = None,
    max_p99: float | None = None,
    batch: int | Sequence[int] = (),
    exhaustive: bool = False,
    resize: int | None = None,
    crop: int | None = None,
    interpolation: str | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    bgr: bool = False,
    annotations: AnyPath | None = None,
    min_map: float | None = None,
    task: str | None = None,
    **options: Unpack[LoadOptions],
) -> Run:
    """Search engines, devices, precisions, threads, batches and options. Flags narrow the search.

    `max_accuracy_drop` is in points (default 1) of top-1 or mAP on `data`; without labels, of the
    agreement on the top class or of the cosine. `min_map` is a floor from 0 to 1, `max_memory` is
    in MiB and `max_p99` in ms. The objective `rate` is the most Poisson arrivals a second that keep
    within `max_p99`. `data`, `annotations`, `samples`, `task` and the preprocessing are as for
    `eval`. `Run.best` is the pick and `Run.tuning` the reasons. The model, its recipe and a script
    go into the run folder's `ship/`.
    """
    if objective == "rate":
        _check_for_rate(max_p99, options)
    settings = check_options(options, LoadOptions)
    limited = max_accuracy_drop is not None or min_map is not None
    given = data or (limited and settings.input_data) or None
    drop = DEFAULT_ACCURACY_DROP if data and not limited else max_accuracy_drop
    search = Search(objective, drop, max_memory, max_p99, exhaustive, min_map=min_map)
    sizes = as_tuple(batch)
    _check(search, given, sizes, settings.rate)
    require_positive("--samples", samples)
    flags = preprocessing_flags(resize, crop, interpolation, mean, std, bgr) | task_flag(task)
    if given is None and (flags or samples or annotations):
        raise UsageError(
            "--samples, --annotations, --task and the preprocessing are for scoring. Add --data."
        )
    if given is not None and not is_module(model):
        settings = settings.ignoring("the inputs are the samples", "example_inputs")
    if settings.shard:
        raise UsageError("A search is one group, which cannot be divided. Drop --shard.")
    if objective == "rate" and settings.turns:
        raise UsageError(
            "Shapes in turn have no rate. Give one shape, or requests of those lengths with "
            "--input-data."
        )
    throughput = objective == "throughput"

    def make_plan(planner: Planner) -> Plan:
        if given is None:
            tested_models = batched_models(planner, model, sizes, throughput)
        else:
            boxes = Path(annotations).expanduser() if annotations else None
            scoring = Scoring(os.fspath(given), boxes, samples, flags, min_map is not None)
            tested_models = [model_to_score(planner, model, scoring)]
        cases, left_out = add_candidates(planner, tested_models, search)
        planner.add_group(cases)
        planner.add_group(cases)
        method = settings.method(**_TURNS)
        if load := _load(settings, search):
            method = replace(method, **load_method(replace(load, whole_cycle=bool(settings.turns))))
        method = replace(method, energy=method.energy or objective == "energy")
        goal = Goal(search=replace(search, defaults_left_out=left_out), give_up_s=3.0)
        plan = planner.finish(method, goal)
        if objective == "energy" and not metering_s(plan):
            raise UsageError(
                "No energy sensor here covers these devices: see `inferdyno doctor`. "
                "Choose another --objective."
            )
        return replace(plan, cases=_share_scores(plan.cases))

    def export(run: Run) -> None:
        if message := write_pick(run):
            settings.progress(message)

    own = {
        "objective": None if objective == "latency" else objective,
        "data": data and os.fspath(data),
        "samples": samples,
        "max_accuracy_drop": max_accuracy_drop,
        "annotations": annotations and os.fspath(annotations),
        "min_map": min_map,
        "max_memory": max_memory,
        "max_p99": max_p99,
        "batch": list(sizes),
        "exhaustive": bool(exhaustive),
        **flags,
    }
    sources = () if model is None else (source_text(model),)
    return measure(Request("tune", settings, sources, own), make_plan, export=export)
