"""Loads an exported program or a TorchScript module, and casts it as the adapter does."""

from __future__ import annotations

import inspect

from inferdyno.engines import settings
from inferdyno.engines.torch.adapter import as_declared
from inferdyno.engines.torch.program import moved, retarget
from inferdyno.spec.target import Target
from inferdyno.spec.workload import Artifact

_DTYPES = {"bf16": "torch.bfloat16", "fp16": "torch.float16"}
_CHANNELS_LAST = "memory_format=torch.channels_last"
# `model.to` would leave out the constants, the casts in the graph and the clamping of masks.
_CAST_EXPORTED = """\
for part in model.modules():
    for value in (*vars(part).values(), *part.parameters(False), *part.buffers(False)):
        if torch.is_tensor(value):
            value.data = moved(value, device, {dtype}, False)
    if isinstance(part, torch.fx.GraphModule):
        retarget(part, device, {dtype})"""


def loader(artifact: Artifact, target: Target) -> str:
    exported = artifact.format == "pt2"
    cast = _DTYPES[target.precision] if target.precision != artifact.precision else None
    lines = _set_up(artifact, target)
    as_exported = target.device == "cpu" and not (cast or settings.flag(target, "channels_last"))
    lines += _exported(cast, as_exported) if exported else _script(cast)
    if settings.flag(target, "channels_last"):
        lines.append(f"model.to({_CHANNELS_LAST})")
    if settings.flag(target, "freeze"):
        lines.append("model = torch.jit.optimize_for_inference(model)")
    if (mode := target.options.get("compile", "false")) != "false":
        mode = "default" if mode == "true" else mode
        lines.append(f"model = torch.compile(model, mode={mode!r}, dynamic=False)")
    # A TorchScript file does not say what it takes, so its inputs follow its weights.
    floats = cast if exported else _DTYPES.get(target.precision)
    return "\n".join(lines + _run(artifact, target, floats))


def _set_up(artifact: Artifact, target: Target) -> list[str]:
    lines = ["import torch"]
    if artifact.precision == "int8":
        lines.append("import torch.ao.quantization.fx._decomposed")
    if artifact.format == "pt2":
        lines.append("from torch.export.passes import move_to_device_pass")
    lines += [
        "from torch.utils import _pytree\n",
        f"device = torch.device({target.device!r})",
        f"torch.set_num_threads({target.threads})",
    ]
    if target.device.startswith("cuda"):
        lines += [
            f"torch.backends.cudnn.benchmark = {settings.flag(target, 'cudnn_benchmark')}",
            f"torch.backends.cudnn.allow_tf32 = {settings.flag(target, 'tf32')}",
            f"torch.backends.cuda.matmul.allow_tf32 = {settings.flag(target, 'tf32')}",
        ]
    if settings.flag(target, "flush_denormal"):
        lines.append("torch.set_flush_denormal(True)")
    return lines


def _exported(cast: str | None, as_exported: bool) -> list[str]:
    lines = [
        "program = move_to_device_pass(torch.export.load(MODEL), device)",
        "model, structure = program.module(), program.call_spec.in_spec",
    ]
    if not as_exported:
        lines += ["import math", "from typing import Any\n"]
        lines += [inspect.getsource(moved), inspect.getsource(retarget)]
        lines.append(_CAST_EXPORTED.format(dtype=cast))
    return lines


def _script(cast: str | None) -> list[str]:
    return [
        "model = torch.jit.load(MODEL, map_location=device)",
        'if hasattr(model, "training"):  # A frozen module has no mode.\n    model.eval()',
        *([f"model.to({cast})"] if cast else []),
        "from typing import Any\n",
        inspect.getsource(as_declared),
    ]


def _run(artifact: Artifact, target: Target, floats: str | None) -> list[str]:
    body = ["feeds = [torch.from_numpy(array).to(device) for array in feeds]"]
    if floats:
        body.append(f"feeds = [t.to({floats}) if t.dtype == torch.float32 else t for t in feeds]")
    for place, port in enumerate(artifact.inputs):
        if port.dtype == "bfloat16":
            body.append(f"feeds[{place}] = feeds[{place}].bfloat16()")
    if settings.flag(target, "channels_last"):
        body.append(f"feeds = [t.to({_CHANNELS_LAST}) if t.dim() == 4 else t for t in feeds]")
    if artifact.format == "pt2":  # It may take its tensors by keyword, or inside lists and dicts.
        body.append("args, kwargs = _pytree.tree_unflatten(feeds, structure)")
        call = "model(*args, **kwargs)"
    else:
        body.insert(0, f"arrays = dict(zip({[port.name for port in artifact.inputs]!r}, feeds))")
        call = "model(*as_declared(model.forward, arrays, feeds))"
    body += [
        f"outputs = [t.cpu() for t in _pytree.tree_leaves({call}) if t is not None]",
        "return [(t.float() if t.dtype == torch.bfloat16 else t).numpy() for t in outputs]",
    ]
    indented = [f"    {line}" for line in body]
    return ["\n@torch.inference_mode()", "def run(feeds):", *indented, "\nreturn run"]
