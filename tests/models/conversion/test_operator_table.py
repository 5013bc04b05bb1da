"""The table from ONNX to PyTorch, node by node, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
import torch
from onnx import TensorProto, numpy_helper
from support.conversion import node, noise, onnx_model

from inferdyno.convert.torch_ops.network import RULES, Network
from inferdyno.spec.errors import UnsupportedError

IMAGE, ROWS, OTHER = noise(2, 4, 7, 6), noise(2, 3, 4), noise(3, 4, seed=1)
FRACTIONS = np.abs(np.tanh(ROWS)) * 0.9 + 0.05
WHOLE = (ROWS * 5).astype(np.int64)
KERNEL, CHANNELS = noise(6, 4, 3, 2), noise(4)


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def case(op, x, *constants, outputs="y", opset=20, **attributes):
    named = {f"c{i}": value for i, value in enumerate(constants) if value is not None}
    operands = " ".join(
        ["x", *(f"c{i}" if f"c{i}" in named else "-" for i in range(len(constants)))]
    )
    model = onnx_model([node(op, operands, outputs, **attributes)], {"x": x}, named, outputs, opset)
    return pytest.param(model, x, id=f"{op}-{opset}-{'-'.join(attributes)}")


def graph(name, x, nodes, opset=20, **constants):
    return pytest.param(onnx_model(nodes, {"x": x}, constants, opset=opset), x, id=name)


def each(ops, *arguments, **attributes):
    return [case(op, *arguments, **attributes) for op in ops.split()]


REDUCTIONS = "ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare"
POOLS = "MaxPool AveragePool"
# fmt: off
CASES = [
    *each("Abs Atan Ceil Cos Cosh Dropout Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity "
          "IsNaN LeakyRelu Mish Neg Relu Round Shape Sigmoid Sign Sin Sinh Size Softplus Softsign "
          "Tan Tanh Transpose Flatten Trilu", ROWS * 3),
    *each("Acos Asin Log Reciprocal Sqrt", FRACTIONS),
    *each("Add Sub Mul Div Max Min Sum Mean PRelu Greater", ROWS, OTHER),
    *each("GreaterOrEqual Less LessOrEqual", ROWS, OTHER),
    *each("Div Mod Equal", WHOLE, ints(3, -2, 4, 5)),
    *each("And Or Xor", ROWS > 0, OTHER > 0),
    case("Not", ROWS > 0),
    case("Mod", ROWS, OTHER, fmod=1),
    case("Where", ROWS > 0, OTHER, np.float32(2)),
    case("Pow", ROWS, np.float32(3)),
    case("Pow", FRACTIONS, OTHER),
    case("Gelu", ROWS, approximate="tanh"),
    case("Swish", ROWS, opset=24, alpha=1.7),
    case("HardSigmoid", ROWS * 4, alpha=1 / 6),
    case("Clip", ROWS, np.float32(0), np.float32(1)),
    case("Clip", ROWS, None, np.float32(0)),
    case("Clip", ROWS, opset=10, min=-0.5, max=0.5),
    case("Clip", WHOLE, np.int64(-1), np.int64(2)),
    *each("Softmax LogSoftmax", ROWS, opset=11),
    *each("Softmax LogSoftmax", ROWS, axis=1),
    *each(REDUCTIONS, ROWS, ints(-1, 0), keepdims=0),
    *each(REDUCTIONS, ROWS, opset=11, axes=[1]),
    case("ReduceMean", ROWS),
    case("ReduceSum", ROWS, noop_with_empty_axes=1),
    *each("ArgMax ArgMin", ROWS, axis=-1),
    case("TopK", ROWS, ints(2), outputs="y z", largest=0),
    case("CumSum", ROWS, np.int64(1)),
    case("Conv", IMAGE, KERNEL, noise(6), strides=[2, 1], pads=[1, 1, 1, 1]),
    case("Conv", IMAGE, KERNEL, pads=[0, 1, 2, 0], dilations=[2, 1]),
    case("Conv", IMAGE, KERNEL, auto_pad="SAME_UPPER", strides=[2, 1]),
    case("Conv", IMAGE, KERNEL, auto_pad="SAME_LOWER"),
    case("Conv", IMAGE, noise(4, 1, 3, 3), group=4),
    case("Conv", ROWS, noise(5, 3, 2)),
    case("ConvTranspose", IMAGE, noise(4, 2, 3, 3), strides=[2, 2], pads=[1] * 4,
         output_padding=[1, 1]),
    *each(POOLS, IMAGE, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
    *each(POOLS, IMAGE, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
    *each(POOLS, IMAGE, kernel_shape=[2, 2], auto_pad="SAME_UPPER"),
    case("AveragePool", IMAGE, kernel_shape=[3, 3], pads=[1, 0, 2, 1], count_include_pad=1),
    *each("GlobalAveragePool GlobalMaxPool", IMAGE),
    case("GlobalAveragePool", ROWS),
    case("MatMul", ROWS, OTHER.T),
    case("Gemm", OTHER, noise(5, 4), noise(5), transB=1),
    case("Gemm", OTHER, noise(3, 5), noise(4, 1), transA=1, alpha=0.5, beta=2.0),
    case("Einsum", ROWS, OTHER, equation="bij,kj->bik"),
    case("BatchNormalization", IMAGE, CHANNELS, -CHANNELS, CHANNELS / 2, CHANNELS**2, epsilon=0.1),
    case("InstanceNormalization", IMAGE, CHANNELS, -CHANNELS),
    case("LayerNormalization", ROWS, CHANNELS, -CHANNELS),
    case("LayerNormalization", ROWS, OTHER, axis=1),
    case("LRN", IMAGE, size=3, alpha=0.5),
    case("Resize", IMAGE, None, floats(1, 1, 2, 3)),
    case("Resize", IMAGE, floats(), floats(1, 1, 2, 2), opset=11,
         coordinate_transformation_mode="asymmetric", nearest_mode="floor"),
    case("Resize", IMAGE, None, None, ints(2, 4, 10, 4), mode="linear"),
    case("Resize", IMAGE, None, None, ints(2, 4, 9, 9), mode="linear",
         coordinate_transformation_mode="align_corners"),
    case("DepthToSpace", noise(1, 8, 2, 3), blocksize=2),
    case("DepthToSpace", noise(1, 8, 2, 3), blocksize=2, mode="CRD"),
    case("Cast", ROWS * 4, to=TensorProto.INT32),
    case("CastLike", WHOLE, OTHER),
    case("Concat", ROWS, ROWS[:, :1], axis=-2),
    case("Expand", ROWS[:, :1], ints(5, 1, 3, 1)),
    case("Flatten", IMAGE, axis=-1),
    case("Gather", ROWS, np.int64(-1), axis=1),
    case("Gather", ROWS, ints(0, -1, 2, 1).reshape(2, 2), axis=2),
    case("Gather", OTHER, ints(2, -3)),
    case("GatherElements", OTHER, ints(0, -1, 2).reshape(3, 1), axis=1),
    case("GatherND", ROWS, ints(0, 1, 1, -1).reshape(2, 2)),
    case("Pad", IMAGE, ints(0, 1, 2, 0, 0, 0, 1, 3), np.float32(7)),
    case("Pad", IMAGE, ints(1, 2), None, ints(-1), mode="reflect"),
    case("Pad", IMAGE, ints(0, 0, 1, 2, 0, 0, 2, 1), mode="edge"),
    case("Reshape", ROWS, ints(0, -1)),
    case("Slice", IMAGE, ints(1, -5), ints(2**63 - 1, -1), ints(2, -1), ints(2, 1)),
    case("Slice", IMAGE, ints(-1), ints(-(2**63)), ints(2), ints(-2)),
    case("Slice", IMAGE, opset=9, starts=[1], ends=[3], axes=[1]),
    case("Split", IMAGE, outputs="y z", axis=2, num_outputs=2),
    case("Split", IMAGE, ints(1, 3), outputs="y z", axis=1),
    case("Split", IMAGE, outputs="y z", opset=11, axis=1, split=[3, 1]),
    case("Squeeze", noise(1, 3, 1), ints(-1)),
    case("Squeeze", noise(1, 3, 1), opset=11),
    case("Unsqueeze", OTHER, ints(-1, 0)),
    case("Unsqueeze", OTHER, opset=11, axes=[1]),
    case("Tile", OTHER, ints(2, 3)),
    case("Trilu", ROWS, np.int64(1), upper=0),
    graph("shape arithmetic", ROWS, [
        node("Shape", "x", "shape", start=-1),
        node("Constant", "", "one", value_int=1),
        node("Squeeze", "shape", "count"),
        node("Range", "one count one", "steps"),
        node("ConstantOfShape", "steps", "y", value=numpy_helper.from_array(floats(3))),
    ]),
]
SPELLED_OUT = graph("spelled-out layers", ROWS, [
    node("ReduceMean", "x", "mean", axes=[-1]), node("Sub", "x mean", "centred"),
    node("Pow", "centred two", "square"), node("ReduceMean", "square", "variance", axes=[-1]),
    node("Add", "variance epsilon", "safe"), node("Sqrt", "safe", "deviation"),
    node("Div", "centred deviation", "unit"), node("Mul", "unit scale", "scaled"),
    node("Add", "scaled bias", "normal"),
    node("MatMul", "normal weight", "product", name="product"),
    node("Add", "bias product", "dense", name="bias"),
    node("Div", "dense root", "a"), node("Erf", "a", "b"), node("Add", "b one", "c"),
    node("Mul", "dense c", "d"), node("Mul", "d half", "gelu"),
    node("Sigmoid", "gelu", "gate"), node("Mul", "gate gelu", "y"),
], opset=11, two=np.float32(2), epsilon=np.float32(0.1), scale=CHANNELS, bias=-CHANNELS,
    weight=noise(4, 4), root=np.float32(2**0.5), one=np.float32(1), half=np.float32(0.5))
# fmt: on


def network_for(model, x):
    return Network(model, {"x": torch.from_numpy(x)}, [y.name for y in model.graph.output])


def assert_matches(model, x):
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    for got, wanted in zip(network_for(model, x)(torch.from_numpy(x)), expected, strict=True):
        np.testing.assert_allclose(got.numpy(), wanted, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize(("model", "x"), [*CASES, SPELLED_OUT])
def test_matches_onnx_runtime(model, x):
    assert_matches(model, x)


def test_every_operator_in_the_table_has_a_case():
    assert {n.op_type for param in CASES for n in param.values[0].graph.node} == set(RULES)


def test_spelled_out_layers_become_single_calls_that_keep_their_names():
    nodes = [step.node for step in network_for(*SPELLED_OUT.values).children()]
    assert [n.op for n in nodes] == ["LayerNormalization", "Gemm", "Gelu", "Swish"]
    assert nodes[1].names == ("product", "bias")


def test_a_normalisation_over_another_axis_is_not_taken_for_a_layer_norm():
    original, x = SPELLED_OUT.values
    model = type(original).FromString(original.SerializeToString())
    model.graph.ClearField("value_info")
    for mean in (n for n in model.graph.node if n.op_type == "ReduceMean"):
        mean.attribute[0].ints[:] = [1]
    assert_matches(model, x)


def test_any_node_name_gives_a_usable_module_name():
    names = ["forward", "class", "0", "graph", "a.b", "a/b", "层"]
    tensors = ["x", *"abcdef", "y"]
    nodes = [node("Tanh", tensors[i], tensors[i + 1], name=name) for i, name in enumerate(names)]
    network = network_for(onnx_model(nodes, {"x": ROWS}), ROWS)
    assert [step.node.names[0] for step in network.children()] == names
    x = torch.from_numpy(ROWS)
    assert torch.equal(torch.export.export(network, (x,)).module()(x)[0], network(x)[0])


@pytest.mark.parametrize(
    ("refused", "reason"),
    [
        (case("NonZero", ROWS), "has no NonZero"),
        (case("MaxPool", IMAGE, outputs="y z", kernel_shape=[2, 2]), "MaxPool with 2 outputs"),
        (case("Resize", IMAGE, None, floats(1, 1, 2, 2), mode="cubic"), "Resize in mode cubic"),
        (graph("", ints(4, 3), [node("Reshape", "w x")], w=OTHER), "'x' depends on the data"),
    ],
)
def test_what_the_table_lacks_is_named(refused, reason):
    with pytest.raises(UnsupportedError, match=reason):
        network_for(*refused.values)
