"""The commands that measure: run, compare, ops and selftest."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

import inferdyno
from inferdyno.cli.calling import measure_and_show, near
from inferdyno.cli.flags import (
    RUN,
    InputFlags,
    Json,
    LoadFlags,
    RunFlags,
    TargetFlags,
    UngroupedJson,
    options_of,
)
from inferdyno.cli.output import progress_display, say, show, show_json
from inferdyno.render.terminal_machine import show_selftest
from inferdyno.spec.results import PAGE
from inferdyno.spec.selftest import Neighbour

_VERDICT = Group("Verdict", sort_key=-1)
_SWEEP = Group("Sweep", sort_key=-1)


def run(
    *models: str,
    target: TargetFlags | None = None,
    load: LoadFlags | None = None,
    inputs: InputFlags | None = None,
    limits: RunFlags | None = None,
    warmup: Annotated[int | None, Parameter(group=RUN)] = None,
    json: Json = False,
) -> int:
    """How fast is this model on each engine here?

    By default: every installed engine that reads the file, on every device it finds. Naming an
    engine converts what it cannot read.

    Parameters
    ----------
    models
        Files, hf:OWNER/REPO/FILE, timm:NAME, torchvision:NAME or NAME=FILE,FILE.
        Default: a built-in ResNet-18.
    warmup
        Warm-up calls in each process. Default: as many as it is seen to need.
    """
    return measure_and_show(
        inferdyno.run, json, *models, warmup=warmup, **options_of(target, load, inputs, limits)
    )


def compare(
    base: str | None = None,
    candidate: str | None = None,
    /,
    *,
    margin: Annotated[float | None, Parameter(group=_VERDICT)] = None,
    max_latency: Annotated[float | None, Parameter(group=_VERDICT)] = None,
    max_memory: Annotated[float | None, Parameter(group=_VERDICT)] = None,
    same_outputs: Annotated[bool, Parameter(group=_VERDICT)] = False,
    allow_undecided: Annotated[bool, Parameter(group=_VERDICT)] = False,
    explain: Annotated[bool, Parameter(group=_VERDICT)] = False,
    markdown: Annotated[Path | None, Parameter(group=_VERDICT)] = None,
    junit: Annotated[Path | None, Parameter(group=_VERDICT)] = None,
    target: TargetFlags | None = None,
    load: LoadFlags | None = None,
    inputs: InputFlags | None = None,
    limits: RunFlags | None = None,
    json: Json = False,
) -> int:
    """Did this change make it slower? For CI.

    Exit status: 0 equivalent or faster; 1 slower, or a gate failed; 2 bad input; 3 undecided;
    4 a side gave no valid result.

    Parameters
    ----------
    base
        A model, or a folder of models.
    candidate
        Another. Leave it out to compare two values of one flag, as in --env old new.
    margin
        The change that counts, in percent. Default: 2.
    max_latency
        Fail if the candidate's typical latency is over this many ms.
    max_memory
        Fail if the candidate's peak memory is over this many MiB.
    same_outputs
        Fail if the two sides' outputs differ.
    allow_undecided
        Let an undecided verdict pass.
    explain
        After a slower verdict, profile both sides and name the layers that lost the time.
    markdown
        Write a summary for a pull request to this file.
    junit
        Write JUnit XML to this file.
    """
    gates = {"max_latency": max_latency, "max_memory": max_memory, "same_outputs": same_outputs}
    options: dict[str, Any] = {
        "margin": margin,
        "allow_undecided": allow_undecided,
        "explain": explain,
        **gates,
    }
    options |= {"markdown": markdown, "junit": junit, **options_of(target, load, inputs, limits)}
    return measure_and_show(inferdyno.compare, json, base, candidate, **options)


def ops(
    *,
    operators: Annotated[list[str] | None, Parameter(alias="-op", group=_SWEEP)] = None,
    grid: Annotated[str | None, Parameter(group=_SWEEP)] = None,
    output: Annotated[Path, Parameter(alias="-o", group=_SWEEP)] = Path("profiling_results.csv"),
    warmup: Annotated[int | None, Parameter(group=_SWEEP)] = None,
    benchmark: Annotated[int | None, Parameter(group=_SWEEP)] = None,
    target: TargetFlags | None = None,
    limits: RunFlags | None = None,
    json: Json = False,
) -> int:
    """How does each operator scale on each engine?

    Parameters
    ----------
    operators
        conv, matmul, pool, activation, batchnorm, layernorm, softmax, attention, or all (default).
    grid
        default (about 110 shapes), full (162 larger ones), or your own file of shapes.
    output
        The CSV file to write. Default: profiling_results.csv.
    warmup
        Fix the number of warm-up calls in each process.
    benchmark
        Fix the number of timed calls of each case.
    """
    sweep: dict[str, Any] = {
        "operators": operators or (),
        "grid": grid,
        "warmup": warmup,
        "benchmark": benchmark,
    }
    return measure_and_show(
        inferdyno.ops, json, output=output, **sweep, **options_of(target, limits)
    )


def selftest(
    *,
    trials: int = 5,
    neighbour: Annotated[Neighbour, Parameter(alias="--neighbor")] = "none",
    layers: int = 20,
    margin: float | None = None,
    engine: str | None = None,
    device: str | None = None,
    threads: int | None = None,
    env: str | None = None,
    time: float | None = None,
    seed: int = 0,
    run_dir: Path | None = None,
    json: UngroupedJson = False,
) -> int:
    """What can this machine resolve? Compares a model with itself and with a known slowdown.

    Parameters
    ----------
    trials
        How many times to make each of the two comparisons. Default: 5.
    neighbour
        Start a process that streams over memory, in bursts or without rest.
    layers
        The model's length. The slowdown is one more layer: 5% on the default of 20.
    margin
        As for compare, in percent. Default: 2.
    engine
        Default: onnxruntime.
    device
        Default: cpu.
    threads
        Default: the cores that this process may use.
    env
        A managed environment's name, or a Python's path.
    time
        A cap on each comparison, in seconds.
    seed
        For the neighbour's bursts and the order of turns.
    run_dir
        Default: a new folder under inferdyno-runs/.
    """
    with progress_display() as progress:
        test = inferdyno.selftest(
            trials=trials, neighbour=neighbour, layers=layers, margin=margin, engine=engine,
            device=device, threads=threads, env=env, time=time, seed=seed, run_dir=run_dir,
            progress=progress,
        )  # fmt: skip
    if json:
        show_json(test.to_dict())
    else:
        show(show_selftest(test))
    say(f"Report: {Path(near(str(test.run.run_dir)), PAGE)}")
    return test.run.exit_status
