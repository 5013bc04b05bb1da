"""Loads a PyTorch file as a function of a flat list of tensors, on a device and at a precision."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, Callable, Iterable

from inferdyno.engines import settings
from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.logged import cause_from_log
from inferdyno.spec.target import Target
from inferdyno.spec.workload import Artifact

PRECISIONS = {
    "torch.float32": "fp32",
    "torch.float64": "fp64",
    "torch.bfloat16": "bf16",
    "torch.float16": "fp16",
    "torch.int8": "int8",
    "torch.uint8": "int8",
    "torch.qint8": "int8",
    "torch.quint8": "int8",
}


@dataclass(frozen=True)
class Program:
    """`forward(*arguments)` runs the model once the inputs are in their places."""

    forward: Callable[..., Any]
    arguments: tuple[Any, ...]
    inputs: tuple[tuple[int, Any], ...]
    """For each port, its place among the arguments and the dtype that it must have."""
    outputs: tuple[int, ...] | None
    """The places of the model's own outputs among the results; None for all."""
    precision: str | None
    """That of most of the weights, unless the file is quantized."""
    mutates: bool
    """It may write to its inputs."""


def load_exported(artifact: Artifact, target: Target, device: Any, dtype: Any) -> Program:
    """The bare graph of a `.pt2` file, which checks, flattens and looks up nothing on a call."""
    import torch

    if artifact.precision == "int8":
        import torch.ao.quantization.fx._decomposed  # Registers the quantize operators.
    # Given a path, it insists on the suffix.
    with open(artifact.path, "rb") as file, cause_from_log("torch.export"):
        exported = torch.export.load(file)
    module, signature = exported.graph_module, exported.graph_signature
    stored = {**exported.state_dict, **exported.constants}
    channels_last = settings.flag(target, "channels_last")
    placeholders = [node for node in module.graph.nodes if node.op == "placeholder"]
    arguments, inputs = [], []
    for place, (spec, node) in enumerate(zip(signature.input_specs, placeholders)):
        if spec.kind.name != "USER_INPUT":
            arguments.append(moved(stored[spec.target], device, dtype, channels_last))
        elif isinstance(node.meta.get("val"), torch.Tensor):
            wanted = node.meta["val"].dtype
            inputs.append((place, dtype if dtype and wanted == torch.float32 else wanted))
            arguments.append(None)
        else:
            arguments.append(getattr(spec.arg, "value", None))
    _check_count(artifact, len(inputs), len(inputs))
    mutates = any(_writes(node) for node in module.graph.nodes)
    for part in module.modules():
        if isinstance(part, torch.fx.GraphModule):
            retarget(part, device, dtype)
    outputs = [
        i for i, spec in enumerate(signature.output_specs) if spec.kind.name == "USER_OUTPUT"
    ]
    precision = _main_precision(artifact, arguments)
    return Program(
        module.forward, tuple(arguments), tuple(inputs), tuple(outputs), precision, mutates
    )


def load_script(artifact: Artifact, target: Target, device: Any, dtype: Any) -> Program:
    """A TorchScript file's `forward`. The file has no input types, so the ports' are used."""
    import torch

    module = torch.jit.load(artifact.path, map_location=device)
    if hasattr(module, "training"):  # A frozen module has no such attribute.
        module.eval()
    if not hasattr(module, "forward"):
        raise UnsupportedError("The TorchScript module has no forward method.")
    parameters = module.forward.schema.arguments[1:]
    required = sum(not parameter.has_default_value() for parameter in parameters)
    _check_count(artifact, required, len(parameters))
    if dtype is not None:
        if not hasattr(module, "training"):
            raise UnsupportedError(f"A frozen module cannot be cast to {target.precision}.")
        module.to(dtype)
    if settings.flag(target, "channels_last"):
        module.to(memory_format=torch.channels_last)
    precision = _main_precision(artifact, module.parameters())
    if settings.flag(target, "freeze"):
        module = torch.jit.optimize_for_inference(module)
    floats = dtype or {"fp16": torch.float16, "bf16": torch.bfloat16}.get(precision or "")
    dtypes = (getattr(torch, port.dtype or "", None) for port in artifact.inputs)
    inputs = tuple(enumerate(floats if floats and d is torch.float32 else d for d in dtypes))
    return Program(module.forward, (None,) * len(inputs), inputs, None, precision, True)


