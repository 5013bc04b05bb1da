"""What a search may vary on each engine, and the lines that load a model with its choice.

Each loader defines `run(feeds)`, from arrays in the order of the inputs to a list of outputs.
"""

from __future__ import annotations

from typing import Callable

from inferdyno.engines import onnxruntime_session, settings
from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.target import Target
from inferdyno.spec.workload import Artifact

TUNABLE = {
    ("onnxruntime", "cpu"): [{"optimization": "extended"}, {"memory_arena": "false"}],
    ("onnxruntime", "cuda"): [{"provider.prefer_nhwc": "1"}],
    ("openvino", "cpu"): [{"ENABLE_CPU_PINNING": "NO"}],
    ("litert", "cpu"): [{"xnnpack_latest": "true"}],
    ("torch", "cpu"): [{"channels_last": "true"}],
    ("torch", "cuda"): [{"channels_last": "true"}, {"cudnn_benchmark": "true"}],
    ("tensorrt", "cuda"): [{"cuda_graph": "true"}],
}
"""By engine and kind of device. Each is tried beside the defaults."""

_SESSION_FIELDS = (
    "intra_op_num_threads", "inter_op_num_threads", "enable_cpu_mem_arena", "enable_mem_pattern",
)  # fmt: skip


def _onnxruntime(artifact: Artifact, target: Target) -> list[str]:
    provider = onnxruntime_session.ROUTES[target.device.partition(":")[0]].provider
    options = onnxruntime_session.session_options(target, provider)
    entries = [key for key in target.options if "." in key and not key.startswith("provider.")]
    providers = [(provider, onnxruntime_session.provider_options(target))]
    return [
        "import onnxruntime as ort",
        "",
        "options = ort.SessionOptions()",
        *(f"options.{name} = {getattr(options, name)!r}" for name in _SESSION_FIELDS),
        f"options.graph_optimization_level = ort.{options.graph_optimization_level}",
        f"options.execution_mode = ort.{options.execution_mode}",
        *(
            f"options.add_session_config_entry({key!r}, {options.get_session_config_entry(key)!r})"
            for key in entries
        ),
        f"session = ort.InferenceSession(MODEL, options, {providers!r})",
        f"names = {[port.name for port in artifact.inputs]!r}",
        f"outputs = {[port.name for port in artifact.outputs] or None!r}",
        "return lambda feeds: session.run(outputs, dict(zip(names, feeds)))",
    ]


def _openvino(artifact: Artifact, target: Target) -> list[str]:
    from inferdyno.engines import openvino

    device = openvino.find_device(target)
    shapes = {index: list(port.shape or ()) for index, port in enumerate(artifact.inputs)}
    return [
        "import openvino as ov",
        "",
        "core = ov.Core()",
        "model = core.read_model(MODEL)",
        *([] if target.any_shape else [f"model.reshape({shapes!r})"]),
        f"properties = {openvino.properties_for(artifact, target, device)!r}",
        f"request = core.compile_model(model, {device!r}, properties).create_infer_request()",
        "return lambda feeds: list(request.infer(feeds, share_inputs=True).to_tuple())",
    ]


def _litert(artifact: Artifact, target: Target) -> list[str]:
    if target.device != "cpu":
        raise UnsupportedError("There is no script for LiteRT on a GPU.")
    resolver = (
        "AUTO" if settings.flag(target, "xnnpack", True) else "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
    )
    latest, outputs = settings.flag(target, "xnnpack_latest"), [p.name for p in artifact.outputs]
    return [
        "from ai_edge_litert.interpreter import Interpreter, OpResolverType",
        "",
        "model = Interpreter(",
        "    MODEL,",
        f"    num_threads={target.threads},",
        f"    experimental_op_resolver_type=OpResolverType.{resolver},",
        f"    experimental_default_delegate_latest_features={latest},",
        ")",
        "tensors = (*model.get_input_details(), *model.get_output_details())",
        'index = {tensor["name"]: tensor["index"] for tensor in tensors}',
        f"inputs = {[(port.name, port.shape) for port in artifact.inputs]!r}",
        "for name, shape in inputs:",
        "    model.resize_tensor_input(index[name], shape)",
        "model.allocate_tensors()",
        "",
        "def run(feeds):",
        "    for (name, _), array in zip(inputs, feeds):",
        "        model.set_tensor(index[name], array)",
        "    model.invoke()",
        f"    return [model.get_tensor(index[name]) for name in {outputs!r}]",
        "",
        "return run",
    ]


def _torch(artifact: Artifact, target: Target) -> list[str]:
    def on(option: str) -> bool:
        return settings.flag(target, option)

    device, exported = target.device, artifact.format == "pt2"
    cast = {"bf16": "torch.bfloat16", "fp16": "torch.float16"}.get(target.precision)
    cuda, mode = device.startswith("cuda"), target.options.get("compile", "false")
    last = "memory_format=torch.channels_last"
    lines = (
        (True, "import torch"),
        (artifact.precision == "int8", "import torch.ao.quantization.fx._decomposed"),
        (exported, "from torch.export.passes import move_to_device_pass"),
        (True, "from torch.utils._pytree import tree_leaves\n"),
        (True, f"torch.set_num_threads({target.threads})"),
        (cuda, f"torch.backends.cudnn.benchmark = {on('cudnn_benchmark')}"),
        (cuda, f"torch.backends.cudnn.allow_tf32 = {on('tf32')}"),
        (cuda, f"torch.backends.cuda.matmul.allow_tf32 = {on('tf32')}"),
        (on("flush_denormal"), "torch.set_flush_denormal(True)"),
        (exported, f"model = move_to_device_pass(torch.export.load(MODEL), {device!r}).module()"),
        (not exported, f"model = torch.jit.load(MODEL, map_location={device!r})"),
        (cast, f"model.to({cast})"),
        (on("channels_last"), f"model.to({last})"),
        (on("freeze"), "model = torch.jit.optimize_for_inference(model.eval())"),
        (
            mode != "false",
            f"model = torch.compile(model, mode={mode.replace('true', 'default')!r})",
        ),
        (True, "\n@torch.inference_mode()\ndef run(feeds):"),
        (True, f"    feeds = [torch.from_numpy(array).to({device!r}) for array in feeds]"),
        (cast, f"    feeds = [t.to({cast}) if t.is_floating_point() else t for t in feeds]"),
        (on("channels_last"), f"    feeds = [t.to({last}) if t.dim() == 4 else t for t in feeds]"),
        (True, "    outputs = [t.cpu() for t in tree_leaves(model(*feeds)) if t is not None]"),
        (True, "    return [(t.float() if t.is_floating_point() else t).numpy() for t in outputs]"),
        (True, "\nreturn run"),
    )
    return [line for needed, line in lines if needed]


_LOADERS: dict[str, Callable[[Artifact, Target], list[str]]] = {
    "onnxruntime": _onnxruntime,
    "openvino": _openvino,
    "litert": _litert,
    "torch": _torch,
}


def loader_lines(artifact: Artifact, target: Target) -> list[str]:
    """The body of a function that loads the file `MODEL` and returns `run`."""
    if target.engine not in _LOADERS:
        raise UnsupportedError(f"There is no script for {target.engine}.")
    return _LOADERS[target.engine](artifact, target)
