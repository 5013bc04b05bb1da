"""FLOPs, precision and data dependence, read from ONNX graphs."""

import numpy as np
import pytest
from support.model_files import noise, notices_of, run_onnx, save_onnx, workload_of

from inferdyno.models.sources import open_model

NET = """g (float[n, 4, 8, 8] x) => (float[] y) {
    c = Conv<pads = [1, 1, 1, 1]>(x, filters)  r = Relu(c)  s = Add(r, c)
    p = GlobalAveragePool(s)  f = Flatten(p)  y = Gemm<transB = 1>(f, dense, bias) }"""
NET_MACS = 6 * 64 * 4 * 9 + 5 * 6
LOOP = """y = Loop(three, {condition}, x)<
    body = b (int64 i, bool go, float[] a) => (bool on, float[] z) {{
    on = Identity(go)  z = {step} }}>"""


def one_input(tmp_path, shape, body, opset=20, **weights):
    text = f"g (float{shape} x) => (float[] y) {{ {body} }}"
    return save_onnx(tmp_path / "m.onnx", text, opset, **weights)


def small_net(tmp_path):
    weights = {"filters": noise(6, 4, 3, 3), "dense": noise(5, 6), "bias": noise(5)}
    return save_onnx(tmp_path / "net.onnx", NET, **weights)


@pytest.mark.parametrize(
    ("shape", "body", "weight", "macs"),
    [
        ([2, 4, 9, 9], "y = Conv<strides = [2, 2]>(x, w)", (6, 4, 3, 3), 2 * 6 * 16 * 36),
        ([1, 4, 9], "y = Conv<group = 4>(x, w)", (4, 1, 3), 4 * 7 * 3),
        ([1, 4, 5, 5], "y = ConvTranspose<strides = [2, 2]>(x, w)", (4, 6, 2, 2), 100 * 24),
        ([2, 3, 4], "y = MatMul(x, w)", (4, 5), 2 * 3 * 4 * 5),
        ([4], "y = MatMul(x, w)", (4, 5), 20),
        ([4, 3], "y = Gemm<transA = 1>(x, w)", (4, 5), 60),
        ([2, 3, 4], 'y = Einsum<equation = "...j,jk->...k">(x, w)', (4, 5), 120),
        ([7, 2, 3], "y = RNN<hidden_size = 3>(x, w, w)", (1, 3, 3), 7 * 2 * 18),
        ([1, 2, 3, 4], "y = Attention(x, w, w)", (1, 2, 5, 4), 2 * 2 * 3 * 5 * 4),
        ([3, 4], "g = com.microsoft.Gelu(x)  y = MatMul(g, w)", (4, 5), 60),
        ([3, 4], "y = com.microsoft.FusedMatMul<transB = 1>(x, w)", (5, 4), 60),
    ],
)
def test_flops_of_each_product(tmp_path, shape, body, weight, macs):
    workload = workload_of(one_input(tmp_path, shape, body, opset=23, w=noise(*weight)))
    assert workload.flops == 2 * macs
    assert workload.source.outputs[0].shape == run_onnx(workload)[0].shape


def test_flops_follow_shapes_that_the_graph_computes(tmp_path):
    body = """s = Shape(x)  half = Div(s, divisors)  many = Mul(half, factors)
        same = Equal(many, s)  target = Where(same, s, many)  r = Reshape(x, target)
        y = MatMul(r, w)"""
    path = one_input(tmp_path, "[n, 8]", body, divisors=[1, 2], factors=[2, 1], w=noise(4, 5))
    assert workload_of(path, dims={"n": 3}).flops == 2 * 6 * 4 * 5


def test_flops_include_local_functions(tmp_path):
    text = """g (float[3, 4] x) => (float[] y) { y = own.Dense(x, w) }
        <domain: "own", opset_import: ["": 20]> Dense (a, b) => (c) { c = MatMul(a, b) }"""
    assert workload_of(save_onnx(tmp_path / "m.onnx", text, w=noise(4, 5))).flops == 120


@pytest.mark.parametrize(
    "body",
    [
        "y = Relu(x)",
        "m = MatMul(x, w)  y = own.Mystery(m)",
        "m = MatMul(x, w)  i = NonZero(m)  f = Cast<to = 1>(i)  t = Transpose(f)  y = MatMul(t, w)",
        "m = MatMul(x, w) " + LOOP.format(condition="", step="MatMul(a, w)"),
    ],
    ids=["no products", "unknown operator", "data-dependent shape", "loop"],
)
def test_flops_are_whole_or_none(tmp_path, body):
    assert workload_of(one_input(tmp_path, [2, 2], body, w=noise(2, 2), three=3)).flops is None


