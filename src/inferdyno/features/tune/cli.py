"""The `tune` command."""

from pathlib import Path
from typing import Any

import inferdyno
from inferdyno.cli.flags import shared, takes
from inferdyno.cli.output import measure_and_show
from inferdyno.features.eval.cli import PREPROCESSING, TASK
from inferdyno.features.tune.render_terminal import show_tuning
from inferdyno.measuring.flags import Flag, grouped_flags
from inferdyno.measuring.options import LoadOptions
from inferdyno.spec.search import Objective

_SEARCH = grouped_flags(
    "Search",
    objective=Flag(
        Objective, "Default: latency. rate is the most Poisson arrivals a second within --max-p99."
    ),
    data=Flag(
        str,
        "Samples as for eval, with labels or without. Without any, no lossy precision is picked.",
    ),
    annotations=Flag(Path, "COCO's JSON or YOLO's data.yaml, for a detector."),
    samples=Flag(int, "How many of them to score. Default: 1000."),
    max_accuracy_drop=Flag(
        float,
        "In points of top-1 or mAP; without labels, of top-class agreement or the cosine. "
        "Default with --data: 1.",
    ),
    min_map=Flag(float, "A floor on a detector's mAP, from 0 to 1."),
    max_memory=Flag(float, "Peak memory, in MiB."),
    max_p99=Flag(float, "The 99th percentile of latency, in ms."),
    batch=Flag(
        list[int], "Sizes to try for a free batch. Default for throughput: 1 and 8.", role="words"
    ),
    exhaustive=Flag(bool, "Drop no candidate early."),
)


@takes(_SEARCH, TASK, PREPROCESSING, shared(LoadOptions))
def tune(model: str | None = None, /, **flags: Any) -> int:
    """What is the best way to run it, within my limits?

    Target flags narrow the search, and --tolerance limits the output error. The pick and a script
    that runs it go into the run folder's ship/. Exit status 1: nothing is within the limits.

    Parameters
    ----------
    model
        As for run. Default: a built-in ResNet-18.
    """
    return measure_and_show(inferdyno.tune, show_tuning, model, **flags)


COMMANDS = {"tune": tune}
