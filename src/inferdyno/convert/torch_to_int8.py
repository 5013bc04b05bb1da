"""An exported PyTorch program to static int8 TorchScript, which calls real quantized kernels.

PT2E quantization would leave float convolutions between rounding steps unless it were compiled.
FX quantization swaps in the kernels, but looks for modules, so the program's calls become those.
"""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import fx, nn
from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

from inferdyno.convert.serving import Converted, Job
from inferdyno.convert.torch_files import load_program
from inferdyno.spec.errors import UnsupportedError


def convert(job: Job) -> Converted:
    """Inputs and outputs stay float."""
    samples = [tuple(map(torch.from_numpy, sample)) for sample in job.samples()]
    settings = get_default_qconfig_mapping(torch.backends.quantized.engine)
    with torch.no_grad():
        observed = quantize_fx.prepare_fx(_as_modules(load_program(job)), settings, samples[0])
        for sample in samples:
            observed(*sample)
        traced = torch.jit.trace(quantize_fx.convert_fx(observed), samples[0], check_trace=False)
    torch.jit.save(torch.jit.freeze(traced.eval()), str(job.folder / "model.pt"))
    return Converted("model.pt", job.inputs, job.outputs)


def _as_modules(program: Any) -> Any:
    """The same function, from flat tensors to a tuple. Calls with no module stay as they are."""
    stored = {**program.state_dict, **program.constants}
    specs = program.graph_signature.input_specs
    weights = {spec.arg.name: stored[spec.target].detach() for spec in specs if spec.target}
    root, graph = nn.Module(), fx.Graph()
    copies: dict[Any, Any] = {}
    for node in program.graph.nodes:
        if node.name in weights:
            root.register_buffer(f"weight_{node.name}", weights[node.name])
            copies[node] = graph.get_attr(f"weight_{node.name}")
        elif node.op == "output":
            results = {result.name: result for result in node.all_input_nodes}
            graph.output(tuple(copies[results[n]] for n in program.graph_signature.user_outputs))
        elif (layer := _layer(node, weights)) is not None:
            root.add_module(f"layer_{node.name}", layer)
            copies[node] = graph.call_module(f"layer_{node.name}", (copies[node.args[0]],))
        elif "_assert_tensor_metadata" not in str(node.target):
            copies[node] = graph.node_copy(node, copies.__getitem__)
            copies[node].target = _join(node, weights) or node.target
    if not any(isinstance(layer, (nn.Conv1d, nn.Conv2d, nn.Linear)) for layer in root.children()):
        raise UnsupportedError("it has no convolution or product with constant weights to quantize")
    for node in graph.find_nodes(op="get_attr"):
        if not node.users:
            graph.erase_node(node)
    return fx.GraphModule(root, graph).eval()


def _name(node: Any) -> str:
    """The ATen operator's name, the same for its in-place form."""
    packet = getattr(node.target, "overloadpacket", None)
    return str(packet.__name__).rstrip("_") if packet else ""


def _is_image(value: Any, weights: dict[str, Any]) -> bool:
    tensor = value.meta.get("val") if isinstance(value, fx.Node) else None
    if tensor is None or value.name in weights:
        return False
    return bool(tensor.dim() == 4 and tensor.is_floating_point())


def _join(node: Any, weights: dict[str, Any]) -> Any:
    """The quantizable spelling of a residual sum or a concatenation of feature maps."""
    name = _name(node)
    if name == "add" and not node.kwargs and all(_is_image(x, weights) for x in node.args):
        return operator.add if len({x.meta["val"].shape for x in node.args}) == 1 else None
    if name == "cat" and all(_is_image(x, weights) for x in node.args[0]):
        return torch.cat
    return None


def _layer(node: Any, weights: dict[str, Any]) -> Any:
    name = _name(node)
    if not name or any(other.name not in weights for other in node.all_input_nodes[1:]):
        return None
    if node.args and node.all_input_nodes[:1] != [node.args[0]]:
        return None
    schema = node.target._schema.arguments
    given = {argument.name: argument.default_value for argument in schema}
    given.update(zip(given, node.args), **node.kwargs)
    a = {k: weights.get(v.name) if isinstance(v, fx.Node) else v for k, v in given.items()}
    if name in ("conv1d", "conv2d", "convolution") and not a.get("transposed"):
        return _convolution(a)
    if name == "linear" and a["weight"] is not None and a["weight"].dim() == 2:
        return _linear(a["weight"], a["bias"])
    if name == "matmul" and a["other"] is not None and a["other"].dim() == 2:
        return _linear(a["other"].t(), None)
    if name == "relu":
        return nn.ReLU()
    return _image_layer(name, a) if node.args and _is_image(node.args[0], weights) else None


def _image_layer(name: str, a: dict[str, Any]) -> Any:
    if name == "batch_norm" and not a["training"]:
        layer = nn.BatchNorm2d(len(a["running_mean"]), a["eps"])
        return _filled(layer, {k: a[k] for k in ("weight", "bias", "running_mean", "running_var")})
    if name == "relu6" or (name == "hardtanh" and (a["min_val"], a["max_val"]) == (0, 6)):
        return nn.ReLU6()
    if name == "hardswish":
        return nn.Hardswish()
    if name == "adaptive_avg_pool2d":
        return nn.AdaptiveAvgPool2d(a["output_size"])
    if name == "max_pool2d":
        window = a["kernel_size"], a["stride"] or None, a["padding"], a["dilation"]
        return nn.MaxPool2d(*window, ceil_mode=a["ceil_mode"])
    return None


def _convolution(a: dict[str, Any]) -> Any:
    weight = a["weight"]
    if weight is None or weight.dim() not in (3, 4):
        return None
    settings = {key: a[key] for key in ("stride", "padding", "dilation", "groups")}
    layer = (nn.Conv1d if weight.dim() == 3 else nn.Conv2d)(
        weight.shape[1] * a["groups"],
        weight.shape[0],
        tuple(weight.shape[2:]),
        bias=a["bias"] is not None,
        **settings,
    )
    return _filled(layer, {"weight": weight, "bias": a["bias"]})


def _linear(weight: Any, bias: Any) -> Any:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=bias is not None)
    return _filled(layer, {"weight": weight, "bias": bias})


def _filled(layer: Any, tensors: dict[str, Any]) -> Any:
    for name, tensor in tensors.items():
        if tensor is not None:
            getattr(layer, name).data.copy_(tensor)
    return layer
