"""`inferdyno selftest`: how far can this machine's verdicts be trusted?"""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from time import monotonic
from typing import Any, Literal, TypedDict, Unpack, get_args, overload

from inferdyno.analysis.merging import merge
from inferdyno.features.compare.api import comparison_goal, planning
from inferdyno.features.hardware.api import selftest_hardware
from inferdyno.host.processes import noisy_neighbour
from inferdyno.measuring.engines import ALL
from inferdyno.measuring.flags import require_choice, require_positive, require_whole
from inferdyno.measuring.measure import Request, measure, write_run_page
from inferdyno.measuring.options import AnyPath, Options, check_options, ignore_progress
from inferdyno.measuring.summary import answered
from inferdyno.models.builtin import write_layer_chain
from inferdyno.spec.errors import UsageError
from inferdyno.spec.hardware import HardwareTest
from inferdyno.spec.plan import Progress
from inferdyno.spec.results import Comparison, ExitStatus, Run
from inferdyno.spec.selftest import Neighbour, SelfTest, Trials
from inferdyno.store.writer import new_parent_folder

_MAX_LAYERS = 1000


def score_trials(
    comparisons: Sequence[Comparison], seconds: Sequence[float], expected: float
) -> Trials:
    """`seconds` is how long each comparison took."""
    verdicts = Counter(comparison.verdict for comparison in comparisons)
    errors = [100 * abs(c.ratio / expected - 1) for c in comparisons if c.ratio]
    widths = [c.detectable for c in comparisons if c.detectable is not None]
    return Trials(
        expected,
        len(comparisons),
        verdicts["equivalent"],
        verdicts["slower"],
        verdicts["faster"],
        verdicts["undecided"],
        sum(c.low <= expected <= c.high for c in comparisons if c.low and c.high),
        statistics.median(errors) if errors else None,
        statistics.median(widths) if widths else None,
        statistics.median(seconds),
    )


def _joined(runs: Sequence[Run], folder: str, request: Request) -> Run:
    measured = all(run.exit_status != ExitStatus.NO_RESULT for run in runs)
    return replace(
        merge(runs),
        machine=runs[0].machine,
        warnings=runs[0].warnings,
        run_dir=folder,
        command="selftest",
        repeat=request.repeat(),
        arguments=request.arguments(),
        exit_status=ExitStatus.FINE if measured else ExitStatus.NO_RESULT,
    )


class _Target(TypedDict, total=False):
    engine: str | None
    device: str | None
    threads: int | None
    env: AnyPath | None
    run_dir: AnyPath | None
    progress: Callable[[Progress], None] | None


@overload
def selftest(*, hardware: Literal[True], **target: Unpack[_Target]) -> HardwareTest: ...
@overload
def selftest(
    *,
    trials: int = ...,
    neighbour: Neighbour = ...,
    layers: int = ...,
    margin: float | None = ...,
    time: float | None = ...,
    seed: int = ...,
    hardware: Literal[False] = ...,
    **target: Unpack[_Target],
) -> SelfTest: ...
def selftest(
    *,
    trials: int = 5,
    neighbour: Neighbour = "none",
    layers: int = 20,
    margin: float | None = None,
    engine: str | None = None,
    device: str | None = None,
    threads: int | None = None,
    env: AnyPath | None = None,
    time: float | None = None,
    seed: int = 0,
    run_dir: AnyPath | None = None,
    progress: Callable[[Progress], None] | None = None,
    hardware: bool = False,
) -> SelfTest | HardwareTest:
    """Compare a chain of `layers` convolutions with itself, and with one a layer longer.

    Each comparison is made `trials` times, with `time` as its cap, beside a `neighbour` that
    streams over memory: `none`, `bursty` or `constant`. Each trial's run folder goes in `run_dir`.

    With `hardware`, check every device of every installed engine instead, or those named.
    """
    target: dict[str, Any] = {"engine": engine, "device": device, "threads": threads, "env": env}
    flags = {"trials": trials, "neighbour": neighbour, "layers": layers, "margin": margin}
    if hardware:
        given, usual = {**flags, "time": time, "seed": seed}, selftest.__kwdefaults__ or {}
        changed: dict[str, Any] = {
            name: value for name, value in given.items() if value != usual[name]
        }
        return selftest_hardware(**target, run_dir=run_dir, progress=progress, **changed)
    require_positive("--trials", trials)
    require_whole("--layers", layers, 1, _MAX_LAYERS)
    require_choice("neighbour", neighbour, get_args(Neighbour))
    if engine == ALL:
        raise UsageError("selftest measures one engine. Name one with --engine.")
    settings = check_options(
        {**target, "time": time, "seed": seed, "run_dir": run_dir, "progress": progress}, Options
    )
    goal = comparison_goal(margin)

    runs: list[Run] = []
    seconds: list[float] = []
    with (
        new_parent_folder(settings.run_dir, "selftest") as folder,
        noisy_neighbour(neighbour, seed),
    ):
        base, longer = (write_layer_chain(count, folder) for count in (layers, layers + 1))
        for number, candidate in enumerate([base, longer] * trials):
            left_s = statistics.fmean(seconds) * (2 * trials - number) if seconds else None
            settings.progress(Progress(f"Comparison {number + 1} of {2 * trials}", left_s))
            place = folder / f"trial-{number + 1}"
            trial = replace(settings, seed=seed + number, run_dir=place, progress=ignore_progress)
            sides, started = (str(base), str(candidate)), monotonic()
            request = Request("compare", trial, sides, {"margin": margin})
            runs.append(measure(request, planning(sides, trial, goal), page=False))
            seconds.append(monotonic() - started)
            if number == 0 and (failed := [r for r in runs[0].results if r.status != "ok"]):
                raise UsageError(f"The test model cannot run on that target. {failed[0].reason}")

    run = answered(_joined(runs, str(folder), Request("selftest", settings, (), flags)))
    write_run_page(run, settings.progress)
    same = score_trials(run.comparisons[::2], seconds[::2], 1.0)
    slowed = score_trials(run.comparisons[1::2], seconds[1::2], (layers + 1) / layers)
    return SelfTest(neighbour, run.comparisons[0].margin, same, slowed, run)
