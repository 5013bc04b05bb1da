"""Opens a session with the measured options, on the measured provider or not at all."""

from __future__ import annotations

from inferdyno.engines.onnxruntime import session as sessions
from inferdyno.spec.target import Target
from inferdyno.spec.workload import Artifact

_FIELDS = (
    "intra_op_num_threads", "inter_op_num_threads", "enable_cpu_mem_arena", "enable_mem_pattern",
)  # fmt: skip
_TENSORRT_LIBRARIES = """\
try:
    import tensorrt_libs  # It loads TensorRT. Without it, the system's own may be found.
except ImportError:
    pass"""
_OPENVINO_LIBRARIES = """\
if os.name == "nt":
    from onnxruntime.tools.add_openvino_win_libs import add_openvino_libs_to_path

    add_openvino_libs_to_path()"""
_REPLAY = """\
binding, values = session.io_binding(), []

def run(feeds):  # A CUDA graph reads and writes the addresses of its first call.
    for value, array in zip(values, feeds):
        value.update_inplace(array)
    if not values:
        for name, array in zip(inputs, feeds):
            values.append(ort.OrtValue.ortvalue_from_numpy(array, *{memory!r}))
            binding.bind_ortvalue_input(name, values[-1])
        for name in outputs or [tensor.name for tensor in session.get_outputs()]:
            binding.bind_output(name, *{memory!r})
    session.run_with_iobinding(binding)
    return [np.array(array) for array in binding.copy_outputs_to_cpu()]

return run"""


def loader(artifact: Artifact, target: Target) -> str:
    providers = sessions.providers_for(target)
    first = providers[0][0]
    options = sessions.session_options(target, first)
    entries = [key for key in target.options if "." in key and not key.startswith("provider.")]
    lines = ["import os\n", 'os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")']
    if first == sessions.TENSORRT:
        lines.append('os.environ["NVIDIA_TF32_OVERRIDE"] = "0"')
    lines.append("import onnxruntime as ort\n")
    if sessions.CUDA in dict(providers):
        lines.append('if hasattr(ort, "preload_dlls"):\n    ort.preload_dlls()')
    if first == sessions.TENSORRT:
        lines.append(_TENSORRT_LIBRARIES)
    elif target.device.startswith("openvino"):
        lines.append(_OPENVINO_LIBRARIES)
    lines += [
        "options = ort.SessionOptions()",
        *(f"options.{name} = {getattr(options, name)!r}" for name in _FIELDS),
        f"options.graph_optimization_level = ort.{options.graph_optimization_level}",
        f"options.execution_mode = ort.{options.execution_mode}",
        *(
            f"options.add_session_config_entry({key!r}, {options.get_session_config_entry(key)!r})"
            for key in entries
        ),
        *(
            f"options.add_free_dimension_override_by_name({name!r}, {size})"
            for name, size in sessions.fixed_dimensions(artifact, target).items()
        ),
        f"session = ort.InferenceSession(MODEL, options, {providers!r}, enable_fallback=False)",
    ]
    if first != sessions.CPU:
        lines.append(f"if session.get_providers()[0] != {first!r}:")
        lines.append(f'    raise RuntimeError("{first} did not start.")')
    lines += [
        f"inputs = {[port.name for port in artifact.inputs]!r}",
        f"outputs = {[port.name for port in artifact.outputs] or None!r}",
        _REPLAY.format(memory=sessions.memory_of(target))
        if sessions.replays_graph(target)
        else "return lambda feeds: session.run(outputs, dict(zip(inputs, feeds)))",
    ]
    return "\n".join(lines)
