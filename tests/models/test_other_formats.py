"""TFLite, OpenVINO IR, PyTorch and Core ML files, written by their vendors' own packages."""

import importlib.util
import sys
import zipfile

import numpy as np
import pytest
from support.labelled import QUANTIZED_MACS, quantized_colour_model
from support.model_files import (
    arrays_of,
    noise,
    notices_of,
    save_onnx,
    shapes_of,
    workload_of,
    workloads_of,
)

import inferdyno
from inferdyno.models.formats.pt2_sizes import size_of
from inferdyno.models.sources import fingerprint, open_model
from inferdyno.spec.errors import UsageError

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def assert_truncations_are_refused(path):
    content = path.read_bytes()
    for share in (0.01, 0.3, 0.6, 0.9):
        path.write_bytes(content[: int(share * len(content))])
        with pytest.raises(UsageError, match="truncated"):
            open_model(path)


def save_tflite(path, tensors, operators):
    """The first tensor is the input and the last the output.

    A tensor is an array of weights, or (dims, dtype) with an optional scale and zero point.
    An operator is (name, inputs, output, options class, options).
    """
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    def table(kind, **fields):
        made = getattr(schema, f"{kind}T")()
        vars(made).update(fields)
        return made

    buffers, described = [table("Buffer")], []
    for index, each in enumerate(tensors):
        stored = isinstance(each, np.ndarray)
        dims, dtype, *quantization = (each.shape, each.dtype.name) if stored else each
        tensor = table("Tensor", name=f"t{index}", shape=[abs(size) for size in dims])
        tensor.shapeSignature, tensor.type = list(dims), getattr(schema.TensorType, dtype.upper())
        if stored:
            tensor.buffer = len(buffers)
            buffers.append(table("Buffer", data=np.frombuffer(each.tobytes(), np.uint8)))
        if quantization:
            scale, zero_point = quantization
            tensor.quantization = table(
                "QuantizationParameters", scale=[scale], zeroPoint=[zero_point]
            )
        described.append(tensor)
    codes, steps = [], []
    for name, inputs, output, kind, options in operators:
        step = table("Operator", opcodeIndex=len(codes), inputs=inputs, outputs=[output])
        if kind:
            step.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
            step.builtinOptions = table(kind, **options)
        code = getattr(schema.BuiltinOperator, name)
        codes.append(table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127)))
        steps.append(step)
    graph = table(
        "SubGraph", tensors=described, operators=steps, inputs=[0], outputs=[len(tensors) - 1]
    )
    model = table("Model", version=3, operatorCodes=codes, subgraphs=[graph], buffers=buffers)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path


def run_tflite(workload):
    from ai_edge_litert.interpreter import Interpreter

    interpreter, (array,) = Interpreter(workload.source.path), arrays_of(workload).values()
    interpreter.resize_tensor_input(0, array.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], array)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def tflite_net(path, factor=1):
    tensors = [
        ([-1, -1, -1, 3], "float32"),
        noise(8, 3, 3, 3) * np.float32(factor),
        noise(8),
        ([-1, -1, -1, 8], "float32"),
        np.array([-1, 8], np.int32),
        ([-1, 8], "float32"),
        noise(5, 8),
        ([-1, 5], "float32"),
    ]
    operators = [
        ("CONV_2D", [0, 1, 2], 3, "Conv2DOptions", {"strideH": 2, "strideW": 2}),
        ("RESHAPE", [3, 4], 5, None, None),
        ("FULLY_CONNECTED", [5, 6, -1], 7, "FullyConnectedOptions", {}),
    ]
    return save_tflite(path, tensors, operators)


def quantized_tflite(path, scale=0.5, zero_point=-10):
    tensors = [([1, 1000], "int8", scale, zero_point), ([1, 1000], "float32")]
    return save_tflite(path, tensors, [("DEQUANTIZE", [0], 1, None, None)])


