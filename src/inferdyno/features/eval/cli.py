"""The `eval` command."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter
from rich.console import RenderableType

import inferdyno
from inferdyno.cli.calling import measure_and_show
from inferdyno.cli.flags import ImageFlags, Json, RunFlags, TargetFlags, WeightFlags, options_of
from inferdyno.features.eval.render.terminal import show_accuracy
from inferdyno.spec.results import Run

_DATA = Group("Data", sort_key=-2)


def _view(run: Run) -> Iterable[RenderableType]:
    if any(row.scenario for row in run.results):
        from inferdyno.features.pipeline.render.terminal import show_pipelines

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
    images: ImageFlags | None = None,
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
    """
    own: dict[str, Any] = {"data": data, "annotations": annotations, "samples": samples}
    own |= {"blaze": blaze, "suite": suite, "archive": archive}
    options = options_of(images, target, weights, limits)
    return measure_and_show(inferdyno.eval, json, *models, view=_view, **own, **options)
