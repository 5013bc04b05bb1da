"""Turns opened models and the user's input flags into workloads, with their inputs on disk."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path

from inferdyno.models import values
from inferdyno.models.array_files import StoredArray, list_arrays, write_array
from inferdyno.models.drafts import (
    Draft,
    Filling,
    declared_inputs,
    draft_inputs,
    trace_of,
    users_values,
)
from inferdyno.models.examples import draft_from_example
from inferdyno.models.flow import overlap
from inferdyno.models.graph import Input, Shape, format_shape
from inferdyno.models.roles import role_of
from inferdyno.models.sources import Model
from inferdyno.spec.codes import Code
from inferdyno.spec.errors import UsageError
from inferdyno.spec.target import Notice
from inferdyno.spec.workload import Artifact, Port, Workload


def make_workloads(
    models: Sequence[Model],
    *,
    shapes: Mapping[str, Sequence[int]],
    dims: Mapping[str, int],
    input_data: Path | None,
    seed: int,
    folder: Path,
) -> list[Workload]:
    """One workload for each model, in order. Their `.npy` files go into `folder`, which exists.

    Models whose inputs have the same shapes and types share their values, and their files.
    """
    stored = list_arrays(Path(input_data), "--input-data") if input_data is not None else {}
    inputs = [declared_inputs(model, stored) for model in models]
    _check_names(models, inputs, shapes, dims, stored)
    given = _given_shapes(shapes, dims, stored)
    drafts = [
        (None if stored else draft_from_example(model, ports, models, given, dims, seed))
        or draft_inputs(model, ports, given, dims, stored, seed)
        for model, ports in zip(models, inputs, strict=True)
    ]
    written: set[Path] = set()
    return [_finish(draft, folder.absolute(), written) for draft in _share(drafts)]


def check_flags(
    models: Sequence[Model], shapes: Mapping[str, Sequence[int]], dims: Mapping[str, int]
) -> None:
    """Raise UsageError for a `--shape` or a `--dim` that suits none of the models."""
    _check_names(models, [declared_inputs(model, {}) for model in models], shapes, dims, {})
    _given_shapes(shapes, dims, {})


def _check_names(
    models: Sequence[Model],
    inputs: Sequence[Sequence[Input]],
    shapes: Iterable[str],
    dims: Iterable[str],
    stored: Mapping[str, StoredArray],
) -> None:
    ports = [port for each in inputs for port in each]
    names = {port.name: f"{port.name} ({_describe(port)})" for port in ports}
    free = {dim: dim for port in ports for dim in port.dims or () if isinstance(dim, str)}
    owner = models[0].name if len(models) == 1 else "any of the models"
    for flag, asked, real, noun in (
        ("--shape", shapes, names, "input"),
        ("--input-data", stored, names, "input"),
        ("--dim", dims, free, "free dimension"),
    ):
        if wrong := [name for name in asked if name not in real]:
            listed = f"The {noun}s are: {', '.join(real.values())}."
            none = f"There are no named {noun}s; the inputs are: {', '.join(names.values())}."
            raise UsageError(
                f"{flag} names {wrong[0]!r}, which is no {noun} of {owner}. "
                f"{listed if real else none}"
            )


def _describe(port: Input) -> str:
    return "any shape" if port.dims is None else format_shape(port.dims)


def _given_shapes(
    shapes: Mapping[str, Sequence[int]], dims: Mapping[str, int], stored: Mapping[str, StoredArray]
) -> dict[str, Shape]:
    given = {name: tuple(int(size) for size in shape) for name, shape in shapes.items()}
    for name, sizes in [*given.items(), *((name, (size,)) for name, size in dims.items())]:
        # An empty key-value cache is how a decoder starts.
        least = 0 if role_of(name) in ("cache", "past-length") else 1
        if min(sizes, default=1) < least:
            raise UsageError(f"{name}={format_shape(sizes)} has a size below {least}. Raise it.")
    for name, array in stored.items():
        if given.setdefault(name, array.shape) != array.shape:
            raise UsageError(
                f"--shape makes {name!r} {format_shape(given[name])}, but in {array.path} it is "
                f"{format_shape(array.shape)}. Leave out the --shape."
            )
    return given


def _share(drafts: Sequence[Draft]) -> list[Draft]:
    """Give the matching inputs of models with the same signature one recipe that suits all."""
    groups: dict[tuple[tuple[Shape, str], ...], list[int]] = {}
    for index, draft in enumerate(drafts):
        if not draft.stand_in:
            groups.setdefault(tuple(sorted(map(_signature, draft.feeds))), []).append(index)
    shared = list(drafts)
    for indices in groups.values():
        plain = {index: drafts[index].model.graph.plain_name for index in indices}
        names = {frozenset(plain[i](feed.port.name) for feed in drafts[i].feeds) for i in indices}
        # Inputs of one shape and type pair up by name where the names agree, or else by position.
        by_name = len(names) == 1
        aligned = [
            sorted(
                drafts[i].feeds, key=lambda f: (_signature(f), by_name and plain[i](f.port.name))
            )
            for i in indices
        ]
        merged = [_merge(matching) for matching in zip(*aligned, strict=True)]
        for index, feeds in zip(indices, aligned, strict=True):
            new = {f.port.name: replace(m, port=f.port) for f, m in zip(feeds, merged, strict=True)}
            ordered = tuple(new[feed.port.name] for feed in drafts[index].feeds)
            shared[index] = replace(drafts[index], feeds=ordered)
    return shared


def _signature(feed: Filling) -> tuple[Shape, str]:
    """Real numbers are one type however they are stored, and so are int32 and int64."""
    port = feed.port
    if port.scale is not None or "float" in port.dtype:
        return feed.recipe.shape, "real"
    return feed.recipe.shape, "index" if port.dtype in ("int32", "int64") else port.dtype


def _merge(feeds: Sequence[Filling]) -> Filling:
    lead = next((feed for feed in feeds if feed.recipe.role != "data"), feeds[0])
    limits = [feed.recipe.valid for feed in feeds if feed.recipe.valid]
    recipe = replace(lead.recipe, valid=reduce(overlap, limits) if limits else None)
    if ranges := [span for feed in feeds if (span := values.representable(feed.port))]:
        lows, highs = zip(*ranges, strict=True)
        recipe = replace(recipe, real_range=(max(lows), min(highs)))
    return Filling(lead.port, recipe, next((feed.stored for feed in feeds if feed.stored), None))


def _finish(draft: Draft, folder: Path, written: set[Path]) -> Workload:
    model, graph = draft.model, draft.model.graph
    files = tuple(str(_write(feed, folder, written)) for feed in draft.feeds)
    trace = trace_of(draft)
    inputs = tuple(
        Port(
            feed.port.name,
            feed.recipe.shape,
            feed.port.dtype,
            feed.port.scale,
            feed.port.zero_point,
        )
        for feed in draft.feeds
    )
    outputs = tuple(
        replace(port, shape=trace.output_shapes.get(port.name, port.shape))
        for port in graph.outputs
    )
    # A mask of ones or a run of positions is as real as the user's own would be.
    made_up = {
        feed.port.name
        for feed in draft.feeds
        if not feed.stored and feed.recipe.role in ("data", "cache")
    }
    leading = (feed.port.dims[0] for feed in draft.feeds if feed.port.dims)
    return Workload(
        model=model.name,
        sha256=model.sha256,
        size_bytes=model.size_bytes,
        source=Artifact(
            str(model.path), model.format, model.precision, inputs, outputs, function=model.function
        ),
        input_files=files,
        made_up_inputs=bool(made_up)
        or draft.stand_in
        or not any(feed.stored for feed in draft.feeds),
        selects=graph.flow.selects,
        flops=2 * trace.macs if trace.macs else None,
        notices=tuple(_notices(draft)),
        revision=model.revision,
        has_free_dims=any(not isinstance(d, int) for p in graph.inputs for d in p.dims or ()),
        batch_name=next(
            (str(dim) for dim in leading if draft.sizing.assumed.get(str(dim)) == 1), None
        ),
    )


def _write(feed: Filling, folder: Path, written: set[Path]) -> Path:
    port, recipe = feed.port, feed.recipe
    # Named by what decides its bytes, so that models share a file and two calls never clash.
    key = repr((replace(port, name="", dims=None), recipe, feed.stored))
    path = folder / f"input-{hashlib.sha256(key.encode()).hexdigest()[:16]}.npy"
    if path not in written:
        if feed.stored:
            array = users_values(feed, feed.stored)
            write_array(path, recipe.shape, array.dtype, [array])
        else:
            write_array(
                path, recipe.shape, values.storage_dtype(port), values.make_up(port, recipe)
            )
        written.add(path)
    return path


def _notices(draft: Draft) -> Iterable[Notice]:
    graph = draft.model.graph
    yield from (*draft.model.notices, *graph.notices)
    if draft.sizing.assumed:
        sizes = ", ".join(f"{name}={size}" for name, size in draft.sizing.assumed.items())
        yield Notice(Code.ASSUMED_SHAPE, f"Assumed {sizes}. Set others with --dim or --shape.")
    made_up = {feed.port.name: feed for feed in draft.feeds if not feed.stored}
    deciding = {op: inputs & {*made_up} for op, inputs in graph.flow.data_dependent.items()}
    if ops := sorted(op for op, inputs in deciding.items() if inputs):
        names = set[str]().union(*deciding.values())
        shown = [_with_value(feed) for name, feed in made_up.items() if name in names]
        yield Notice(
            Code.DATA_DEPENDENT,
            f"The time of {', '.join(ops)} depends on the values of {_some(shown)}, which are "
            "made up. Give real ones with --input-data.",
        )
    if graph.replaceable_weights:
        yield Notice(
            Code.WEIGHTS_AS_INPUTS,
            f"The file lists the weights {_some([*map(repr, graph.replaceable_weights)])} among "
            "its inputs, so ONNX Runtime cannot fold or fuse them and may run it more slowly. "
            "Export it without them, as with keep_initializers_as_inputs=False.",
        )
    if graph.denormal_weights:
        first, *others = graph.denormal_weights
        more = f" and {len(others)} more" if others else ""
        yield Notice(
            Code.DENORMALS,
            f"The weights {first!r}{more} hold denormal numbers (below 1.2e-38), which can slow a "
            "CPU many times over, and some engines more than others. Round them to zero.",
        )


def _with_value(feed: Filling) -> str:
    """An input's name, and its value if it has only one."""
    if math.prod(feed.recipe.shape) != 1:
        return repr(feed.port.name)
    return f"{feed.port.name!r} ({values.make_up_whole(feed.port, feed.recipe).flat[0]!s})"


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
