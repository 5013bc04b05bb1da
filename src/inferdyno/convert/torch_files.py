"""Reading and writing PyTorch files, for the routes that start or end with one."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree

from inferdyno.convert.serving import Job
from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.logged import cause_from_log
from inferdyno.spec.workload import Port

CHANNELS_LAST = (0, 2, 3, 1)
_CHANNELS_FIRST = (0, 3, 1, 2)


class Flat(torch.nn.Module):  # type: ignore[misc]
    """An exported program as a function from plain tensors to a tuple of them."""

    def __init__(self, program: Any, channels_last: bool = False) -> None:
        super().__init__()
        self.model = program.module()
        self.structure = program.call_spec.in_spec
        self.channels_last = channels_last
        # An exported module refuses `eval()`: its mode was fixed when it was exported.
        self.training = False

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        leaves = [self._turned(x, _CHANNELS_FIRST) for x in inputs]
        args, kwargs = _pytree.tree_unflatten(leaves, self.structure)
        outputs = _pytree.tree_leaves(self.model(*args, **kwargs))
        return tuple(self._turned(y, CHANNELS_LAST) for y in outputs if y is not None)

    def train(self, _: bool = True) -> Flat:
        """Converters call this; see above."""
        return self

    def axes_of(self, tensor: Any) -> tuple[int, ...] | None:
        """How this module lays out an input or an output, against the program's own layout."""
        is_image = tensor.dim() == 4 and tensor.is_floating_point()
        return CHANNELS_LAST if self.channels_last and is_image else None

    def _turned(self, tensor: Any, axes: tuple[int, ...]) -> Any:
        return tensor.permute(axes) if self.axes_of(tensor) else tensor


def load_program(job: Job) -> Any:
    """The job's .pt2 file."""
    # Given a path, it insists on the suffix.
    with open(job.path, "rb") as file, cause_from_log("torch.export"):
        program = torch.export.load(file)
    if program.call_spec.in_spec.num_leaves != len(job.inputs):
        raise UnsupportedError("the program has arguments that are not tensors")
    return program


def blank_inputs(job: Job) -> tuple[Any, ...]:
    """Tensors of the job's shapes and types. An export looks at nothing else."""
    blanks = []
    for port in job.inputs:
        dtype = getattr(torch, port.dtype or "", None)
        if not isinstance(dtype, torch.dtype):
            raise UnsupportedError(f"PyTorch has no {port.dtype} tensors (input '{port.name}')")
        blanks.append(torch.zeros(port.shape or (), dtype=dtype))
    return tuple(blanks)


def results_of(program: Any) -> list[Any]:
    """A stand-in, with its shape and type, for each tensor that the program returns."""
    nodes = {node.name: node for node in program.graph.nodes}
    return [nodes[name].meta["val"] for name in program.graph_signature.user_outputs]


def port_for(name: str, tensor: Any) -> Port:
    """Describe a tensor."""
    return Port(name, tuple(map(int, tensor.shape)), str(tensor.dtype).rpartition(".")[2])


def save_program(program: Any, path: Path) -> None:
    """Write a .pt2 file with nothing in it but the computation and its weights."""
    # Example inputs would be pickled into the file, and can be larger than the model.
    program.example_inputs = None
    torch.export.save(program, str(path))
