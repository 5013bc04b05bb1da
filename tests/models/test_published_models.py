"""The architectures and toy models that ship in the onnx wheel, through `run` and `profile`."""

import locale
from pathlib import Path

import onnx
import pytest
from support.model_files import workload_of

import inferdyno

DATA = Path(onnx.__file__).parent / "backend/test/data"
MODELS = {
    **{path.stem: path for path in sorted(DATA.glob("light/*.onnx"))},
    **{p.parent.name.removeprefix("test_"): p for p in sorted(DATA.glob("simple/*/model.onnx"))},
}
ENGINES = ["onnxruntime", "openvino"]


def macs_of(path, folder):
    return workload_of(path, folder=folder).flops // 2


def light(name):
    return DATA / f"light/light_{name}.onnx"


# Millions of multiply-accumulates on a 224x224 image, from:
# [1] The `_ops` of each model's weights in torchvision 0.28, which its documentation calls GFLOPS.
# [2] github.com/ThanatosShinji/onnx-tool, README at 00f5f0a, on the ONNX model zoo's own files.
# [3] github.com/osmr/imgclsmob, chainer_/README.md at 24c290f, as FLOPs/2.
# [1] counts what we count. [2] and [3] are 1 to 2% higher, as they count other layers too.
@pytest.mark.parametrize(
    ("name", "millions", "gap"),
    [
        ("densenet121", 2834, 0.001),  # [1]
        ("resnet50", 4089, 0.001),  # [1]
        ("squeezenet", 349, 0.001),  # [1], as SqueezeNet 1.1
        ("vgg19", 19632, 0.001),  # [1]
        ("bvlc_alexnet", 665, 0.02),  # [2]. The better known 724 is for 227x227.
        ("inception_v2", 2048.06, 0.02),  # [3], as BN-Inception
    ],
)
def test_flops_agree_with_published_figures(tmp_path, name, millions, gap):
    assert macs_of(light(name), tmp_path) / 1e6 == pytest.approx(millions, rel=gap)


def test_inception_v1_has_googlenets_work_once_its_pools_round_up(tmp_path):
    """This file's feature maps are 55, 27, 13 and 6 wide, for GoogLeNet's 56, 28, 14 and 7."""
    model = onnx.load(light("inception_v1"))
    for node in model.graph.node:
        given = {attribute.name: attribute.ints for attribute in node.attribute}
        if node.op_type == "MaxPool" and given["strides"] == [2, 2]:
            given["pads"][:] = [0, 0, 1, 1]
        elif node.op_type == "AveragePool":
            given["pads"][:] = [0, 0, 0, 0]
    onnx.save(model, tmp_path / "googlenet.onnx")
    googlenet = macs_of(tmp_path / "googlenet.onnx", tmp_path)
    assert googlenet / 1e6 == pytest.approx(1606, rel=0.02)  # [2]
    assert macs_of(light("inception_v1"), tmp_path) < googlenet


# The next two are not the networks of their papers, whose totals therefore do not apply. Their
# layers' sizes are in github.com/rai-project/dlperf, assets/layer_stats at 276160b.


def test_zfnet512_has_the_work_of_its_layers(tmp_path):
    """[3] has 1,170 million for ZFNet and 2,479 for ZFNet-b, which have other widths."""
    sides_filters_channels_sizes = [
        (109, 96, 3, 7), (25, 256, 96, 5), (12, 512, 256, 3), (12, 512, 512, 3), (12, 512, 512, 3),
        (1, 4096, 18432, 1), (1, 1024, 4096, 1), (1, 1000, 1024, 1),
    ]  # fmt: skip
    work = sum(side**2 * k * c * size**2 for side, k, c, size in sides_filters_channels_sizes)
    assert macs_of(light("zfnet512"), tmp_path) == work


def test_shufflenet_has_the_work_of_its_layers(tmp_path):
    """[3] has 143 million for 4 groups. This file is half as wide, and has no bottlenecks."""

    def unit(channels, width, side_in, side):
        pointwise = (side_in**2 * channels + side**2 * width) * width // 4
        return pointwise + side**2 * width * 9

    work, channels = 112**2 * 24 * 27 + 544 * 1000, 24
    for width, side, units in ((136, 28, 4), (272, 14, 8), (544, 7, 4)):
        work += unit(channels, width - channels, 2 * side, side)
        work += (units - 1) * unit(width, width, side, side)
        channels = width
    assert macs_of(light("shufflenet"), tmp_path) == work


def has_english_locale():
    """ONNX Runtime's StringNormalizer needs it to change or ignore case."""
    before = locale.setlocale(locale.LC_CTYPE)
    try:
        locale.setlocale(locale.LC_CTYPE, "en_US.UTF-8")
    except locale.Error:
        return False
    locale.setlocale(locale.LC_CTYPE, before)
    return True


def expected_failures(name):
    """For each engine that cannot run this model, its status and words of its reason."""
    failures = {}
    if name.startswith("gradient_"):
        failures = dict.fromkeys(ENGINES, ("unsupported", "Gradient"))
    elif name == "sequence_model8":  # Made-up lengths do not add up to the axis that they split.
        failures["onnxruntime"] = "failed", "SplitToSequence"
    elif name.startswith("strnorm_"):
        failures["openvino"] = "unsupported", "no operator StringNormalizer"
        if not name.endswith("nochangecase") and not has_english_locale():
            failures["onnxruntime"] = "unsupported", "locale"
    return failures


NO_KERNEL_ON_OPENVINO = {f"sequence_model{number}" for number in (1, 2, 3, 6, 8)}
"""It reduces these to constants and views, which leaves its profiler nothing to time."""


def test_the_wheel_has_both_kinds_of_model():
    assert {"light_resnet50", "single_relu_model", *NO_KERNEL_ON_OPENVINO} <= MODELS.keys()


@pytest.mark.large
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("command", ["run", "profile"])
def test_each_works_but_for_the_known_failures(tmp_path, command, name):
    run = getattr(inferdyno, command)(MODELS[name], time=0.01, run_dir=tmp_path / "run")
    failures = expected_failures(name)
    assert [row.engine for row in run.results] == ENGINES
    for row in run.results:
        status, words = failures.get(row.engine, ("ok", ""))
        assert (row.status, words in (row.reason or "")) == (status, True), (row.engine, row.reason)
    profiled = {e: "ok" for e in ENGINES if command == "profile" and e not in failures}
    if profiled and name in NO_KERNEL_ON_OPENVINO:
        profiled["openvino"] = "unsupported"
    assert {run.results[each.result].engine: each.status for each in run.profiles} == profiled
