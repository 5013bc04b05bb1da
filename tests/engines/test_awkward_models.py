"""Inputs, outputs and files on which other benchmarks have gone wrong."""

import gc

import numpy as np
import onnx
import pytest
from support.engine_contract import arrays, call
from support.engine_models import load, noise, outputs_of, write_onnx, write_torch
from support.tflite_models import Graph

from inferdyno.spec.errors import UnavailableError, UnsupportedError

onnx_engines = pytest.mark.parametrize("engine", ["onnxruntime", "openvino"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@onnx_engines
def test_bool_scalar_and_fp16_inputs(engine, path):
    graph = """g (bool[2] m, float16[2] h, float s) => (float[2] y)
        {f = Cast<to=1>(h) y = Where(m, f, s)}"""
    inputs = {"m": np.array([True, False]), "h": np.float16([1.5, 2]), "s": np.array(7, np.float32)}
    assert outputs_of(engine, write_onnx(path, graph), inputs)[0].tolist() == [1.5, 7]


@onnx_engines
def test_bfloat16_comes_and_goes_as_float32(engine, path):
    graph = "g (bfloat16[2] x) => (bfloat16[2] y) {f = Cast<to=1>(x) n = Neg(f) y = Cast<to=16>(n)}"
    inputs = {"x": np.float32([1.5, 1.006])}
    (output,) = outputs_of(engine, write_onnx(path, graph), inputs, dtypes={"x": "bfloat16"})
    assert (output.dtype, output.tolist()) == (np.float32, [-1.5, -1.0078125])


def test_strings(path):
    write_onnx(path, "g (string[2] x) => (string[2] y) {y = Identity(x)}")
    inputs = {"x": np.array(["a b", "模型"])}
    assert outputs_of("onnxruntime", path, inputs)[0].tolist() == ["a b", "模型"]
    with pytest.raises(UnsupportedError, match="string tensor 'x'"):
        load("openvino", path, inputs)


@onnx_engines
def test_an_empty_key_value_cache(engine, path):
    graph = """g (float[1,P,4] past, float[1,1,4] new) => (float[1,Q,4] y, float[1,P,4] same)
        {y = Concat<axis=1>(past, new) same = Neg(past)}"""
    inputs = {"past": noise(1, 0, 4), "new": noise(1, 1, 4)}
    present, same = outputs_of(engine, write_onnx(path, graph), inputs)
    np.testing.assert_array_equal(present, inputs["new"])
    assert same.shape == (1, 0, 4)


@onnx_engines
def test_an_output_whose_shape_depends_on_the_data(engine, path):
    write_onnx(path, "g (float[3] x) => (int64[1,K] y) {y = NonZero(x)}")
    with load(engine, path, {"x": noise(3)}) as loaded:
        for values, found in (([1, 0, 1], [0, 2]), ([0, 0, 0], []), ([1, 1, 1], [0, 1, 2])):
            assert call(loaded, {"x": np.float32(values)})[0].tolist() == [found]


def test_a_shape_that_changes_between_calls_on_the_same_inputs(path):
    graph = """g (float[64] x) => (int64[1,K] y)
        {r = RandomUniformLike<seed=1.0>(x) m = Greater(r, x) y = NonZero(m)}"""
    inputs = {"x": np.full(64, 0.5, np.float32)}
    with load("onnxruntime", write_onnx(path, graph), inputs) as loaded:
        bound = loaded.put(inputs)
        assert len({loaded.get(loaded.run(bound))[0].shape for _ in range(8)}) > 1


def test_a_sequence_of_maps(path):
    graph = """g (float[1,2] x) => (seq(map(int64, float)) y)
        {y = ai.onnx.ml.ZipMap<classlabels_int64s=[3, 5]>(x)}"""
    inputs = {"x": np.float32([[0.25, 0.75]])}
    assert outputs_of("onnxruntime", write_onnx(path, graph), inputs) == [[{3: 0.25, 5: 0.75}]]
    with pytest.raises(UnsupportedError, match="type: y"):
        outputs_of("openvino", path, inputs)


@onnx_engines
def test_external_weights_that_are_also_listed_as_inputs(engine, tmp_path):
    path = tmp_path / "权重 here" / "model.onnx"
    path.parent.mkdir()
    graph = "g (float[512] w, float[512] x) => (float[512] y) {y = Add(x, w)}"
    model = onnx.load(write_onnx(path, graph, w=noise(512)))
    onnx.save(model, path, save_as_external_data=True, location="w.bin")
    assert (path.parent / "w.bin").stat().st_size == 2048
    np.testing.assert_array_equal(outputs_of(engine, path, {"x": noise(512)})[0], 2 * noise(512))


@pytest.mark.large
@onnx_engines
def test_weights_over_2_gb(engine, path):
    rows = 600_000
    graph = "g (int64[1] i) => (float[1,1024] y) {y = Gather(w, i)}"
    model = onnx.load(write_onnx(path, graph))
    table = model.graph.initializer.add(name="w", dims=[rows, 1024], data_type=1, data_location=1)
    table.external_data.add(key="location", value="w.bin")
    path.write_bytes(model.SerializeToString())
    with open(path.parent / "w.bin", "wb") as file:
        file.seek((rows - 1) * 4096)
        file.write(noise(1024).tobytes())
    (output,) = outputs_of(engine, path, {"i": np.array([rows - 1])})
    np.testing.assert_array_equal(output[0], noise(1024))


@onnx_engines
def test_an_unknown_operator_is_named_in_one_short_line(engine, path):
    write_onnx(path, "g (float[2] x) => (float[2] y) {y = acme.Frobnicate(x)}")
    with pytest.raises(UnsupportedError, match="Frobnicate") as refused:
        load(engine, path, {"x": noise(2)})
    reason = str(refused.value)
    assert len(reason) < 140
    assert not any(part in reason for part in ("\n", ".cpp", ".cc", "ONNXRuntimeError", str(path)))


def test_openvino_sentences_that_run_together_are_parted(tiny, monkeypatch):
    def refuse(*_):
        raise RuntimeError("No suitable implementations.This may indicate a mismatch.")

    monkeypatch.setattr("inferdyno.engines.openvino.adapter.compile_model", refuse)
    with pytest.raises(UnsupportedError, match=r"implementations\. This may"):
        load("openvino", tiny("onnx"), arrays())


def test_a_stateful_model_starts_afresh_on_every_call(tmp_path):
    import openvino
    from openvino import opset13 as ops

    x = ops.parameter([2], np.float32, name="x")
    variable = openvino.op.util.VariableInfo()
    variable.data_shape, variable.data_type = openvino.PartialShape([2]), openvino.Type.f32
    variable.variable_id = "total"
    variable = openvino.op.util.Variable(variable)
    total = ops.add(ops.read_value(ops.constant(np.zeros(2, np.float32)), variable), x)
    model = openvino.Model([ops.result(total)], [ops.assign(total, variable)], [x])
    openvino.save_model(model, str(tmp_path / "m.xml"))
    assert outputs_of("openvino", tmp_path / "m.xml", {"x": np.float32([1, 2])})[0].tolist() == [
        1,
        2,
    ]


def test_an_opset_that_is_too_new(path):
    write_onnx(path, "g (float[2] x) => (float[2] y) {y = Relu(x)}", opset=99)
    with pytest.raises(UnsupportedError, match=r"opset 99, and this ONNX Runtime stops at \d+\.$"):
        load("onnxruntime", path, {"x": noise(2)})


def test_a_type_with_no_kernel_names_the_operator(path):
    write_onnx(path, "g (bfloat16[2,2] x) => (bfloat16[2,2] y) {y = Pow(x, x)}")
    with pytest.raises(UnsupportedError, match="no cpu kernel for Pow"):
        load("onnxruntime", path, {"x": noise(2, 2)}, stored="bf16")


def test_cuda_on_a_cpu_only_install_is_unavailable(tiny):
    import onnxruntime

    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        pytest.skip("this build has CUDA")
    with pytest.raises(UnavailableError, match="onnxruntime-gpu"):
        load("onnxruntime", tiny("onnx"), arrays(), device="cuda")


@pytest.mark.parametrize("engine", ["litert", "openvino"])
def test_quantized_tensors_stay_raw(engine, tmp_path):
    graph = Graph()
    x = graph.tensor("x", (1, 2), "int8", quantization=(0.5, -3))
    y = graph.tensor("y", (1, 2), "int8", quantization=(0.5, 10))
    graph.operator("ADD", [x, x], [y], "AddOptions")
    path = graph.save(tmp_path / "q.tflite", [x], [y])
    (output,) = outputs_of(engine, path, {"x": np.int8([[-3, 2]])}, stored="int8")
    assert (output.dtype, output.tolist()) == (np.int8, [[10, 20]])


@pytest.mark.parametrize(
    "value",
    [np.array(["a", "模型"]), np.array([True, False]), np.float16([1, 2]), np.array(3, np.int32)],
    ids=["string", "bool", "fp16", "scalar"],
)
def test_litert_input_types(value, tmp_path):
    graph, dtype = Graph(), "string" if value.dtype.kind == "U" else value.dtype.name
    x, y = graph.tensor("x", value.shape, dtype), graph.tensor("y", (1, value.size), dtype)
    graph.operator("RESHAPE", [x, graph.constant("to", np.int32([1, value.size]))], [y])
    path = graph.save(tmp_path / "m.tflite", [x], [y])
    assert outputs_of("litert", path, {"x": value})[0].tolist() == [value.reshape(-1).tolist()]


def test_litert_empty_cache_and_data_dependent_shape(tmp_path):
    graph = Graph()
    past, new, both = (graph.tensor(name, (-1,)) for name in ("past", "new", "both"))
    found = graph.tensor("found", (-1, 1), "int64")
    graph.operator("CONCATENATION", [past, new], [both], "ConcatenationOptions")
    graph.operator("WHERE", [both], [found])
    path = graph.save(tmp_path / "m.tflite", [past, new], [found])
    with load("litert", path, {"past": noise(0), "new": noise(3)}) as loaded:
        for values, places in (([0, 1, 1], [[1], [2]]), ([0, 0, 0], [])):
            assert call(loaded, {"past": noise(0), "new": np.float32(values)})[0].tolist() == places


def test_litert_names_a_custom_operator(tmp_path):
    graph = Graph()
    x, y = graph.tensor("x", (2,)), graph.tensor("y", (2,))
    graph.operator("Frobnicate", [x], [y])
    with pytest.raises(UnsupportedError, match="Frobnicate") as refused:
        load("litert", graph.save(tmp_path / "m.tflite", [x], [y]), {"x": noise(2)})
    assert "http" not in str(refused.value)


@pytest.mark.parametrize("suffix", [".pt2", ".pt"])
def test_torch_odd_inputs_nested_outputs_and_writes_to_an_input(suffix, tmp_path):
    import torch

    class Odd(torch.nn.Module):
        def forward(self, mask, scalar, past, x):
            x.add_(1)
            return torch.where(mask, scalar, 0.0), (torch.cat([past, x]), mask.nonzero())

    inputs = {
        "mask": np.array([False, True]),
        "scalar": np.array(2, np.float32),
        "past": noise(0),
        "x": np.float32([5]),
    }
    path = write_torch(tmp_path / f"m{suffix}", Odd(), *inputs.values())
    with load("torch", path, inputs) as loaded:
        assert [output.tolist() for output in call(loaded, inputs)] == [[0, 2], [6], [[1]]]
    assert inputs["x"] == 5


def test_torch_casts_types_baked_into_the_graph_and_keeps_masks_finite(tmp_path):
    import torch

    class Masked(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.dense = torch.nn.Linear(4, 4)
            self.register_buffer("lowest", torch.tensor(torch.finfo(torch.float32).min))

        def forward(self, keep):
            hidden = (1 - keep.to(torch.float32)) * self.lowest
            hidden = hidden.masked_fill(keep == 0, torch.finfo(torch.float32).min)
            return self.dense(torch.softmax(hidden, -1))

    inputs = {"keep": np.array([[1, 1, 0, 0]])}
    path = write_torch(tmp_path / "m.pt2", Masked(), *inputs.values())
    (full,), (half,) = (outputs_of("torch", path, inputs, precision=p) for p in ("fp32", "fp16"))
    assert half.dtype == np.float16
    np.testing.assert_allclose(half, full, atol=2e-3)


def test_torch_inference_mode_ends_with_the_last_model(tiny):
    import torch

    first, second = (load("torch", tiny("pt2"), arrays()).thing for _ in range(2))
    first.close()
    assert torch.is_inference_mode_enabled()
    second.close()
    assert not torch.is_inference_mode_enabled()


def test_torch_frees_weights_without_waiting_for_the_collector(tiny):
    from torch.multiprocessing.reductions import StorageWeakRef

    path = tiny("pt2")
    gc.disable()
    try:
        with load("torch", path, arrays()) as loaded:
            weights = StorageWeakRef(loaded.put(arrays())[0].untyped_storage())
        assert weights.expired()
    finally:
        gc.enable()