def test_tflite_flops_follow_free_dimensions(tmp_path):
    workload = workload_of(tflite_net(tmp_path / "m.tflite"), shapes={"t0": [2, 9, 12, 3]})
    places = 2 * 5 * 6
    assert (workload.flops, workload.source.precision) == (2 * places * (8 * 27 + 40), "fp32")
    assert workload.source.outputs[0].shape == run_tflite(workload).shape == (places, 5)
    assert not workload.notices


def test_tflite_denormals_and_truncation(tmp_path):
    path = tflite_net(tmp_path / "m.tflite", factor=1e-40)
    assert "'t1'" in notices_of(workload_of(path, shapes={"t0": [1, 4, 4, 3]}))["denormals"]
    assert_truncations_are_refused(path)


def test_tflite_indices_fit_their_table(tmp_path):
    tensors = [([1, -1], "int32"), noise(6, 4), ([1, -1, 4], "float32")]
    path = save_tflite(tmp_path / "m.tflite", tensors, [("GATHER", [1, 0], 2, "GatherOptions", {})])
    workload = workload_of(path)
    assert set(arrays_of(workload)["t0"].flat) == set(range(6))
    assert run_tflite(workload).shape == (1, 128, 4)


def test_a_quantized_input_is_stored_in_its_own_type(tmp_path):
    path = quantized_tflite(tmp_path / "m.tflite")
    workload = workload_of(path)
    (port,), (stored,) = workload.source.inputs, arrays_of(workload).values()
    assert (port.dtype, port.scale, port.zero_point, stored.dtype) == ("int8", 0.5, -10, np.int8)
    assert np.ptp(stored.astype(int)) > 250
    real = np.linspace(-100, 100, 1000, dtype=np.float32)[None]
    result = run_tflite(workload_of(path, data={"t0": real}))
    assert result == pytest.approx(real.clip(-59, 68.5), abs=0.25)
    assert (arrays_of(workload_of(path, data={"t0": stored}))["t0"] == stored).all()


def test_differently_quantized_models_get_the_same_real_values(tmp_path):
    paths = [quantized_tflite(tmp_path / f"{n}.tflite", n / 4, n) for n in (1, 2)]
    first, second = map(run_tflite, workloads_of(paths))
    assert first == pytest.approx(second, abs=0.4)
    assert first.std() > 10


def test_a_uint8_classifier_gives_its_work_and_its_scales(tmp_path):
    workload = workload_of(quantized_colour_model(tmp_path / "m.tflite"))
    assert (workload.source.precision, workload.flops) == ("int8", 2 * QUANTIZED_MACS)
    assert (workload.source.inputs[0].zero_point, workload.source.outputs[0].scale) == (128, 1 / 16)
    assert run_tflite(workload).shape == workload.source.outputs[0].shape


ATTENTION = """g (int64[n, t] input_ids) => (float[] y) {
    e = Gather(table, input_ids)  s = Shape(e)  front = Slice(s, zero, two)
    target = Concat<axis = 0>(front, heads)  r = Reshape(e, target)
    q = Transpose<perm = [0, 2, 1, 3]>(r)  k = Transpose<perm = [0, 2, 3, 1]>(r)
    scores = MatMul(q, k)  shares = Softmax(scores)  y = MatMul(shares, q) }"""
CONVOLUTIONS = """g (float[n, 4, h, w] x) => (float[] y) {
    a = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, plain)
    p = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(a)
    b = Conv<group = 6, dilations = [2, 2]>(p, depthwise)
    m = GlobalAveragePool(b)  f = Flatten(m)  y = Gemm<transB = 1>(f, dense) }"""


def save_ir(tmp_path, text, compress=True, **weights):
    import openvino

    source = save_onnx(tmp_path / "m.onnx", text, **weights)
    openvino.save_model(openvino.Core().read_model(source), tmp_path / "m.xml", compress)
    return source, tmp_path / "m.xml"


