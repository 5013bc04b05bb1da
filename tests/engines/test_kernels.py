"""The precision and the work that engines report, on which a row's precision share rests."""

import numpy as np
import pytest
from support.engine_contract import arrays
from support.engine_models import (
    kernels_of,
    load,
    noise,
    outputs_of,
    work_by_precision,
    write_onnx,
    write_torch,
)
from support.tflite_models import Graph

from inferdyno.engines import registry
from inferdyno.spec.errors import UnsupportedError

onnx_engines = pytest.mark.parametrize("engine", ["onnxruntime", "openvino"])
IMAGE = {"x": noise(1, 16, 8, 8)}
CONV_MACS = 32 * 6 * 6 * 16 * 9


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@onnx_engines
@pytest.mark.parametrize(
    ("node", "x", "w", "macs"),
    [
        ("Conv(x, w)", (1, 16, 8, 8), (32, 16, 3, 3), CONV_MACS),
        ("Conv<group=16>(x, w)", (1, 16, 8, 8), (16, 1, 3, 3), 16 * 6 * 6 * 9),
        ("ConvTranspose<strides=[2,2]>(x, w)", (1, 16, 8, 8), (16, 4, 2, 2), 16 * 64 * 4 * 4),
        ("MatMul(x, w)", (2, 3, 5, 7), (7, 11), 2 * 3 * 5 * 7 * 11),
        ("Gemm<transA=1, transB=1>(x, w)", (7, 5), (11, 7), 5 * 7 * 11),
        ("MatMul(x, x)", (2, 3, 5, 5), (1,), 2 * 3 * 5 * 5 * 5),
    ],
)
def test_work_of_onnx_operators(engine, path, node, x, w, macs):
    free = ",".join("?" * len(x))
    write_onnx(path, f"g (float{list(x)} x) => (float[{free}] y) {{y = {node}}}", w=noise(*w))
    assert work_by_precision(kernels_of(engine, path, {"x": noise(*x)})) == {"fp32": macs}


@onnx_engines
def test_a_folded_operator_leaves_no_kernel(engine, path):
    write_onnx(path, "g (float[1] x) => (float[4,4] y) {y = MatMul(w, w)}", w=noise(4, 4))
    assert kernels_of(engine, path, {"x": noise(1)}) == []


@onnx_engines
def test_a_quantized_convolution_is_int8(engine, path):
    graph = """g (float[1,16,8,8] x) => (float[1,32,6,6] y) {
        q = QuantizeLinear(x, s, u)  d = DequantizeLinear(q, s, u)  k = DequantizeLinear(w, s, i)
        c = Conv(d, k)  p = QuantizeLinear(c, s, u)  y = DequantizeLinear(p, s, u)}"""
    scalars = {
        "s": np.array(0.1, np.float32),
        "u": np.array(0, np.uint8),
        "i": np.array(0, np.int8),
    }
    write_onnx(path, graph, w=(noise(32, 16, 3, 3) * 9).astype(np.int8), **scalars)
    assert work_by_precision(kernels_of(engine, path, IMAGE, stored="int8")) == {"int8": CONV_MACS}


@onnx_engines
def test_an_fp16_file_on_a_cpu_without_fp16_shows_as_fp32(engine, path):
    if "fp16" in registry.find("openvino").describe().devices[0].casts:
        pytest.skip("this CPU has fp16")
    graph = "g (float16[1,16,8,8] x) => (float16[1,32,6,6] y) {y = Conv(x, w)}"
    write_onnx(path, graph, w=noise(32, 16, 3, 3).astype(np.float16))
    kernels = kernels_of(engine, path, {"x": IMAGE["x"].astype(np.float16)}, stored="fp16")
    assert work_by_precision(kernels) == {"fp32": CONV_MACS}


@pytest.mark.parametrize("stored", [np.float16, np.int8])
def test_openvino_weights_that_are_only_stored_small_show_as_fp32(tmp_path, stored):
    import openvino
    from openvino import opset13 as ops

    x = ops.parameter([4, 64], np.float32, name="x")
    weight = ops.constant(noise(32, 64))
    if stored is np.int8:
        weight = ops.convert(ops.constant((noise(32, 64) * 20).astype(stored)), np.float32)
        weight = ops.multiply(weight, ops.constant(noise(32, 1)))
    model = openvino.Model(ops.matmul(x, weight, False, True), [x])
    openvino.save_model(model, tmp_path / "m.xml", compress_to_fp16=stored is np.float16)
    kernels = kernels_of("openvino", tmp_path / "m.xml", {"x": noise(4, 64)})
    assert work_by_precision(kernels) == {"fp32": 4 * 64 * 32}


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_openvino_gives_the_precision_asked_for_or_refuses(path, precision):
    write_onnx(
        path, "g (float[1,16,8,8] x) => (float[1,32,6,6] y) {y = Conv(x, w)}", w=noise(32, 16, 3, 3)
    )
    if precision in ("fp32", *registry.find("openvino").describe().devices[0].casts):
        kernels = kernels_of("openvino", path, IMAGE, precision=precision)
        assert work_by_precision(kernels) == {precision: CONV_MACS}
    else:
        with pytest.raises(UnsupportedError, match=precision):
            load("openvino", path, IMAGE, precision=precision)


