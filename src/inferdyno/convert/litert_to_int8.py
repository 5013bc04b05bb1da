"""TFLite to static int8, through ai-edge-quantizer."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ai_edge_quantizer import quantizer, recipe

from inferdyno.convert.serving import Converted, Job
from inferdyno.convert.tflite_files import open_checked, port_for
from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.workload import Port

_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL")


def convert(job: Job) -> Converted:
    """Inputs and outputs may become int8 too; their ports then carry the scale."""
    source = open_checked(Path(job.path))
    signatures = list(source.get_signature_list())
    if len(signatures) != 1:
        raise UnsupportedError(f"calibration needs one signature; the file has {len(signatures)}")
    runner = source.get_signature_runner()
    inputs = _keyed(job.inputs, runner.get_input_details())
    outputs = _keyed(job.outputs, runner.get_output_details())
    rules = recipe.static_wi8_ai8()
    if _has_attention(source):
        rules = [{**rule, "operation": op} for rule in rules for op in _WEIGHTED]
    tool = quantizer.Quantizer(job.path, rules)
    ranges = tool.calibrate({signatures[0]: [dict(zip(inputs, s)) for s in job.samples()]})
    path = job.folder / "model.tflite"
    tool.quantize(ranges).export_model(str(path))
    runner = open_checked(path).get_signature_runner()
    given, made = runner.get_input_details(), runner.get_output_details()
    return Converted(
        path.name,
        tuple(port_for(given[key], port.axes) for key, port in inputs.items()),
        tuple(port_for(made[key], port.axes) for key, port in outputs.items()),
    )


def _has_attention(interpreter: Any) -> bool:
    """Its mask adds a huge negative number, which would take up the whole int8 range."""
    operators = {details["op_name"] for details in interpreter._get_ops_details()}
    return {"BATCH_MATMUL", "SOFTMAX"} <= operators


def _keyed(ports: tuple[Port, ...], details: dict[str, Any]) -> dict[str, Port]:
    """Ports by their name in the signature, which outlasts the renaming of tensors."""
    keys = {tensor["name"]: key for key, tensor in details.items()}
    return {keys.get(port.name, port.name): port for port in ports}
