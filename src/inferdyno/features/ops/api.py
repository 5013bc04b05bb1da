"""`inferdyno ops`: how does each operator scale on each engine?"""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from inferdyno.features.ops.render.files import write_operator_csv
from inferdyno.features.ops.render.latex import sweep_tables
from inferdyno.host.conditions import is_virtual
from inferdyno.measuring.engines import ALL
from inferdyno.measuring.flags import as_tuple, require_positive
from inferdyno.measuring.inputs import ModelUnderTest
from inferdyno.measuring.measure import Request, measure
from inferdyno.measuring.options import AnyPath, Options, check_options
from inferdyno.measuring.planner import Choice, Planner
from inferdyno.models.operators.cases import OperatorCase, ceiling_cases
from inferdyno.models.operators.grids import select_operators
from inferdyno.models.operators.workloads import operator_workloads, too_large
from inferdyno.render.latex import write_run_tables
from inferdyno.render.writing import check_writable
from inferdyno.spec.codes import Code
from inferdyno.spec.machine import ASSUMED_CACHE_MIB
from inferdyno.spec.operator_csv import DEFAULT_FILE
from inferdyno.spec.plan import Failure, Goal, Plan, Progress
from inferdyno.spec.results import Run
from inferdyno.spec.target import Notice
from inferdyno.spec.workload import Artifact, Workload

_GOAL = Goal(half_width=0.05, min_processes=3, give_up_s=1.2)


def _usable(planner: Planner) -> list[Choice]:
    """`--engine all` mentions an absent engine once, rather than on every shape."""
    usable = []
    for choice in planner.choices(["onnx"], planner.settings):
        info = planner.engines.describe(choice.offer)
        engines = planner.settings.engine
        if isinstance(info, Failure) and ALL in engines and choice.offer.traits.name not in engines:
            notice = Notice(Code.ENGINE_UNAVAILABLE, info.reason)
            planner.notices += [] if notice in planner.notices else [notice]
        else:
            usable.append(choice)
    return usable


def _unbuilt(case: OperatorCase) -> Workload:
    reason = too_large(case)
    return Workload(
        model=case.name,
        sha256="",
        size_bytes=0,
        source=Artifact("", "onnx", "fp32", ()),
        input_files=(),
        flops=case.flops,
        bytes_moved=case.bytes_moved,
        operator=case.operator,
        config=dict(case.config),
        notices=(Notice(Code.TOO_LARGE, reason),) if reason else (),
    )


def _plan_shapes(
    planner: Planner, cases: Sequence[OperatorCase], ceilings: Sequence[OperatorCase]
) -> None:
    settings, choices = planner.settings, _usable(planner)
    everything = [*cases, *ceilings]
    settings.progress(Progress("Building the operators"))
    workloads = (
        map(_unbuilt, everything)
        if settings.dry_run
        else operator_workloads(everything, seed=settings.seed, folder=planner.writer.scratch)
    )
    for number, built in enumerate(workloads):
        workload = planner.add_model(ModelUnderTest(built))
        reasons = (notice.message for notice in built.notices if notice.code == Code.TOO_LARGE)
        refusal = next((Failure("skipped", reason) for reason in reasons), None)
        role = "result" if number < len(cases) else "ceiling"
        planner.add_group(
            [planner.add_case(workload, c, refusal=refusal, role=role) for c in choices]
        )


def ops(
    *,
    operators: str | Sequence[str] = (),
    grid: AnyPath | None = None,
    output: AnyPath | None = DEFAULT_FILE,
    warmup: int | None = None,
    benchmark: int | None = None,
    **options: Unpack[Options],
) -> Run:
    """Time single operators over a grid of shapes, and this machine's ceilings.

    `operators` are groups or operators (default: all). `grid` is `default`, `full` or a file of
    shapes. `output` is the CSV file to write, or None for none; a sweep that measures nothing
    leaves it alone. `warmup` fixes the warm-up calls
    in each process, and `benchmark` the timed calls of each case.
    """
    settings = check_options(options, Options)
    require_positive("--warmup", warmup, or_zero=True)
    require_positive("--benchmark", benchmark)
    names, grid_name = [name.lower() for name in as_tuple(operators)], grid and os.fspath(grid)
    if output is not None and not settings.dry_run:
        check_writable(Path(output))

    def make_plan(planner: Planner) -> Plan:
        cache_bytes = int((planner.machine.cache_mib or ASSUMED_CACHE_MIB) * 2**20)
        cases = select_operators(names or ["all"], grid_name or "default")
        _plan_shapes(planner, cases, ceiling_cases(cache_bytes))
        method = settings.method(
            slice_s=0.003,
            rewarm_s=0.003,
            rounds=2,
            turns_s=0.1,
            patience_s=0.1,
            probe_calls=60,
            probe_s=0.03,
            shared_workers=True,
            canary=is_virtual(),
            warmup_calls=warmup,
            timed_calls=benchmark,
        )
        return planner.finish(method, _GOAL)

    flags = {
        "operators": names,
        "grid": grid_name,
        "warmup": warmup,
        "benchmark": benchmark,
    }

    def export(run: Run) -> None:
        write_run_tables(run, (table for _, table in sweep_tables(run)))
        if output is not None and run.finished and any(r.status == "ok" for r in run.results):
            write_operator_csv([run], Path(output))

    return measure(Request("ops", settings, (), flags), make_plan, export=export)
