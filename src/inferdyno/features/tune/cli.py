"""The `tune` command."""

from typing import Annotated, Any

from cyclopts import Group, Parameter

import inferdyno
from inferdyno.cli.calling import measure_and_show
from inferdyno.cli.flags import (
    ImageFlags,
    InputFlags,
    Json,
    LoadFlags,
    RunFlags,
    TargetFlags,
    options_of,
)
from inferdyno.features.tune.render import show_tuning
from inferdyno.spec.search import Objective

_SEARCH = Parameter(group=Group("Search", sort_key=-2))


def tune(
    model: str | None = None,
    /,
    *,
    objective: Annotated[Objective, _SEARCH] = "latency",
    data: Annotated[str | None, _SEARCH] = None,
    samples: Annotated[int | None, _SEARCH] = None,
    max_accuracy_drop: Annotated[float | None, _SEARCH] = None,
    max_memory: Annotated[float | None, _SEARCH] = None,
    max_p99: Annotated[float | None, _SEARCH] = None,
    batch: Annotated[list[int] | None, _SEARCH] = None,
    exhaustive: Annotated[bool, _SEARCH] = False,
    images: ImageFlags | None = None,
    target: TargetFlags | None = None,
    load: LoadFlags | None = None,
    inputs: InputFlags | None = None,
    limits: RunFlags | None = None,
    json: Json = False,
) -> int:
    """What is the best way to run it, within my limits?

    Target flags narrow the search, and --tolerance limits the output error. The pick and a script
    that runs it go into the run folder's ship/. Exit status 1: nothing is within the limits.

    Parameters
    ----------
    model
        As for run. Default: a built-in ResNet-18.
    objective
        Default: latency.
    data
        Labelled images, as for eval. Without them no lossy precision is recommended.
    samples
        How many of them to score. Default: 1000.
    max_accuracy_drop
        In points of top-1. Default with --data: 1.
    max_memory
        Peak memory, in MiB.
    max_p99
        The 99th percentile of latency, in ms.
    batch
        Sizes to try for a free batch. Default for throughput: 1 and 8.
    exhaustive
        Drop no candidate early.
    """
    own: dict[str, Any] = {"objective": objective, "data": data, "samples": samples}
    own |= {"max_accuracy_drop": max_accuracy_drop, "max_memory": max_memory, "max_p99": max_p99}
    own |= {"batch": batch or (), "exhaustive": exhaustive}
    options = options_of(images, target, load, inputs, limits)
    return measure_and_show(inferdyno.tune, json, model, view=show_tuning, **own, **options)
