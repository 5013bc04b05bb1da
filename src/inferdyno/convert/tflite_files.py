"""Reading a TFLite file's tensors, for the routes that end with one."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.workload import Port


def open_checked(path: Path) -> Any:
    """An interpreter for the file. Converters exit happily after writing one that cannot load."""
    from ai_edge_litert.interpreter import Interpreter

    try:
        interpreter = Interpreter(model_content=path.read_bytes())
        interpreter.allocate_tensors()
    except (RuntimeError, ValueError) as error:
        reason = " ".join(str(error).split())[:300]
        raise UnsupportedError(f"LiteRT cannot load what it wrote: {reason}") from error
    return interpreter


def port_for(details: dict[str, Any], axes: tuple[int, ...] | None) -> Port:
    """Describe a tensor, given the interpreter's details of it."""
    scale, zero_point = details["quantization"]
    shape, dtype = tuple(map(int, details["shape"])), np.dtype(details["dtype"]).name
    return Port(details["name"], shape, dtype, float(scale) or None, int(zero_point), axes)
