"""An option takes effect or is refused by name."""

import pytest
from support.engine_contract import Subject, arrays, call
from support.engine_models import kernels_of, load, noise, outputs_of, write_onnx

from inferdyno.spec.errors import UnsupportedError


@pytest.mark.parametrize(
    ("engine", "format", "key", "value"),
    [
        ("onnxruntime", "onnx", "optimization", "most"),
        ("onnxruntime", "onnx", "inter_op_threads", "-1"),
        ("onnxruntime", "onnx", "session.set_denormal_as_zero", "maybe"),
        ("onnxruntime", "onnx", "session.set_denormals_as_zero", "1"),
        ("onnxruntime", "onnx", "provider.use_tf32", "1"),
        ("openvino", "onnx", "PERFORMANCE_HINT", "SPEED"),
        ("openvino", "onnx", "ENABLE_CPU_PINNING", "perhaps"),
        ("openvino", "onnx", "INFERENCE_PRECISION_HINT", "bf16"),
        ("openvino", "onnx", "FULL_DEVICE_NAME", "x"),
        ("litert", "tflite", "xnnpack", ""),
        ("torch", "pt2", "compile", "hard"),
        ("torch", "pt2", "tf32", "true"),
        ("torch", "torchscript", "compile", "true"),
    ],
)
def test_a_bad_option_is_named(tiny, engine, format, key, value):
    with pytest.raises(UnsupportedError, match=key):
        load(engine, tiny(format), arrays(), options={key: value})


@pytest.mark.parametrize(
    ("engine", "format", "options"),
    [
        ("onnxruntime", "onnx", {"parallel": "true", "inter_op_threads": "2", "memory_arena": "0"}),
        ("openvino", "onnx", {"ENABLE_CPU_PINNING": "NO", "PERFORMANCE_HINT": "THROUGHPUT"}),
        ("litert", "tflite", {"xnnpack": "false"}),
        ("litert", "tflite", {"xnnpack_latest": "true"}),
        ("torch", "pt2", {"channels_last": "true"}),
        ("torch", "torchscript", {"freeze": "true", "channels_last": "true"}),
        pytest.param("torch", "pt2", {"compile": "true"}, marks=pytest.mark.large),
    ],
)
def test_outputs_stay_right(tiny, engine, format, options):
    subject, inputs = Subject(engine, tiny(format), format, options=options), arrays()
    with subject.load() as loaded:
        subject.assert_outputs(call(loaded, inputs), **inputs)


def test_the_optimization_level_decides_fusion(tmp_path):
    graph = "g (float[1,1,4,4] x) => (float[1,1,4,4] y) {c = Conv(x, w) y = Relu(c)}"
    path = write_onnx(tmp_path / "m.onnx", graph, w=noise(1, 1, 1, 1))
    for level, ops in (("none", ["Conv", "Relu"]), ("extended", ["FusedConv"])):
        options = {"optimization": level}
        kernels = kernels_of("onnxruntime", path, {"x": noise(1, 1, 4, 4)}, options=options)
        assert [kernel.op for kernel in kernels] == ops


def test_flushing_denormals_does_not_outlast_its_model(tiny):
    inputs = {**arrays(), "a": noise(2, 8) * 1e-40}
    assert not outputs_of("torch", tiny("pt2"), inputs, options={"flush_denormal": "1"})[1].any()
    assert outputs_of("torch", tiny("pt2"), inputs)[1].any()