def _check_count(artifact: Artifact, fewest: int, most: int) -> None:
    if not fewest <= len(artifact.inputs) <= most:
        raise UnsupportedError(
            f"The model takes {fewest} input tensors, and {len(artifact.inputs)} were described."
        )


def _writes(node: Any) -> bool:
    return bool(getattr(getattr(node.target, "_schema", None), "is_mutable", False))


# The next two are copied into the script that `tune` writes, so they use nothing of this module's.
def moved(value: Any, device: Any, dtype: Any, channels_last: bool) -> Any:
    """A weight on the device, and cast from float32 if there is a `dtype`."""
    import torch

    if not isinstance(value, torch.Tensor):
        return value
    value = value.detach()
    if dtype is not None and value.dtype == torch.float32:
        # Attention masks hold float32's lowest value; as infinity, times zero, it would be NaN.
        limit = torch.finfo(dtype).max
        value = torch.where(value.isinf(), value, value.clamp(-limit, limit)).to(dtype)
    if channels_last and value.dim() == 4:
        value = value.contiguous(memory_format=torch.channels_last)
    return value.to(device)


def retarget(module: Any, device: Any, dtype: Any) -> None:
    """Rewrites the devices, float32 types and strides that export baked in."""
    import torch

    def change(value: Any) -> Any:
        if isinstance(value, torch.device):
            return device
        if dtype is not None and value is torch.float32:
            return dtype
        if dtype is not None and isinstance(value, float) and math.isfinite(value):
            limit = torch.finfo(dtype).max
            # Only mask values are clamped. A scale beyond fp16's range is applied in float32.
            return math.copysign(limit, value) if abs(value) > 1e30 else value
        return value

    def memory_of(node: Any) -> Any:
        """The node that made the tensor, of which this one may be a view."""
        while node.all_input_nodes:
            results = getattr(getattr(node.target, "_schema", None), "returns", ())
            is_item = getattr(node.target, "__name__", "") == "getitem"
            if not (is_item or any(result.alias_info for result in results)):
                break
            node = node.all_input_nodes[0]
        return node

    written_later: set[Any] = set()
    for node in reversed(list(module.graph.nodes)):
        if node.op != "call_function":
            continue
        parameters = getattr(getattr(node.target, "_schema", None), "arguments", ())
        for place, each in enumerate(parameters):
            if each.alias_info and each.alias_info.is_write:
                given = node.args[place] if place < len(node.args) else node.kwargs.get(each.name)
                torch.fx.node.map_arg(given, lambda tensor: written_later.add(memory_of(tensor)))
        # Export drops a `contiguous()` that did nothing, and other kernels give other strides.
        # https://github.com/pytorch/pytorch/issues/179287
        if node.target is torch.ops.aten.view.default and memory_of(node) not in written_later:
            node.target = torch.ops.aten.reshape.default
        if "_assert_tensor_metadata" in str(node.target):
            module.graph.erase_node(node)
        else:
            node.args = torch.fx.node.map_aggregate(node.args, change)
            node.kwargs = torch.fx.node.map_aggregate(node.kwargs, change)
    module.recompile()


def _main_precision(artifact: Artifact, weights: Iterable[Any]) -> str | None:
    import torch

    if artifact.precision == "int8":
        return None
    sizes: Counter[str] = Counter()
    for weight in weights:
        if isinstance(weight, torch.Tensor) and weight.is_floating_point():
            sizes[str(weight.dtype)] += weight.numel()
    return PRECISIONS.get(sizes.most_common(1)[0][0]) if sizes else None
