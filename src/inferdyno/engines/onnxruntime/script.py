"""Opens a session with the measured options, on the measured provider or not at all."""

from __future__ import annotations

from inferdyno.engines.onnxruntime import session as sessions
from inferdyno.spec.target import Target
from inferdyno.spec.workload import Artifact

_FIELDS = (
    "intra_op_num_threads", "inter_op_num_threads", "enable_cpu_mem_arena", "enable_mem_pattern",
)  # fmt: skip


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
    lines += [
        "options = ort.SessionOptions()",
        *(f"options.{name} = {getattr(options, name)!r}" for name in _FIELDS),
        f"options.graph_optimization_level = ort.{options.graph_optimization_level}",
        f"options.execution_mode = ort.{options.execution_mode}",
        *(
            f"options.add_session_config_entry({key!r}, {options.get_session_config_entry(key)!r})"
            for key in entries
        ),
        f"session = ort.InferenceSession(MODEL, options, {providers!r}, enable_fallback=False)",
    ]
    if first != sessions.CPU:
        lines.append(f"if session.get_providers()[0] != {first!r}:")
        lines.append(f'    raise RuntimeError("{first} did not start.")')
    lines += [
        f"inputs = {[port.name for port in artifact.inputs]!r}",
        f"outputs = {[port.name for port in artifact.outputs] or None!r}",
        "return lambda feeds: session.run(outputs, dict(zip(inputs, feeds)))",
    ]
    return "\n".join(lines)
