"""The `eval` command."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Group, Parameter
from rich.console import RenderableType

import inferdyno
from inferdyno.cli.calling import measure_and_show
from inferdyno.cli.flags import Json, RunFlags, TargetFlags, WeightFlags, options_of
from inferdyno.render.accuracy.terminal import show_accuracy
from inferdyno.spec.results import Run

_DATA = Group("Data", sort_key=-2)
_IMAGES = Group("Preprocessing (default: the model's own, else ImageNet's)", sort_key=-1)


def _view(run: Run) -> Iterable[RenderableType]:
    if any(row.scenario for row in run.results):
        from inferdyno.render.pipelines.terminal import show_pipelines

        return show_pipelines(run)
    return show_accuracy(run)


def evaluate(
    *models: str,
    data: Annotated[str | None, Parameter(group=_DATA)] = None,
    annotations: Annotated[Path | None, Parameter(group=_DATA)] = None,
    samples: Annotated[int | None, Parameter(group=_DATA)] = None,
    blaze: Annotated[bool, Parameter(group=_DATA)] = False,
    suite: Annotated[bool, Parameter(group=_DATA)] = False,
    archive: Annotated[bool, Parameter(group=_DATA)] = False,
    resize: Annotated[int | None, Parameter(group=_IMAGES)] = None,
    crop: Annotated[int | None, Parameter(group=_IMAGES)] = None,
    interpolation: Annotated[str | None, Parameter(group=_IMAGES)] = None,
    mean: Annotated[list[float] | None, Parameter(group=_IMAGES)] = None,
    std: Annotated[list[float] | None, Parameter(group=_IMAGES)] = None,
    bgr: Annotated[bool, Parameter(group=_IMAGES)] = False,
    target: TargetFlags | None = None,
    weights: WeightFlags | None = None,
    limits: RunFlags | None = None,
    json: Json = False,
) -> int:
    """Accuracy, per-sample latency, memory and energy on labelled images.

    Workbooks, a CSV of every sample, and LaTeX and Markdown tables go into the run folder's
    results/.

    Parameters
    ----------
    models
        Classifiers, named as for run.
    data
        A manifest.csv, a folder with a folder for each class, an archive or its URL, or imagenetv2.
    annotations
        COCO's JSON. The models are then detectors, and --data is their folder of images.
    samples
        How many images to draw, by --seed. Default: 1000.
    blaze
        Draw only 10.
    suite
        Thirteen classifiers on PyTorch, ONNX Runtime and LiteRT. Default data: imagenetv2.
    archive
        Also write results_TIMESTAMP.tar.gz here, with provenance and logs.
    resize
        The short side, before the centre is cut out.
    crop
        The side of what is cut out.
    interpolation
        nearest, bilinear, bicubic or lanczos.
    mean
        One number or three, for pixels from 0 to 1.
    std
        Likewise. For pixels from 0 to 255, give --mean 0 --std 0.00392157.
    bgr
        Put blue first.
    """
    own: dict[str, Any] = {"data": data, "annotations": annotations, "samples": samples}
    own |= {"blaze": blaze, "suite": suite, "archive": archive, "resize": resize, "crop": crop}
    own |= {"interpolation": interpolation, "mean": mean, "std": std, "bgr": bgr}
    options = options_of(target, weights, limits)
    return measure_and_show(inferdyno.eval, json, *models, view=_view, **own, **options)


def register(app: App, order: int) -> None:
    """Add the command."""
    app.command(evaluate, name="eval", sort_key=order)
