"""Models with faults in known layers, and the pass of `--errors` in this process."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import numpy_helper
from support.engine_models import FORMATS
from support.profiling import nodes_of

from inferdyno.engines import registry
from inferdyno.models.onnx_builder import Builder
from inferdyno.models.sources import open_model
from inferdyno.spec import messages
from inferdyno.spec.target import Target
from inferdyno.spec.workload import Artifact, Port
from inferdyno.worker import layer_errors

IMAGES = np.random.default_rng(0).standard_normal((3, 3, 12, 12), np.float32)
CONVOLUTIONS = ("first", "second", "third", "fourth")


def layered_model(path):
    """Four convolutions with a residual sum, a product and a softmax. Blocks pad 24 channels."""
    net = Builder(seed=0)

    def conv(name, x, channels=24):
        weights = net.noise(f"{name}.w", (24, channels, 3, 3), (4.5 * channels) ** -0.5)
        return net.conv(name, [x, weights, net.noise(f"{name}.b", (24,), 0.1)], 3, 1, 1)

    x = net.node("Relu", "first.relu", [conv("first", net.input("x", (1, 3, 12, 12)), 3)])
    x = net.node("Relu", "sum.relu", [net.node("Add", "sum", [conv("second", x), x])])
    x = net.node("Relu", "third.relu", [conv("third", x)])
    x = net.node("Relu", "fourth.relu", [conv("fourth", x)])
    x = net.node("Flatten", "flatten", [net.node("GlobalAveragePool", "pool", [x])])
    x = net.node("Gemm", "head", [x, net.noise("head.w", (24, 10), 0.2)])
    net.node("Softmax", "softmax", [x])
    path.write_bytes(net.serialize("layered", "y", (1, 10)))
    return path


def changed(source, path, changes, *, renamed=False):
    """A copy. `changes` has a place and a factor for some weights."""
    model = onnx.load(source)
    for tensor in model.graph.initializer:
        if tensor.name in changes:
            values, (place, factor) = numpy_helper.to_array(tensor).copy(), changes[tensor.name]
            values[place] *= factor
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    names = {node.output[0]: f"t{n}" for n, node in enumerate(model.graph.node[:-1])}
    for node in model.graph.node if renamed else ():
        node.name = ""
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    onnx.save(model, path)
    return path


class _Session(SimpleNamespace):
    __hash__ = object.__hash__


def _session(engine, path, inputs, stored="fp32", **target):
    ports = tuple(Port(name, array.shape, array.dtype.name) for name, array in inputs.items())
    outputs = open_model(path).graph.outputs
    artifact = Artifact(str(path), FORMATS[Path(path).suffix], stored, ports, outputs)
    target = Target(engine, **{"precision": stored, **target})
    loaded = registry.find(engine).load(artifact, target)
    return _Session(loaded=loaded, artifact=artifact, target=target, arrays=inputs, requests=None)


def trace(source, path, engine, *, inputs=None, reference="onnxruntime", **more):
    """The event, its layers with the worst first, and how far the taps moved the outputs."""
    inputs = inputs or {"x": IMAGES[:1]}
    every, budget_s, hidden = more.pop("every", 1), more.pop("budget_s", 60), more.pop("hide", None)
    tracer, target = _session(reference, source, inputs), _session(engine, path, inputs, **more)
    if hidden:
        setattr(target.loaded, hidden, None)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        file = str(Path(scratch, "tensors.bin"))
        try:
            layer_errors.start_trace(tracer, messages.StartTrace(0, nodes_of(source, inputs)))
            layer_errors.start_taps(target, messages.StartTaps(scratch, [0], every))
            tap_error = layer_errors.save_taps(target, messages.SaveTaps(0, file))
            layer_errors.trace_sample(tracer, messages.TraceSample(0, file, budget_s))
            event = layer_errors.finish_trace(tracer, messages.FinishTrace(0))
        finally:
            tracer.loaded.close()
            target.loaded.close()
    layers = sorted(event.layers, key=lambda x: -(np.inf if x.added is None else x.added))
    return event, layers, tap_error
