"""The int8 recipes that need no other environment, on the real engines."""

import math
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support.conversion import node, noise, onnx_model, provide, run_on, workload_of
from support.model_files import save_onnx

import inferdyno
from inferdyno.convert.quantizing import overflow
from inferdyno.convert.quantizing.judges import judge_for
from inferdyno.convert.quantizing.rounding import balanced
from inferdyno.convert.quantizing.source import Source, session_of
from inferdyno.convert.quantizing.static import Static
from inferdyno.convert.serving import Job
from inferdyno.models.conversion.calibration import calibration_samples, save_as_they_are
from inferdyno.models.conversion.converter import Converter
from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.quantizing import Task
from inferdyno.spec.workload import Feed


@pytest.fixture(scope="module")
def converter():
    with Converter() as shared:
        yield shared


def products(path, spoilt=None):
    """Four layers. The one that is `spoilt` is given one channel a thousand times the others."""
    weights = {f"w{n}": noise(128, 128, seed=n) / 11 for n in range(4)}
    if spoilt:
        weights[f"w{spoilt - 1}"][:, 0] *= 1000
        weights[f"w{spoilt}"][0] /= 1000
    text = """g (float[batch,length,128] x) => (float[batch,length,128] y) {
        a = MatMul(x, w0)
        b = MatMul(a, w1)
        c = MatMul(b, w2)
        y = MatMul(c, w3) }"""
    return save_onnx(path, text, **weights)


@pytest.mark.parametrize("recipe", [None, "dynamic", "blocks"])
def test_each_recipe_is_close_and_keeps_free_dimensions(converter, tmp_path, recipe):
    workload = workload_of(products(tmp_path / "m.onnx"), tmp_path, {"x": (1, 48, 128)})
    artifact = provide(converter, workload, "onnxruntime", "int8", recipe=recipe)
    reference = run_on("onnxruntime", workload)
    for engine in ("onnxruntime", "openvino"):
        assert 1e-4 < run_on(engine, workload, artifact).error_against(reference) < 0.1
    assert session_of(artifact.path).run(None, {"x": noise(2, 5, 128)})[0].shape == (2, 5, 128)
    assert (artifact.quantized.recipe, artifact.fixed_shapes) == (recipe or "static", False)


def test_a_converter_that_fixes_shapes_says_so(converter, tmp_path):
    workload = workload_of(products(tmp_path / "m.onnx"), tmp_path, {"x": (1, 48, 128)})
    assert provide(converter, workload, "torch").fixed_shapes


@pytest.mark.parametrize(("spoilt", "name"), [(1, "b"), (3, "y")])
def test_the_harmful_layer_is_the_first_to_return_to_float(converter, tmp_path, spoilt, name):
    workload = workload_of(products(tmp_path / "m.onnx", spoilt), tmp_path, {"x": (1, 48, 128)})
    reference = run_on("onnxruntime", workload)
    static, mixed = (
        provide(converter, workload, "onnxruntime", "int8", recipe=r) for r in (None, "mixed")
    )
    assert (mixed.quantized.recipe, mixed.quantized.float_layers) == ("mixed-1", (name,))
    assert run_on("onnxruntime", workload, static).error_against(reference) > 0.5
    assert run_on("onnxruntime", workload, mixed).error_against(reference) < 0.1
    with pytest.raises(UnsupportedError, match="no mixed-9, only mixed-1"):
        provide(converter, workload, "onnxruntime", "int8", recipe="mixed-9")


def convolutions(tmp_path):
    """Its last step joins boxes of hundreds of pixels with scores below 1, as a detector's does."""
    nodes = [
        node("Conv", "x w0", "a", name="first"),
        node("Relu", "a", "b"),
        node("Conv", "b w1", "boxes", name="boxes"),
        node("Conv", "b w2", "logits", name="logits"),
        node("Sigmoid", "logits", "scores"),
        node("Concat", "boxes scores", axis=1),
    ]
    weights = {f"w{n}": noise(8, 8, 1, 1, seed=n) * size for n, size in enumerate((0.3, 100, 0.3))}
    return workload_of(onnx_model(nodes, {"x": noise(1, 8, 8, 8)}, weights), tmp_path)