@pytest.mark.parametrize(
    ("text", "shapes"),
    [(ATTENTION, {"input_ids": [2, 100]}), (CONVOLUTIONS, {"x": [2, 4, 33, 41]})],
)
def test_ir_agrees_with_the_onnx_that_it_came_from(tmp_path, text, shapes):
    weights = {"table": noise(6, 8), "zero": [0], "two": [2], "heads": [2, 4], "dense": noise(5, 6)}
    paths = save_ir(tmp_path, text, plain=noise(6, 4, 3, 3), depthwise=noise(6, 1, 3, 3), **weights)
    source, ir = (workload_of(path, shapes=shapes) for path in paths)
    assert ir.flops == source.flops > 0
    assert (ir.source.format, ir.source.precision) == ("ir", "fp32")
    assert (ir.source.inputs, ir.source.outputs) == (source.source.inputs, source.source.outputs)
    np.testing.assert_equal(arrays_of(ir), arrays_of(source))


def test_ir_weights_are_hashed_sampled_and_required(tmp_path):
    text = "g (float[1, 64] x) => (float[] y, int64[] i) { m = MatMul(x, w)  y, i = TopK(m, k) }"
    _, path = save_ir(tmp_path, text, False, w=noise(64, 64) * np.float32(1e-40), k=[2])
    workload, weights = workload_of(path), path.with_suffix(".bin")
    assert (workload.selects, list(notices_of(workload))) == (True, ["denormals"])
    weights.write_bytes(bytes(weights.stat().st_size))
    assert fingerprint(path, "ir") != workload.sha256
    weights.write_bytes(bytes(100))
    with pytest.raises(UsageError, match=r"m\.bin.*truncated"):
        open_model(path)
    weights.unlink()
    with pytest.raises(UsageError, match=r"m\.bin.*missing"):
        open_model(path)
    assert_truncations_are_refused(path)


@pytest.fixture
def torch():
    import torch

    return torch


def test_pt2_with_free_sizes(torch, tmp_path):
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.dense = torch.nn.Embedding(6, 8), torch.nn.Linear(8, 8)
            self.conv, self.up = torch.nn.Conv1d(8, 4, 3), torch.nn.ConvTranspose1d(4, 2, 2, 2)
            torch.nn.init.constant_(self.up.weight, 1e-40)

        def forward(self, ids, k):
            x = self.dense(self.words(ids))[:, None]
            x = torch.nn.functional.scaled_dot_product_attention(x, x, x)[:, 0]
            return self.up(self.conv(x.transpose(1, 2))).topk(k, dim=1)[0]

    free = {0: torch.export.Dim("batch"), 1: torch.export.Dim("tokens", min=5, max=50)}
    example = (torch.zeros(2, 7, dtype=torch.long), 1)
    program = torch.export.export(Net(), example, dynamic_shapes=(free, None))
    torch.export.save(program, tmp_path / "m.pt2")
    workload = workload_of(tmp_path / "m.pt2", dims={"batch": 3})
    ids = arrays_of(workload)["ids"]
    assert (shapes_of(workload), set(ids.flat)) == ({"ids": (3, 50)}, set(range(6)))
    assert workload.flops == 2 * 3 * (50 * 64 + 2 * 50 * 50 * 8 + 48 * 4 * 24 + 48 * 4 * 4)
    assert workload.source.outputs[0].shape == program.module()(torch.from_numpy(ids), 1).shape
    assert workload.selects
    assert "'up.weight'" in notices_of(workload)["denormals"]
    assert_truncations_are_refused(tmp_path / "m.pt2")


def test_pt2_precision(torch, tmp_path):
    program = torch.export.export(torch.nn.Linear(4, 2).bfloat16(), (torch.ones(3, 4).bfloat16(),))
    torch.export.save(program, tmp_path / "m.pt2")
    workload = workload_of(tmp_path / "m.pt2")
    assert (workload.source.precision, workload.source.inputs[0].dtype) == ("bf16", "bfloat16")
    assert workload.flops == 48


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("Add(FloorDiv(Add(Symbol('s0', integer=True), Integer(-1)), Integer(2)), Integer(1))", 5),
        ("Symbol('u0', integer=True)", None),
        ("len('abc')", None),
        ("Add(", None),
    ],
)
def test_pt2_sizes_are_evaluated_not_executed(text, size):
    assert size_of({"as_expr": {"expr_str": text}}, {"s0": 9}) == size


