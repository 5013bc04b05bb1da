"""Finding the layer that adds an error, on real engines in this process."""

import numpy as np
import onnx
import pytest
from support.engine_models import write_onnx
from support.tflite_models import Graph
from support.tracing import CONVOLUTIONS, IMAGES, changed, layered_model, trace

from inferdyno.spec.errors import UnsupportedError

ENGINES = ("onnxruntime", "openvino")
EVERY = np.s_[:]


@pytest.fixture
def source(tmp_path):
    return layered_model(tmp_path / "source.onnx")


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("factor", "renamed"), [(1.02, True), (-3, False), (-3, True)])
@pytest.mark.parametrize("layer", ["second", "third"])
def test_a_wrong_layer_adds_all_the_error_and_those_that_inherit_it_none(
    source, tmp_path, engine, renamed, factor, layer
):
    wrong = changed(
        source, tmp_path / "wrong.onnx", {f"{layer}.w": (EVERY, factor)}, renamed=renamed
    )
    event, (first, second, *_), tap_error = trace(source, wrong, engine)
    assert first.name == layer
    assert len(set(first.nodes) & set(CONVOLUTIONS)) == 1
    assert first.added == pytest.approx(event.output_error, rel=0.01)
    assert max(second.added, tap_error) < 1e-5
    assert event.layers[-1].error == pytest.approx(event.output_error, rel=0.01)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("factor", [1.3, 20])
def test_a_scale_that_moved_to_the_next_layer_is_no_error(source, tmp_path, engine, factor):
    half = np.s_[:12]
    changes = {"third.w": (half, factor), "third.b": (half, factor)}
    changes["fourth.w"] = (np.s_[:, :12], 1 / factor)
    _, layers, _ = trace(source, changed(source, tmp_path / "equalised.onnx", changes), engine)
    assert layers[0].added < 1e-5
    assert any({"third", "fourth"} <= set(layer.nodes) for layer in layers)


@pytest.mark.parametrize("engine", ENGINES)
def test_the_first_layer_to_overflow_is_named_and_later_ones_are_left_out(source, tmp_path, engine):
    wrong = changed(source, tmp_path / "wrong.onnx", {"third.b": (0, np.inf)})
    onnx_model = onnx.load(wrong)
    bias = next(each for each in onnx_model.graph.initializer if each.name == "third.b")
    bias.raw_data = np.abs(np.frombuffer(bias.raw_data, np.float32)).tobytes()
    onnx.save(onnx_model, wrong)
    event, layers, _ = trace(source, wrong, engine)
    assert (layers[0].name, layers[0].added, event.output_error) == ("third", None, None)
    assert event.layers[-1] == layers[0]


def test_an_engine_with_no_tapper_is_given_a_file_with_more_outputs(source, tmp_path):
    wrong = changed(source, tmp_path / "wrong.onnx", {"third.w": (EVERY, 1.1)})
    onnx.save(onnx.load(wrong), wrong, save_as_external_data=True, location="wrong.data")
    onnx.save(onnx.load(source), source, save_as_external_data=True, location="source.data")
    _, (first, second, *_), _ = trace(source, wrong, "openvino", hide="tapper")
    assert first.nodes == ("third", "third.relu")
    assert second.added < 1e-5


def test_with_no_time_the_worst_layer_is_still_told_apart(source, tmp_path):
    wrong = changed(source, tmp_path / "wrong.onnx", {"third.w": (EVERY, 1.1)})
    event, layers, _ = trace(source, wrong, "openvino", budget_s=0)
    assert layers[0].nodes == ("third", "third.relu")
    assert [notice.code for notice in event.notices] == ["errors-partial"]


def test_with_fewer_tensors_the_worst_group_holds_the_layer(source, tmp_path):
    wrong = changed(source, tmp_path / "wrong.onnx", {"second.w": (EVERY, 1.1)})
    _, layers, _ = trace(source, wrong, "onnxruntime", every=2)
    assert {"second", "third"} <= set(layers[0].nodes)


