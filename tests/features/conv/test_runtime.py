"""Every library's arithmetic, through `inferdyno.runtime`, against a plain NumPy convolution."""

import warnings

import numpy as np
import pytest
import torch

from inferdyno import UsageError
from inferdyno.engines.torchconv import adapter as torchconv
from inferdyno.runtime import Convolution, Selector, SelectorWarning
from inferdyno.spec.convolutions import ConvShape
from inferdyno.spec.libraries import LIBRARIES

ON_CPU = [name for name, library in LIBRARIES.items() if library.device == "cpu"]
ONE_THREAD = {"machine": {"device": "cpu", "threads": 1}, "ranges": {"HW": [1, 20]}}
SHAPES = (
    "3_12_5_3", "4_9_6_1", "4_9_6_1_b2_p1", "4_12_4_3_s2_p1", "4_11_4_5_b2_s2_p2", "4_10_6_2_p1_g2",
    "4_10_8_3_p1_g4", "1_7_3_7",
)  # fmt: skip


def arrays(shape):
    draw = np.random.default_rng(0).standard_normal
    return [draw(sizes, np.float32) for sizes in (shape.input, shape.weight, (shape.K,))]


def plainly(shape, x, weight):
    padded = np.pad(x, [(0, 0)] * 2 + [(shape.padding,) * 2] * 2)
    patches = np.lib.stride_tricks.sliding_window_view(padded, (shape.RS,) * 2, (2, 3))
    patches = patches[:, :, :: shape.stride, :: shape.stride]
    parts = zip(np.split(patches, shape.groups, 1), np.split(weight, shape.groups), strict=True)
    return np.concatenate([np.einsum("nchwrs,kcrs->nkhw", *part) for part in parts], 1)


@pytest.fixture(autouse=True)
def threads_put_back():
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("library", ON_CPU)
def test_each_library_computes_every_kind_of_shape(library, write_selector):
    if library == "nnpack" and not torch.backends.nnpack.is_available():
        pytest.skip("NNPACK does not run here")
    selector = Selector(write_selector(library, **ONE_THREAD))
    for shape in map(ConvShape.of_name, SHAPES):
        x, weight, bias = arrays(shape)
        geometry = {"stride": shape.stride, "padding": shape.padding, "groups": shape.groups}
        for added in (None, bias):
            with Convolution(selector, weight, added, **geometry) as layer:
                first, second = layer(x), layer(-x)
            offset = 0 if added is None else bias[:, None, None]
            np.testing.assert_allclose(first, offset + plainly(shape, x, weight), atol=2e-3)
            np.testing.assert_allclose(second, offset - plainly(shape, x, weight), atol=2e-3)


@pytest.mark.parametrize(
    ("library", "operator"),
    [("im2col", "im2col"), ("onednn", "mkldnn_convolution"), ("nnpack", "nnpack")],
)
def test_a_direct_route_is_the_one_that_pytorch_runs(library, operator, write_selector):
    from inferdyno.engines.torch.layers import trace_kernels

    if library == "nnpack" and not torch.backends.nnpack.is_available():
        pytest.skip("NNPACK does not run here")
    x, weight, _ = arrays(ConvShape(3, 12, 5, 3))
    with Convolution(write_selector(library, **ONE_THREAD), weight) as layer:
        layer(x)
        assert any(operator in kernel.op for kernel in trace_kernels(layer, [x], "cpu"))


@pytest.mark.parametrize(("library", "tuned"), [("cudnn", False), ("cudnn_opt", True)])
@pytest.mark.parametrize("tf32", [False, True])
def test_cudnn_is_called_by_its_real_signature(library, tuned, tf32, monkeypatch):
    names = [item.name for item in torch.ops.aten.cudnn_convolution.default._schema.arguments]
    given = {}

    def on_the_cpu(*arguments):
        given.update(zip(names, arguments, strict=True))
        geometry = {key: given[key] for key in ("stride", "padding", "dilation", "groups")}
        return torch.nn.functional.conv2d(given["self"], given["weight"], **geometry)

    monkeypatch.setattr(torch, "cudnn_convolution", on_the_cpu)
    monkeypatch.setattr(torch.backends.cudnn, "is_available", lambda: True)
    shape = ConvShape.of_name("4_12_4_3_s2_p1_g2")
    x, weight, _ = arrays(shape)
    options = LIBRARIES[library].settings(tf32)
    layer = torchconv._Layer(
        shape.input, shape.output, torch.tensor(weight), None, [2, 2], [1, 1], 2, "tf32" in options
    )
    y = torchconv._ROUTES["cuda"][options["route"]](layer)(torch.tensor(x))
    np.testing.assert_allclose(y.numpy(), plainly(shape, x, weight), atol=1e-4)
    assert (given["benchmark"], given["allow_tf32"], given["deterministic"]) == (tuned, tf32, False)


def test_each_input_shape_gets_its_own_pick_and_a_warning_outside_the_range(write_selector):
    tree = {"feature": "HW", "threshold": 10, "le": "litert", "gt": "onnxruntime"}
    layer = Convolution(write_selector(tree, **ONE_THREAD), np.ones((2, 3, 3, 3)))
    assert [layer.library((1, 3, side, side)) for side in (8, 30)] == ["litert", "onnxruntime"]
    with warnings.catch_warnings():
        warnings.simplefilter("error", SelectorWarning)
        assert (layer(np.ones((1, 3, 8, 8))) == 27).all()
    with pytest.warns(SelectorWarning, match="HW 1 to 20"):
        assert layer(np.ones((1, 3, 30, 30))).shape == (1, 2, 28, 28)
    with pytest.raises(UsageError, match=r"\(batch, 3, HW, HW\)"):
        layer(np.ones((1, 4, 8, 8)))
    layer.close()


def test_a_pytorch_layers_own_settings_are_taken_unless_they_are_uneven(write_selector):
    selector = Selector(write_selector("onnxruntime", **ONE_THREAD))
    theirs, x = torch.nn.Conv2d(3, 4, 3, 2, 1).requires_grad_(False), torch.ones(1, 3, 9, 9)
    geometry = {"stride": theirs.stride, "padding": theirs.padding}
    with Convolution(selector, theirs.weight.numpy(), theirs.bias.numpy(), **geometry) as ours:
        np.testing.assert_allclose(ours(x.numpy()), theirs(x).numpy(), atol=1e-5)
    for name, value in (("stride", (1, 2)), ("padding", "same"), ("groups", 0)):
        with pytest.raises(UsageError, match=f"{name} is .* one whole number"):
            Convolution(selector, theirs.weight.numpy(), **{name: value})


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_pick_that_cannot_run_here_is_said_and_not_replaced(write_selector):
    layer = Convolution(write_selector("cudnn", ranges={"C": [1, 9]}), np.ones((2, 3, 3, 3)))
    with layer, pytest.raises(UsageError, match="picks cudnn, which cannot run here"):
        layer(np.ones((1, 3, 8, 8)))
