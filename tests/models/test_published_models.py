"""The architectures and toy models that ship in the onnx wheel, through `run` and `profile`."""

from pathlib import Path

import onnx
import pytest
from support.model_files import workload_of

import inferdyno

DATA = Path(onnx.__file__).parent / "backend/test/data"
# Billions of multiply-accumulates, as commonly published for 224x224 images.
PUBLISHED = {
    "bvlc_alexnet": 0.72,
    "densenet121": 2.87,
    "inception_v1": 1.5,
    "inception_v2": 2.0,
    "resnet50": 4.1,
    "shufflenet": 0.137,
    "squeezenet": 0.36,
    "vgg19": 19.6,
    "zfnet512": 1.5,
}
MODELS = [*sorted(DATA.glob("light/*.onnx")), *sorted(DATA.glob("simple/*/model.onnx"))]


@pytest.mark.parametrize(("name", "billions"), PUBLISHED.items())
def test_flops_agree_with_published_figures(tmp_path, name, billions):
    workload = workload_of(DATA / f"light/light_{name}.onnx", folder=tmp_path)
    assert workload.flops / 2e9 == pytest.approx(billions, rel=0.1)


@pytest.mark.large
@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_each_works_or_gives_a_reason(tmp_path, path):
    """`profile` times the model as `run` does, before it profiles it."""
    try:
        run = inferdyno.profile(path, time=0.01, run_dir=tmp_path / "run")
    except inferdyno.UsageError as error:
        assert "--shape" in str(error) or "cannot feed" in str(error)  # noqa: PT017
        return
    assert all(row.status == "ok" or row.reason for row in run.results)
    assert "mismatch" not in {row.status for row in run.results}
    assert all(profile.status == "ok" or profile.reason for profile in run.profiles)
