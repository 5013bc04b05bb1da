"""The `eval` command."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rich.console import RenderableType

import inferdyno
from inferdyno.cli.flags import shared, takes
from inferdyno.cli.output import measure_and_show
from inferdyno.features.eval.render.terminal import show_accuracy
from inferdyno.features.pipeline.render.terminal import show_pipelines
from inferdyno.measuring.flags import Flag, grouped_flags
from inferdyno.measuring.options import ModelOptions
from inferdyno.spec.results import Run

_DATA = grouped_flags(
    "Data",
    data=Flag(
        str,
        "Images: a manifest.csv, a folder for each class, an archive or its URL, or imagenetv2. "
        "Boxes: YOLO's data.yaml, or Roboflow's export. "
        "Text: a .csv or .jsonl with text and label. Without labels: .txt, a flat folder, .npz.",
    ),
    annotations=Flag(
        Path, "COCO's JSON. The models are then detectors, and --data is their folder of images."
    ),
    samples=Flag(int, "How many to draw, by --seed. Default: 1000."),
    blaze=Flag(bool, "Draw only 10."),
    suite=Flag(
        bool,
        "Thirteen classifiers, or those of them that you name, on PyTorch, ONNX Runtime and "
        "LiteRT. Default data: imagenetv2.",
    ),
    archive=Flag(bool, "Also write results_TIMESTAMP.tar.gz here, with provenance and logs."),
)
TASK = grouped_flags(
    "Data",
    task=Flag(
        str, "classes or embedding: what the output is, where its name does not say.", role="name"
    ),
)
PREPROCESSING = grouped_flags(
    "Preprocessing (default: the model's own, else ImageNet's)",
    resize=Flag(int, "The short side, before the centre is cut out."),
    crop=Flag(int, "The side of what is cut out."),
    interpolation=Flag(str, "nearest, bilinear, bicubic or lanczos.", role="name"),
    mean=Flag(list[float], "One number or three, for pixels from 0 to 1.", role="words"),
    std=Flag(
        list[float],
        "Likewise. For pixels from 0 to 255, give --mean 0 --std 0.00392157.",
        role="words",
    ),
    bgr=Flag(bool, "Put blue first."),
)


def _view(run: Run) -> Iterable[RenderableType]:
    detectors = any(row.kind == "pipeline" for row in run.results)
    return show_pipelines(run) if detectors else show_accuracy(run)


@takes(_DATA, TASK, PREPROCESSING, shared(ModelOptions))
def evaluate(*models: str, **flags: Any) -> int:
    """Accuracy, per-sample latency, memory and energy on your own samples.

    Without labels, the score is agreement with the unconverted model. Workbooks, a CSV of every
    sample, and LaTeX and Markdown tables go into the run folder's results/. Detectors get only
    the LaTeX table.

    Parameters
    ----------
    models
        Classifiers, embedding models or detectors, named as for run.
    """
    return measure_and_show(inferdyno.eval, _view, *models, **flags)


COMMANDS = {"eval": evaluate}
