"""The `compare`, `selftest` and `export` commands."""

from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import inferdyno
from inferdyno.cli.flags import shared, takes
from inferdyno.cli.output import measure_and_show, near, progress_display, say, show, show_json
from inferdyno.features.compare.render.terminal import show_comparisons, show_selftest
from inferdyno.measuring.flags import Flag, grouped_flags
from inferdyno.measuring.options import FLAGS, LoadOptions
from inferdyno.render.terminal import plain
from inferdyno.spec.results import PAGE
from inferdyno.spec.selftest import Neighbour

_VERDICT = grouped_flags(
    "Verdict",
    metric=Flag(
        list[str],
        "What can fail the change: typical, mean, p90, p99, cold-start, memory or first-token. "
        "Default: typical and mean, and first-token for language models.",
        role="words",
    ),
    margin=Flag(
        float,
        "The change that counts, in percent. Default: 2 for typical, and 5 for the mean.",
        role="percent",
    ),
    max_latency=Flag(float, "Fail if the candidate's typical latency is over this many ms."),
    max_memory=Flag(float, "Fail if the candidate's peak memory is over this many MiB."),
    same_outputs=Flag(bool, "Fail if the two sides' outputs differ."),
    allow_undecided=Flag(bool, "Let an undecided verdict pass, if it has an interval."),
    explain=Flag(
        bool, "After a slower verdict, profile both sides and name the layers that lost the time."
    ),
    markdown=Flag(Path, "Write a summary for a pull request to this file.", role="output"),
    junit=Flag(Path, "Write JUnit XML to this file.", role="output"),
)
_SELFTEST = grouped_flags(
    "Flags",
    hardware=Flag(
        bool,
        "Instead, check every device's outputs, placement, waiting and clock, and write a report.",
    ),
    trials=Flag(int, "How many times to make each of the two comparisons. Default: 5."),
    neighbour=Flag(
        Neighbour,
        "Start a process that streams over memory, in bursts or without rest.",
        alias="--neighbor",
    ),
    layers=Flag(
        int, "The model's length. The slowdown is one more layer: 5% on the default of 20."
    ),
    margin=Flag(float, "As for compare, in percent. Default: 2.", role="percent"),
    engine=Flag(str, "Default: onnxruntime."),
    device=Flag(str, "Default: cpu."),
    threads=Flag(int, FLAGS["threads"].help),
    env=Flag(str, FLAGS["env"].help),
    time=Flag(float, "A cap on each comparison, in seconds."),
    seed=Flag(int, "For the neighbour's bursts and the order of turns."),
    run_dir=FLAGS["run_dir"],
)


_SIDES = grouped_flags(
    "Sides",
    git=Flag(str, "Take the base from this revision of the one source, as in main.", role="name"),
)


_LANGUAGE = grouped_flags(
    "Language models",
    prompt_tokens=Flag(int, "The length of each prompt. Default: 128."),
    new_tokens=Flag(int, "The length of each reply. Default: 128."),
)


@takes(_SIDES, _VERDICT, _LANGUAGE, shared(LoadOptions))
def compare(base: str | None = None, candidate: str | None = None, /, **flags: Any) -> int:
    """Did this change make it slower? For CI.

    Exit status: 0 equivalent or faster; 1 slower, or a gate failed; 2 bad input; 3 undecided;
    4 a side gave no valid result.

    Parameters
    ----------
    base
        A model, a folder of models, or FILE.py:NAME for your own function.
    candidate
        Another. Leave it out to compare two values of one flag, as in --env old new.
    """
    return measure_and_show(inferdyno.compare, show_comparisons, base, candidate, **flags)


def _selftest_hardware(as_json: bool, flags: dict[str, Any]) -> int:
    """Not through `inferdyno.selftest`, which imports SciPy."""
    from inferdyno.features.hardware.api import selftest_hardware
    from inferdyno.features.hardware.render import report_text

    with progress_display() as progress:
        test = selftest_hardware(progress=progress, **flags)
    if as_json:
        show_json(test.to_dict())
    else:
        show(map(plain, report_text(test).splitlines()))
    say(f"Report: {near(test.report)}")
    return test.exit_status


@takes(_SELFTEST)
def selftest(**flags: Any) -> int:
    """What can this machine resolve? Compares a model with itself and with a known slowdown."""
    as_json = flags.pop("json", False)
    if flags.pop("hardware", False):
        return _selftest_hardware(as_json, flags)
    with progress_display() as progress:
        test = inferdyno.selftest(hardware=False, progress=progress, **flags)
    if as_json:
        show_json(test.to_dict())
    else:
        show(show_selftest(test))
    say(f"Report: {Path(near(str(test.run.run_dir)), PAGE)}")
    return test.run.exit_status


def export(
    *runs: str,
    format: Literal["bencher", "github-benchmark"],
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
) -> None:
    """Finished runs as the JSON that Bencher or github-action-benchmark reads.

    Parameters
    ----------
    runs
        Run folders. A comparison gives its ratios, and any other run its latencies.
    format
        Who will read it.
    output
        The file to write. Default: standard output.
    """
    exported = inferdyno.export(*runs, format=format, output=output)
    for reason in exported.left_out:
        say(f"Left out: {reason}", "yellow")
    if output is None:
        show_json(exported.document)


COMMANDS = {"compare": compare, "selftest": selftest, "export": export}
