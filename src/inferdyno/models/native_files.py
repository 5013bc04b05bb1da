"""Lines up another file of the same model with the first, so that both take the same inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from inferdyno.models.graph import Dim, Graph, Input, format_shape
from inferdyno.models.sources import Model
from inferdyno.spec.codes import Code
from inferdyno.spec.errors import UsageError
from inferdyno.spec.target import Notice
from inferdyno.spec.words import count
from inferdyno.spec.workload import Artifact, Port, Workload

_Own = TypeVar("_Own", Input, Port)
_CHANNELS_LAST, _CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


def _layout(shape: Sequence[int], dims: Sequence[Dim]) -> tuple[int, ...] | None:
    """The order of `shape`'s axes that fits `dims`, if one of the usual ones does."""
    for axes in (tuple(range(len(shape))), _CHANNELS_LAST, _CHANNELS_FIRST):
        if len(axes) == len(shape) == len(dims) and all(
            dim == shape[axis] or not isinstance(dim, int)
            for dim, axis in zip(dims, axes, strict=True)
        ):
            return axes
    return None


def _input(own: Input, source: Port, model: Model) -> Port:
    assert source.shape is not None
    axes = _layout(source.shape, source.shape if own.dims is None else own.dims)
    if axes is None:
        raise UsageError(
            f"Input '{own.name}' of {model.path} is {format_shape(own.dims or ())}, but the first "
            f"file's is {format_shape(source.shape)}. "
            "Files under one name must take the same inputs."
        )
    dtype = own.dtype if model.graph.typed else source.dtype
    shape = tuple(source.shape[axis] for axis in axes)
    return Port(own.name, shape, dtype, own.scale, own.zero_point, _moved(axes))


def _moved(axes: tuple[int, ...] | None) -> tuple[int, ...] | None:
    return axes if axes in (_CHANNELS_LAST, _CHANNELS_FIRST) else None


def _output(own: Port, source: Port) -> Port:
    if own.shape is None or source.shape is None:
        return own
    return replace(own, axes=_moved(_layout(source.shape, own.shape)))


def _paired(
    own: Sequence[_Own], graph: Graph, theirs: Sequence[Port], first: Graph
) -> tuple[list[_Own], bool]:
    """`own` in the order of `theirs`, and whether only their order decided between any two."""
    left, found, guessed = list(own), dict[int, _Own](), False
    for spell, spell_theirs in ((str, str), (graph.plain_name, first.plain_name)):
        for place, port in enumerate(theirs):
            namesakes = [each for each in left if spell(each.name) == spell_theirs(port.name)]
            if place not in found and len(namesakes) == 1:
                found[place] = left.pop(left.index(namesakes[0]))
    for place, port in enumerate(theirs):
        if place not in found:
            fitting = [each for each in left if _may_be(each, port)] or left
            guessed |= len(fitting) > 1
            found[place] = left.pop(left.index(fitting[0]))
    return [found[place] for place in range(len(theirs))], guessed


def _may_be(own: Input | Port, source: Port) -> bool:
    dims = own.dims if isinstance(own, Input) else own.shape
    return dims is None or source.shape is None or _layout(source.shape, dims) is not None


def native_artifact(model: Model, first: Model, workload: Workload) -> Artifact:
    """`model` as an artifact of `first`'s workload. Tensors pair by name, shape, or else order."""
    source, inputs, outputs = workload.source, list(model.graph.inputs), list(model.graph.outputs)
    if not model.graph.typed:
        inputs = [Input(port.name, None, port.dtype or "float32") for port in source.inputs]
    if len(inputs) != len(source.inputs):
        raise UsageError(
            f"{model.path} has {count(len(inputs), 'input')}, and the first file of "
            f"{workload.model} has {len(source.inputs)}. Files under one name must take the same "
            "inputs."
        )
    inputs, guessed = _paired(inputs, model.graph, source.inputs, first.graph)
    if len(outputs) == len(source.outputs):
        outputs, by_order = _paired(outputs, model.graph, source.outputs, first.graph)
        outputs, guessed = list(map(_output, outputs, source.outputs)), guessed or by_order
    message = f"Ran {model.path.name} (SHA-256 {model.sha256})."
    if guessed:
        message += f" Tensors whose names are not in {first.path.name} were paired in order."
    return Artifact(
        str(model.path),
        model.format,
        model.precision,
        tuple(_input(own, port, model) for own, port in zip(inputs, source.inputs, strict=True)),
        tuple(outputs),
        notices=(Notice(Code.NATIVE_FILE, message), *model.graph.notices),
    )