def test_errors_are_followed_up_to_a_selection(tmp_path):
    text = """g (float[1,64] x) => (int64[1,4] places) <int64[1] k = {4}, float c = {%s}> {
        [square] a = Mul(x, x)  [shift] b = Add(a, c)  [wave] s = Sin(b)
        [best] values, places = TopK(s, k) }"""
    source, wrong = (write_onnx(tmp_path / f"{c}.onnx", text % c) for c in (1.0, 1.1))
    event, layers, _ = trace(
        source, wrong, "onnxruntime", inputs={"x": IMAGES.reshape(1, -1)[:, :64]}
    )
    assert layers[0].nodes == ("shift",)
    assert "what best selects" in event.notices[0].message


def test_a_model_that_draws_random_numbers_is_refused(tmp_path):
    text = (
        "g (float[1,3,12,12] x) => (float[1,3,12,12] y) { r = RandomNormalLike(x) y = Add(x, r) }"
    )
    model = write_onnx(tmp_path / "random.onnx", text)
    with pytest.raises(UnsupportedError, match="draws random numbers"):
        trace(model, model, "onnxruntime")


def test_an_ir_file_can_be_the_source(source, tmp_path):
    import openvino

    wrong = changed(source, tmp_path / "wrong.onnx", {"third.w": (EVERY, 1.1)})
    files = [path.with_suffix(".xml") for path in (source, wrong)]
    for file in files:
        model = openvino.Core().read_model(file.with_suffix(".onnx"))
        openvino.save_model(model, file, compress_to_fp16=False)
    _, (first, second, *_), _ = trace(*files, "openvino", reference="openvino")
    assert "third" in first.name
    assert second.added < 1e-5


def dense_tflite(path, factor):
    """OpenVINO would fuse narrower layers into one kernel."""
    graph, random = Graph(), np.random.default_rng(0)
    first = x = graph.tensor("x", (1, 432))
    for name in ("one", "two", "three"):
        weights = random.standard_normal((432, 432), np.float32) * (factor if name == "two" else 1)
        operands, x = [x, graph.constant(f"{name}.w", weights), -1], graph.tensor(name, (1, 432))
        graph.operator("FULLY_CONNECTED", operands, [x], "FullyConnectedOptions")
    return graph.save(path, [first], [x])


@pytest.mark.parametrize("engine", ["litert", "openvino"])
def test_a_tflite_file_can_be_the_source_and_the_target(tmp_path, engine):
    source, wrong = (dense_tflite(tmp_path / f"{by}.tflite", by) for by in (1, 1.5))
    inputs = {"x": IMAGES.reshape(1, -1)}
    _, layers, tap_error = trace(source, wrong, engine, inputs=inputs, reference="litert")
    assert (layers[0].nodes, layers[0].added) == (("two",), pytest.approx(0.5, rel=1e-4))
    assert max(layers[1].added, tap_error) < 1e-5


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_pytorch_program_can_be_the_source_of_bf16_and_of_torchscript(tmp_path):
    import torch

    torch.manual_seed(0)
    layers = [torch.nn.Linear(12, 12), torch.nn.ReLU(inplace=True)]
    net = torch.nn.Sequential(*layers, torch.nn.Linear(12, 12), torch.nn.Linear(12, 12)).eval()
    x = torch.from_numpy(IMAGES[:1])
    torch.export.save(torch.export.export(net, (x,)), source := tmp_path / "net.pt2")
    inputs = {"input": IMAGES[:1]}
    flags = {"inputs": inputs, "reference": "torch"}
    event, rounded, tap_error = trace(source, source, "torch", precision="bf16", **flags)
    assert (len(rounded), tap_error) == (4, 0)
    assert 1e-4 < rounded[0].added < 2 * event.output_error < 0.05
    net[2].weight.data *= 1.1
    torch.jit.save(torch.jit.trace(net, x), wrong := tmp_path / "wrong.pt")
    _, (first, second, *_), _ = trace(source, wrong, "torch", **flags)
    assert first.name == "2/linear"
    assert second.added < 1e-5