def test_scores_do_not_share_a_scale_with_boxes(converter, tmp_path):
    workload = convolutions(tmp_path)
    artifact = provide(converter, workload, "onnxruntime", "int8")
    (got,), (wanted,) = (run_on("onnxruntime", workload, a).outputs for a in (artifact, None))
    assert np.abs(got - wanted)[:, 8:].max() < 0.05


def test_a_recipe_that_does_not_suit_says_why(converter, tmp_path):
    workload = convolutions(tmp_path)
    with pytest.raises(UnsupportedError, match="is for matrix products"):
        provide(converter, workload, "onnxruntime", "int8", recipe="dynamic")
    with pytest.raises(UnsupportedError, match="gives an ONNX file"):
        provide(converter, workload, "torch", "int8", recipe="dynamic")
    with pytest.raises(inferdyno.UsageError, match="Add int8"):
        inferdyno.run(workload.source.path, precision="fp32", recipe="dynamic")


def test_only_the_layer_that_overflows_on_a_later_sample_gets_7_bits(tmp_path, monkeypatch):
    """A CPU with VNNI cannot overflow, so the kernel of the first layer is made to."""
    source, samples = convolutions(tmp_path).source, noise(6, 1, 8, 8, 8)
    samples[4] *= 3
    np.savez(tmp_path / "s.npz", *samples)

    class Saturating:
        def __init__(self, model, *, fused=True):
            self._session = session_of(model, fused=False)
            self._is_first = fused and onnx.load_from_string(model).graph.name == "first"

        def run(self, names, feed):
            outputs = self._session.run(names, feed)
            return [y.clip(max=5) for y in outputs] if self._is_first else outputs

    monkeypatch.setattr(overflow, "session_of", Saturating)
    job = Job(source.path, "onnx", source.inputs, (), "int8", tmp_path, tmp_path, ())
    static = Static(Source(replace(job, sample_files=(str(tmp_path / "s.npz"),))))
    stored = static.quantized(static.layers).graph.initializer
    peaks = {t.name[:2]: abs(numpy_helper.to_array(t)).max() for t in stored if len(t.dims) == 4}
    assert ([*static.narrow], peaks) == (["first"], {"w0": 64, "w1": 127, "w2": 127})
    assert [list(t.dims) for t in stored if t.name == "w0_scale"] == [[8]]


def test_the_foreseen_drop_is_that_of_a_large_labelled_set():
    rng = np.random.default_rng(0)
    logits = 3 * rng.standard_normal((20_000, 10))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    noisy = logits + 0.6 * rng.standard_normal(logits.shape)
    right, still_right = (np.mean(x.argmax(axis=1) == labels) for x in (logits, noisy))
    drops = judge_for(Task("classes"), logits[:300, None]).drops(noisy[:300, None])
    assert drops["top1"] == pytest.approx(right - still_right, rel=0.25)
    flips = np.mean(logits.argmax(axis=1) != noisy.argmax(axis=1))
    assert drops["same_top"] == pytest.approx(flips, rel=0.25)


def test_logits_probabilities_and_one_sigmoid_are_judged_alike():
    logits, noisy = noise(20, 1, 1), noise(20, 1, 1) + noise(20, 1, 1, seed=1) / 4
    forms = (
        lambda x: x,
        lambda x: 1 / (1 + np.exp(-x)),
        lambda x: np.concatenate([-x / 2, x / 2], axis=-1),
    )
    harms = [judge_for(Task("classes"), form(logits)).harm(form(noisy)) for form in forms]
    assert harms == pytest.approx([harms[0]] * 3, rel=1e-3)
    assert harms[0] > 1e-3


