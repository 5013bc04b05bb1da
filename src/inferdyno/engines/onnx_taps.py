"""Inner tensors from any engine that reads ONNX, through a copy of the file with more outputs."""

from __future__ import annotations

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from inferdyno.engines import onnx_wire as wire
from inferdyno.engines.interface import Arrays, Engine
from inferdyno.engines.taps import Keep, Tapper
from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.side_files import side_files
from inferdyno.spec.target import Target
from inferdyno.spec.workload import Artifact, Port

_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def file_tapper(
    engine: Engine, artifact: Artifact, target: Target, scratch: str, every: int
) -> Tapper:
    """Taps what products read. That comes after any activation and rounding that is fused."""
    source, copy = Path(artifact.path), Path(scratch, "tapped.onnx")
    names = _read_by_products(artifact.path)[::every]
    ports = tuple(Port(f"inferdyno_tap_{n}", dtype="float32") for n in range(len(names)))
    shutil.copyfile(source, copy)
    for side in side_files(source):
        beside = copy.parent / side.relative_to(source.parent)
        beside.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(side, beside)
    more = (
        wire.graph_node("Cast", [name], port.name, to=wire.FLOAT)
        + wire.graph_output(port.name, wire.FLOAT)
        for name, port in zip(names, ports)
    )
    with copy.open("ab") as file:
        file.write(wire.field(7, b"".join(more)))
    own = len(artifact.outputs)
    tapped = replace(artifact, path=str(copy), outputs=(*artifact.outputs, *ports))
    loaded = engine.load(tapped, target)

    def run(arrays: Arrays, keep: Keep) -> list[Any]:
        outputs = loaded.get(loaded.run(loaded.put(arrays)))
        if len(outputs) != len(tapped.outputs):
            raise UnsupportedError(f"{target.engine} does not give outputs that a file gains.")
        for name, values in zip(names, outputs[own:]):
            keep([name], values)
        return outputs[:own]

    return run


def _read_by_products(path: str) -> list[str]:
    """In the order in which they are made."""
    nodes = [node for graph in wire.fields(wire.mapped(path), 7) for node in wire.fields(graph, 1)]
    read = {wire.texts(node, 1)[0] for node in nodes if "".join(wire.texts(node, 4)) in _PRODUCTS}
    return [name for node in nodes for name in wire.texts(node, 2) if name in read]
