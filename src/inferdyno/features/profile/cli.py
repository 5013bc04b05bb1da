"""The `profile` command."""

from collections.abc import Iterator

from rich.console import RenderableType

import inferdyno
from inferdyno.cli.calling import measure_and_show
from inferdyno.cli.flags import InputFlags, Json, RunFlags, TargetFlags, options_of
from inferdyno.render.terminal import notes_on, warning_lines
from inferdyno.spec.results import Run


def _notes(run: Run) -> Iterator[RenderableType]:
    """The profiles are shown already, and `run` is the command that ranks."""
    yield from notes_on(run.results)
    yield from warning_lines(run.warnings)


def profile(
    *sources: str,
    target: TargetFlags | None = None,
    inputs: InputFlags | None = None,
    limits: RunFlags | None = None,
    json: Json = False,
) -> int:
    """Which layers and devices take the time?

    With two or more targets, or two versions of a model, it also shows which layers differ.

    Parameters
    ----------
    sources
        Models, as for run; or profiles from TVM, DRP-AI, ONNX Runtime, trtexec, OpenVINO,
        TFLite, nvprof or Nsight Compute. Default: a built-in ResNet-18.
    """
    options = options_of(target, inputs, limits)
    return measure_and_show(inferdyno.profile, json, *sources, view=_notes, **options)