@pytest.mark.parametrize("method", ["QDQ", "QOperator", "dynamic"])
def test_quantized_models_are_int8_with_the_same_flops(tmp_path, method):
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        feeds = iter([{"x": noise(1, 4, 8, 8)}])

        def get_next(self):
            return next(self.feeds, None)

    source, path = small_net(tmp_path), tmp_path / "int8.onnx"
    if method == "dynamic":
        quantization.quantize_dynamic(source, path)
    else:
        quantization.quantize_static(source, path, Samples(), quantization.QuantFormat[method])
    workload = workload_of(path, dims={"n": 2})
    assert (workload.source.precision, workload.flops) == ("int8", 2 * 2 * NET_MACS)


@pytest.mark.parametrize(
    ("body", "precision"),
    [
        ("h = Cast<to = 10>(x)  m = MatMul(h, half)  y = Cast<to = 1>(m)", "fp16"),
        ("w = Cast<to = 1>(half)  y = MatMul(x, w)", "fp32"),
        ("w = DequantizeLinear(bytes, scale)  y = MatMul(x, w)", "fp32"),
        ("h = Cast<to = 16>(x)  y = Add(h, h)", "bf16"),
        (
            "a = MatMul(x, thin)  b = MatMul(x, thin)  h = Cast<to = 10>(x)  y = MatMul(h, half)",
            "fp16",
        ),
    ],
)
def test_precision_is_that_of_most_arithmetic(tmp_path, body, precision):
    weights = {"half": np.ones((8, 8), "f2"), "bytes": np.ones((8, 8), "i1"), "thin": noise(8, 1)}
    path = one_input(tmp_path, [1, 8], body, scale=np.float32(1), **weights)
    assert open_model(path).precision == precision


@pytest.mark.parametrize(
    ("body", "selects", "dependent"),
    [
        ("v, i = TopK(x, one)  y = Relu(v)", True, None),
        ("i = ArgMax(x)  y = Gather(x, i)", True, None),
        ("i = ArgMax(x)  y = Relu(x)", False, None),
        ("i = NonZero(x)  y = Cast<to = 1>(i)", True, "NonZero"),
        ("s = Shape(x)  i = NonZero(s)  y = Gather(x, i)", False, None),
        ("i = NonMaxSuppression(x, x)  y = Cast<to = 1>(i)", True, "NonMaxSuppression"),
        ("c = Cast<to = 9>(x) " + LOOP.format(condition="c", step="Relu(a)"), False, "Loop"),
        (LOOP.format(condition="", step="Relu(a)"), False, None),
    ],
)
def test_selection_and_data_dependence(tmp_path, body, selects, dependent):
    path = one_input(tmp_path, [1, 1, 4], body, one=[1], three=3)
    workload = workload_of(path)
    message = notices_of(workload).get("data-dependent")
    assert workload.selects is selects
    assert dependent in message if dependent else message is None
    assert not workload_of(path, data={"x": noise(1, 1, 4)}).notices


def test_an_output_that_is_a_sequence_of_maps_has_no_shape(tmp_path):
    text = "g (float[1, 2] x) => (seq(map(int64, float)) y) { y = ai.onnx.ml.ZipMap(x) }"
    (port,) = workload_of(save_onnx(tmp_path / "m.onnx", text)).source.outputs
    assert (port.name, port.shape, port.dtype) == ("y", None, None)


@pytest.mark.parametrize(
    ("name", "precision", "gflops", "selects"),
    [
        ("yolox_nano", "fp32", 1.05, False),
        ("yolov8n_int8", "int8", 8.74, False),
        ("deimv2_atto_coco_int8", "int8", 0.76, True),
    ],
)
def test_real_detectors(shared_data, tmp_path, name, precision, gflops, selects):
    workload = workload_of(shared_data / "models" / f"{name}.onnx", folder=tmp_path)
    assert (workload.source.precision, workload.selects) == (precision, selects)
    assert workload.flops / 1e9 == pytest.approx(gflops, abs=0.01)
    assert [port.shape for port in workload.source.outputs] == [y.shape for y in run_onnx(workload)]
