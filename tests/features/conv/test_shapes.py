"""Where shapes come from: lists, tables, named networks and models."""

import csv
from pathlib import Path

import pytest
from support.engine_models import noise, write_onnx, write_torch
from support.labelled import QUANTIZED_MACS, quantized_colour_model

from inferdyno import UsageError
from inferdyno.features.conv.shapes import gather_shapes
from inferdyno.measuring.options import Settings
from inferdyno.models.convolutions.files import Layer, artifact_of, write_layer
from inferdyno.models.convolutions.networks import network_layers
from inferdyno.spec.convolutions import ConvShape


def names(*sources, settings=None, **sizes):
    shapes, notices = gather_shapes(sources, sizes, settings or Settings())
    return [shape.name for shape in shapes.elements()], [notice.code for notice in notices]


@pytest.mark.parametrize(
    ("network", "layers", "published_gflops"),
    [
        ("AlexNet", 5, 2.15),
        ("VGG-16", 13, 30.69),
        ("resnet34", 36, 7.33),
        ("YOLOv4", 110, 128.4),
        ("yolov4_tiny", 21, 6.91),
    ],
)
def test_a_network_has_its_published_depth_and_work(network, layers, published_gflops):
    shapes = network_layers(network)
    assert len(shapes) == layers
    assert sum(shape.flops for shape in shapes) / 1e9 == pytest.approx(published_gflops, rel=0.003)


@pytest.mark.parametrize("network", ["alexnet", "vgg16", "yolov4", "yolov4_tiny"])
def test_the_filters_are_those_that_the_original_listed(network, shared_data):
    """Its input sizes drift from the networks' own, so only the filters are compared."""
    with (shared_data / "tx2/network_layers.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["network"] == network]
    ours = [(shape.K, shape.RS) for shape in network_layers(network)]
    assert ours == [(int(row["K"]), int(row["RS"])) for row in rows]


def test_lists_are_combined_or_zipped():
    sizes = {"C": [4, 8], "HW": [2, 9], "K": [8], "RS": [3]}
    assert names(**sizes) == (["4_9_8_3", "8_9_8_3"], ["shapes-left-out"])
    assert names(**sizes, padding=[1], zip=True) == (["4_2_8_3_p1", "8_9_8_3_p1"], [])


def test_a_table_and_a_name_take_a_batch():
    Path("s.csv").write_text("\ufeffnote;c;hw;k;rs;Stride;groups\nx;8;9;8;3;2;\n")
    found, _ = names("s.csv", "8_9_8_3_p1_g8", batch=[4])
    assert found == ["8_9_8_3_b4_s2", "8_9_8_3_b4_p1_g8"]


@pytest.mark.parametrize(
    ("sources", "sizes", "message"),
    [
        ((), {}, "Name some shapes"),
        (("resnet35",), {}, "no file, shape or network.*resnet34"),
        (("8_9_8_3_g3",), {}, "groups 3 must divide"),
        (("8_9_8_3_p1_s2",), {}, "in that order"),
        (("8_9_8_3",), {"stride": [2]}, "A shape's name takes them"),
        ((), {"C": [8]}, "Add --HW, --K, --RS"),
        ((), {"C": [0], "HW": [8], "K": [8], "RS": [1]}, "C is 0"),
        ((), {"C": [1, 2], "HW": [7, 8, 9], "K": [8], "RS": [1], "zip": True}, "one length"),
        ((), {name: range(1, 100) for name in ("C", "HW", "K", "RS")}, "limit is 10,000"),
    ],
)
def test_bad_shapes_are_refused(sources, sizes, message):
    with pytest.raises(UsageError, match=message):
        names(*sources, **sizes)


GRAPH = """g (float[N,4,H,W] x) => (float[N,8,?,?] y) {
    a = Conv<strides=[2,2], auto_pad="SAME_UPPER">(x, first)
    b = Conv<pads=[1,1,1,1], group=8>(a, deep)
    c = Conv<pads=[1,1,1,1], group=8>(b, deep)
    y = Conv<pads=[2,2,2,2], dilations=[2,2], group=8>(c, deep)
}"""
LAYERS = ["4_16_8_3_s2_p1", "8_8_8_3_p1_g8", "8_8_8_3_p1_g8"]


@pytest.mark.parametrize("suffix", [".onnx", ".xml"])
def test_a_models_own_convolutions_are_read_at_the_given_size(tmp_path, suffix):
    weights = {"first": noise(8, 4, 3, 3), "deep": noise(8, 1, 3, 3)}
    path = write_onnx(tmp_path / "m.onnx", GRAPH, **weights)
    if suffix == ".xml":
        import openvino

        openvino.save_model(openvino.Core().read_model(path), path := path.with_suffix(suffix))
    square, oblong = (Settings(shape={"x": (1, 4, *sides)}) for sides in ((16, 16), (8, 32)))
    assert names(path, settings=square) == (LAYERS, ["layers-left-out"])
    assert names(path, settings=oblong) == (LAYERS, ["layers-left-out", "layers-squared"])


@pytest.mark.large
def test_an_exported_program_gives_its_convolutions(tmp_path):
    from torch import nn

    layers = (nn.Conv2d(4, 8, 3, 2, 1), nn.Conv2d(8, 8, 3, 1, 1, groups=8))
    module = nn.Sequential(*layers, nn.ConvTranspose2d(8, 8, 2), nn.Conv2d(8, 8, 3, dilation=2))
    path = write_torch(tmp_path / "m.pt2", module, noise(1, 4, 16, 16))
    assert names(path) == (LAYERS[:2], ["layers-left-out"])


@pytest.mark.parametrize("name", ["4_9_8_3_b2_p1", "4_9_8_3_s2_p1_g4", "4_9_8_1_g2"])
def test_a_tflite_file_gives_back_its_shape(tmp_path, name):
    shape = ConvShape.of_name(name)
    artifact = artifact_of(shape, "tflite", tmp_path)
    write_layer(Layer(shape, noise(*shape.weight)), artifact)
    assert names(artifact.path) == ([name], [])


def test_a_quantized_model_gives_all_its_work(tmp_path):
    path = quantized_colour_model(tmp_path / "m.tflite")
    assert names(path) == (["3_16_3_3_p1_g3", "3_1_1001_1"], [])
    assert sum(ConvShape.of_name(name).flops for name in names(path)[0]) == 2 * QUANTIZED_MACS


def test_a_model_without_convolutions_is_refused(model):
    with pytest.raises(UsageError, match="no plain 2-D convolution"):
        names(model)
