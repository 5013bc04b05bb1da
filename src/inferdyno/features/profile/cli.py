"""The `profile` command."""

from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

import inferdyno
from inferdyno.cli.flags import shared, takes
from inferdyno.cli.output import measure_and_show
from inferdyno.measuring.flags import Flag
from inferdyno.measuring.options import ModelOptions
from inferdyno.render.terminal import notes_on, warning_lines
from inferdyno.spec.results import Run

_ERRORS = Flag(bool, "Also name the layers that add each target's error, against the reference.")


def _notes(run: Run) -> Iterator[RenderableType]:
    """The profiles are shown already, and `run` is the command that ranks."""
    yield from notes_on(run.results)
    yield from warning_lines(run.warnings)


@takes({"errors": _ERRORS}, shared(ModelOptions))
def profile(*sources: str, **flags: Any) -> int:
    """Which layers and devices take the time?

    With two or more targets, or two versions of a model, it also shows which layers differ.

    Parameters
    ----------
    sources
        Models, as for run; or profiles from TVM, DRP-AI, ONNX Runtime, trtexec, OpenVINO,
        TFLite, nvprof or Nsight Compute. Default: a built-in ResNet-18.
    """
    return measure_and_show(inferdyno.profile, _notes, *sources, **flags)


COMMANDS = {"profile": profile}
