"""The `ops` command."""

from pathlib import Path
from typing import Any

import inferdyno
from inferdyno.cli.flags import shared, takes
from inferdyno.cli.output import measure_and_show
from inferdyno.features.ops.render.terminal import show_sweep
from inferdyno.measuring.flags import Flag, grouped_flags
from inferdyno.measuring.options import Options
from inferdyno.spec.operator_csv import DEFAULT_FILE

_SWEEP = grouped_flags(
    "Sweep",
    operators=Flag(
        list[str],
        "conv, matmul, pool, activation, batchnorm, layernorm, softmax, attention, or all "
        "(default).",
        role="words",
        alias="-op",
    ),
    grid=Flag(
        str, "default (about 110 shapes), full (162 larger ones), or your own file of shapes."
    ),
    output=Flag(
        Path, f"The CSV file to write. Default: {DEFAULT_FILE}.", role="output", alias="-o"
    ),
    warmup=Flag(int, "Fix the number of warm-up calls in each process."),
    benchmark=Flag(int, "Fix the number of timed calls of each case."),
)


@takes(_SWEEP, shared(Options))
def ops(**flags: Any) -> int:
    """How does each operator scale on each engine?"""
    usual: dict[str, Any] = {} if flags.get("dry_run") else {"output": DEFAULT_FILE}
    return measure_and_show(inferdyno.ops, show_sweep, **usual | flags)


COMMANDS = {"ops": ops}
