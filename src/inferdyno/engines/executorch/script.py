"""Loads a `.pte` file's `forward` on the measured number of threads."""

from __future__ import annotations

from inferdyno.spec import pte
from inferdyno.spec.target import Target
from inferdyno.spec.workload import Artifact

_BODY = """\
import torch
from executorch.extension.pybindings import portable_lib
from executorch.runtime import Runtime

portable_lib._unsafe_reset_threadpool({threads})
program = Runtime.get().load_program(MODEL)
method = program.load_method({method!r})

def tensor(array, order, dtype):
    return torch.empty_permuted(array.shape, order, dtype=dtype).copy_(torch.from_numpy(array))

def run(feeds):
    outputs = filter(torch.is_tensor, method.execute([{arguments}]))
    return [(t.float() if t.dtype == torch.bfloat16 else t).numpy() for t in outputs]

run.program = program  # The method does not keep it alive.
return run"""


def loader(artifact: Artifact, target: Target) -> str:
    listed, places = pte.read_method(artifact.path), iter(range(len(artifact.inputs)))
    assert listed is not None
    arguments = (
        f"tensor(feeds[{next(places)}], {value.order!r}, torch.{value.dtype})"
        if isinstance(value, pte.Tensor)
        else repr(value)
        for value in listed.inputs
    )
    return _BODY.format(threads=target.threads, method=pte.METHOD, arguments=", ".join(arguments))