def test_openvino_reads_back_the_threads_it_got(tiny):
    with load("openvino", tiny("onnx"), arrays(), threads=5000) as loaded:
        assert 1 <= loaded.actual.threads < 5000


def test_onnxruntime_kernels_are_in_order_and_timed(tiny):
    kernels = kernels_of("onnxruntime", tiny("onnx"), arrays(), options={"optimization": "none"})
    assert [kernel.op for kernel in kernels if kernel.op != "Add"] == ["MatMul", "Relu", "Sub"]
    assert all(kernel.duration_ns is not None for kernel in kernels)


def test_litert_widens_fp16_weights_once(tmp_path):
    graph = Graph()
    x, y = graph.tensor("x", (1, 8)), graph.tensor("y", (1, 4))
    stored, wide = graph.constant("h", noise(4, 8).astype(np.float16)), graph.tensor("w", (4, 8))
    graph.operator("DEQUANTIZE", [stored], [wide])
    graph.operator("FULLY_CONNECTED", [x, wide, -1], [y], "FullyConnectedOptions")
    path = graph.save(tmp_path / "m.tflite", [x], [y])
    kernels = kernels_of("litert", path, {"x": noise(1, 8)}, stored="fp16")
    assert [(k.op, k.precision, k.macs) for k in kernels] == [("FULLY_CONNECTED", "fp32", 32)]


@pytest.mark.parametrize("suffix", [".pt2", ".pt"])
def test_work_of_torch_operators(tmp_path, suffix):
    import torch

    class Mixed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.down, self.up = torch.nn.Conv2d(16, 32, 3), torch.nn.ConvTranspose2d(32, 2, 2, 2)

        def forward(self, x):
            y = torch.nn.functional.interpolate(self.up(self.down(x)), (4, 5), mode="bilinear")
            return torch.nn.functional.scaled_dot_product_attention(y, y, y)

    kernels = kernels_of("torch", write_torch(tmp_path / f"m{suffix}", Mixed(), IMAGE["x"]), IMAGE)
    assert [k.macs for k in kernels if k.macs] == [CONV_MACS, 32 * 36 * 2 * 4, 2 * 2 * 4 * 4 * 5]


@pytest.mark.filterwarnings("ignore")
def test_torch_quantized_kernels_are_int8(tmp_path):
    import torch
    from torch.ao.nn import quantized

    layers = quantized.Quantize(0.1, 0, torch.quint8), quantized.Conv2d(16, 32, 3)
    module = torch.nn.Sequential(*layers, quantized.Linear(6, 2), quantized.DeQuantize())
    kernels = kernels_of(
        "torch", write_torch(tmp_path / "m.pt", module, IMAGE["x"]), IMAGE, stored="int8"
    )
    assert work_by_precision(kernels) == {"int8": CONV_MACS + 32 * 6 * 6 * 2}


def test_engines_agree_on_real_models(shared_data):
    image = {"images": np.abs(noise(1, 3, 416, 416)) * 60}
    path = shared_data / "models" / "yolox_nano.onnx"
    (reference,), (other,) = (outputs_of(e, path, image) for e in ("onnxruntime", "openvino"))
    assert np.linalg.norm(other - reference) < 1e-3 * np.linalg.norm(reference)
    pixels = {"input": np.zeros((1, 224, 224, 3), np.uint8)}
    path = shared_data / "models" / "mobilenet_v2_1.0_224_quant.tflite"
    work = [
        work_by_precision(kernels_of(e, path, pixels, stored="int8"))
        for e in ("litert", "openvino")
    ]
    assert work[0] == {"int8": sum(work[1].values())} == {"int8": 300_775_552}


@pytest.mark.parametrize(("engine", "seen"), [("onnxruntime", {"fp32"}), ("openvino", set())])
def test_a_branchs_condition_is_not_taken_for_its_precision(engine, seen, path):
    graph = """g (float[1,8] x, bool c) => (float[1,8] y) {
        d = Not(c)
        y = If(d) <then_branch = a () => (float[1,8] u) { u = MatMul(x, w) },
                   else_branch = b () => (float[1,8] v) { v = Abs(x) }> }"""
    write_onnx(path, graph, w=noise(8, 8))
    kernels = kernels_of(engine, path, {"x": noise(1, 8), "c": np.array(False)})
    assert "If" in {kernel.op for kernel in kernels}
    assert {kernel.precision for kernel in kernels} - {None} == seen