def test_a_filters_rounding_errors_cancel_and_stay_on_the_grid():
    weights = noise(16, 8, 3, 3)
    steps = np.abs(weights).max(axis=(1, 2, 3), keepdims=True) / 127
    rounded = balanced(weights, 127) / steps
    assert np.abs(rounded - np.rint(rounded)).max() < 1e-4
    assert np.abs(rounded).max(axis=(1, 2, 3)) == pytest.approx(127)
    assert np.abs(rounded - weights / steps).max() < 1
    assert np.abs((rounded - weights / steps).sum(axis=(2, 3))).max() < 0.501


def test_samples_of_several_lengths_calibrate_unpadded(tmp_path):
    workload = workload_of(products(tmp_path / "m.onnx"), tmp_path, {"x": (1, 48, 128)})
    varying = replace(workload, rotation=(Feed(workload.source.inputs, workload.input_files),))
    save_as_they_are([[noise(1, length, 128)] for length in (3, 9)], tmp_path / "c.npz")
    (stack,) = calibration_samples(tmp_path / "c.npz", varying)
    assert [sample.shape for sample in stack] == [(1, 3, 128), (1, 9, 128)]


def squared_error(converter, tmp_path, nodes, x, constants):
    workload = workload_of(onnx_model(nodes, {"x": x}, constants), tmp_path)
    made = provide(converter, workload, "onnxruntime", "int8").quantized
    assert math.isfinite(made.harm)
    return made.harm


def test_dead_channels_and_tiny_weights_are_both_kept(converter, tmp_path):
    nodes = [node("Conv", "x w b", "a"), node("Conv", "a v")]
    weights, bias, last = noise(8, 8, 1, 1) / 9, noise(8) / 9, noise(8, 8, 1, 1, seed=1) * 4e-8
    weights[0], bias[0] = np.abs(weights[0]) * 1e-12, 1
    constants = {"w": weights, "b": bias, "v": last}
    assert squared_error(converter, tmp_path, nodes, noise(1, 8, 8, 8), constants) < 2e-3


def test_tied_weights_get_the_channels_of_each_use(converter, tmp_path):
    nodes = [node("Gemm", "x w", "a"), node("Gemm", "a w", transB=1)]
    weights = noise(16, 16) * np.geomspace(0.1, 1, 16, dtype=np.float32)[:, None]
    assert squared_error(converter, tmp_path, nodes, noise(8, 16), {"w": weights}) < 2e-3


def test_masked_logits_are_judged_without_their_infinities(converter, tmp_path):
    nodes = [node("MatMul", "x w", "a"), node("Add", "a mask")]
    constants = {"w": noise(16, 4), "mask": np.float32([0, 0, 0, -np.inf])}
    assert 0 < squared_error(converter, tmp_path, nodes, noise(8, 16), constants) < 2e-3


@pytest.mark.parametrize("recipe", ["dynamic", "blocks"])
def test_a_recipe_that_changes_nothing_is_refused(converter, tmp_path, recipe):
    model = onnx_model([node("Gemm", "x w", alpha=0.5)], {"x": noise(2, 16)}, {"w": noise(16, 16)})
    with pytest.raises(UnsupportedError, match="takes none of its products"):
        provide(converter, workload_of(model, tmp_path), "onnxruntime", "int8", recipe=recipe)


def test_a_named_recipe_is_never_dropped_in_silence(converter, tmp_path):
    workload = convolutions(tmp_path)
    own = provide(converter, workload, "onnxruntime", "int8").path
    flags = {"engine": "onnxruntime", "recipe": "static", "dry_run": True}
    assert "Give --recipe the fp32 model" in inferdyno.run(own, **flags).results[0].reason
    with pytest.raises(inferdyno.UsageError, match="several models"):
        inferdyno.compare(workload.source.path, recipe=["static", "mixed"])
