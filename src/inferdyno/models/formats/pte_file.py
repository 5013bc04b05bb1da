"""Reads the signature and the work of an ExecuTorch program. The file names no tensor."""

from __future__ import annotations

from pathlib import Path

from inferdyno.models.graph import Graph, Input, MalformedError, Trace, commonest_precision
from inferdyno.spec import pte
from inferdyno.spec.errors import UsageError
from inferdyno.spec.flat_tables import FAULTS
from inferdyno.spec.workload import Port


def read(path: Path) -> Graph:
    try:
        method = pte.read_method(str(path))
    except (*FAULTS, AttributeError) as error:
        raise MalformedError("its tables or its weights lead outside the file") from error
    if method is None:
        raise UsageError(f"{path} has no method called {pte.METHOD}. Export it under that name.")
    given, made = (
        [value for value in side if isinstance(value, pte.Tensor)]
        for side in (method.inputs, method.outputs)
    )
    if not all(tensor.dtype for tensor in given):
        raise UsageError(f"{path} takes a type that NumPy cannot hold. Export it to take floats.")
    inputs = tuple(Input(f"input_{n}", x.shape, x.dtype or "") for n, x in enumerate(given))
    outputs = tuple(Port(f"output_{n}", y.shape, y.dtype) for n, y in enumerate(made))
    work = [(each.precision, each.macs) for each in method.operators if each.precision]
    hidden = any(each.backend not in (None, pte.XNNPACK) for each in method.operators)
    trace = Trace(None if hidden else sum(macs for _, macs in work))
    return Graph(inputs, outputs, commonest_precision(work), trace=lambda *_: trace)