def test_torchscript_needs_a_shape_and_takes_types_from_data(torch, tmp_path):
    path = tmp_path / "m.pt"
    torch.jit.script(torch.nn.Embedding(5, 4).half()).save(path)
    with pytest.raises(UsageError, match=r"no shape in the file.*--shape input="):
        workload_of(path)
    workload = workload_of(path, shapes={"input": [2, 3]})
    assert (workload.source.format, workload.source.precision) == ("torchscript", "fp16")
    assert (workload.source.inputs[0].dtype, workload.flops) == ("float32", None)
    (port,) = workload_of(path, data={"input": np.array([1, 4])}).source.inputs
    assert (port.shape, port.dtype) == ((2,), "int64")
    assert_truncations_are_refused(path)


def test_a_checkpoint_is_not_a_program(torch, tmp_path):
    torch.save(torch.nn.Linear(2, 2).state_dict(), tmp_path / "m.pt")
    with pytest.raises(UsageError, match="weights but no TorchScript program"):
        open_model(tmp_path / "m.pt")


@pytest.mark.skipif(sys.platform == "win32", reason="coremltools has no Windows wheel")
def test_mlpackage(tmp_path):
    import coremltools

    builder = coremltools.converters.mil.Builder

    @builder.program(input_specs=[builder.TensorSpec((1, 3, 8, 8))])
    def program(x):
        flat = builder.reshape(x=builder.conv(x=x, weight=noise(4, 3, 3, 3)), shape=(4, 36))
        return builder.matmul(x=flat, y=flat, transpose_x=True)

    path = tmp_path / "m.mlpackage"
    coremltools.convert(program, convert_to="mlprogram", skip_model_load=True).save(str(path))
    workload = workload_of(path)
    assert (shapes_of(workload), workload.source.precision) == ({"x": (1, 3, 8, 8)}, "fp16")
    assert workload.flops == 2 * (4 * 36 * 27 + 36 * 36 * 4)
    assert workload.sha256 == fingerprint(path, "mlpackage")
    (weights,) = path.rglob("weight.bin")
    weights.write_bytes(weights.read_bytes()[:-8])
    with pytest.raises(UsageError, match=r"weight\.bin.*truncated"):
        open_model(path)


def test_mlpackage_without_a_manifest_or_its_reader(tmp_path, monkeypatch):
    path = tmp_path / "m.mlpackage"
    (path / "Data").mkdir(parents=True)
    with pytest.raises(UsageError, match=r"Manifest\.json"):
        open_model(path)
    manifest = '{"rootModelIdentifier": "a", "itemInfoEntries": {"a": {"path": "m.mlmodel"}}}'
    (path / "Manifest.json").write_text(manifest)
    (path / "Data" / "m.mlmodel").touch()
    monkeypatch.delitem(sys.modules, "_inferdyno_coreml_proto", raising=False)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r"inferdyno\[coreml\]"):
        open_model(path)


@pytest.mark.parametrize(
    ("file", "member"), [("m.pt2", "m/models/model.json"), ("m.pt", "m/data.pkl")]
)
def test_a_program_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch, file, member):
    monkeypatch.setattr("inferdyno.models.formats.torch_archive._LARGEST_MEMBER_MIB", 1)
    with zipfile.ZipFile(tmp_path / file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(member, bytes(2 << 20))
        archive.writestr("m/code/m.py", "")
    with pytest.raises(UsageError, match="unpacks to 2 MiB"):
        open_model(tmp_path / file)


def test_a_program_that_does_not_load_gives_the_cause_and_no_pointer_to_a_log(tmp_path, torch):
    @torch.library.custom_op("elsewhere::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    twice.register_fake(torch.empty_like)

    class Net(torch.nn.Module):
        def forward(self, x):
            return twice(x)

    torch.export.save(torch.export.export(Net(), (torch.ones(4),)), tmp_path / "net.pt2")
    run = inferdyno.run(tmp_path / "net.pt2", engine="torch", time=0.01, run_dir=tmp_path / "r")
    assert "elsewhere.twice" in run.results[0].reason
