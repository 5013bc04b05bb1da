"""The pass that finds errors: a target saves its tensors, and the reference reads them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Iterator, Sequence

import numpy as np

from inferdyno.engines import registry
from inferdyno.engines.interface import Arrays, Divisible, Tappable
from inferdyno.engines.onnx_taps import file_tapper
from inferdyno.engines.taps import Tapper
from inferdyno.spec import messages
from inferdyno.spec.codes import Code
from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.families import ACTIVATION, MOVEMENT, family
from inferdyno.spec.layer_errors import LayerError, Traced
from inferdyno.spec.layers import SourceNode
from inferdyno.spec.target import Notice
from inferdyno.spec.words import count
from inferdyno.worker import arrays
from inferdyno.worker.requests import scenario_of
from inferdyno.worker.session import Session
from inferdyno.worker.tracing.effects import Effect, Effects
from inferdyno.worker.tracing.matching import match
from inferdyno.worker.tracing.network import Network, Sample, is_real
from inferdyno.worker.tracing.tensors import Tap, read_taps, relative, squares, writing

_MINOR = (*MOVEMENT, ACTIVATION)
_SAME_MODEL = {"fp32": 0.01}
_SAME_COARSE_MODEL = 0.25
_QUANTIZED_SOURCE = Notice(
    Code.ERRORS_PARTIAL,
    "The source is itself quantized, so its later roundings magnify any small difference and blur "
    "this order. To find what quantizing cost, give the float file first, as in NAME=FLOAT,INT8.",
)


@dataclass
class _Tapping:
    tapper: Tapper
    untapped: dict[int, Arrays]


@dataclass
class _Tracing:
    network: Network
    ends: Sequence[str]
    source: Sequence[SourceNode | None]
    """For each of the network's nodes."""
    notices: list[Notice] = field(default_factory=list)
    effects: Effects | None = None


_tapping: dict[Session, _Tapping] = {}
_tracing: dict[Session, _Tracing] = {}


def _feed(session: Session, number: int) -> Arrays:
    return scenario_of(session).fetch([number])[1][0] if session.requests else session.arrays


def _outputs(session: Session, number: int) -> Arrays:
    loaded = session.loaded
    fetched = loaded.get(loaded.run(loaded.put(_feed(session, number))))
    return arrays.comparable_outputs(fetched, session.artifact.outputs)


def _moved(ours: Any, theirs: Any) -> float:
    """Relative L2. A change of shape, of text or to NaN counts as 1."""
    if ours.shape != theirs.shape or theirs.dtype.kind not in "fiub":
        return float(not np.array_equal(ours, theirs))
    error = relative(*squares(ours, theirs.astype(np.float64)))
    return error if math.isfinite(error) else 1.0


def start_taps(session: Session, request: messages.StartTaps) -> None:
    loaded, artifact, engine = session.loaded, session.artifact, session.target.engine
    if not isinstance(loaded, Tappable) and artifact.format != "onnx":
        raise UnsupportedError(
            f"The {engine} adapter cannot show the tensors inside a model on the "
            f"{session.target.device} device."
        )
    untapped = {number: _outputs(session, number) for number in request.samples}
    if isinstance(loaded, Tappable):
        tapper = loaded.tapper(request.scratch, request.every)
    else:
        loaded.close()
        adapter = registry.find(engine)
        tapper = file_tapper(adapter, artifact, session.target, request.scratch, request.every)
    _tapping[session] = _Tapping(tapper, untapped)


def save_taps(session: Session, request: messages.SaveTaps) -> float:
    """The outputs go beside the inner tensors, as an `.npz` file."""
    current, inner = _tapping[session], Path(request.path)
    with writing(inner) as keep:
        fetched = current.tapper(_feed(session, request.sample), keep)
    outputs = arrays.comparable_outputs(fetched, session.artifact.outputs)
    np.savez(inner.with_suffix(".npz"), **outputs)  # type: ignore[arg-type]
    untapped = current.untapped.pop(request.sample)
    return max((_moved(outputs[key], untapped[key]) for key in untapped), default=0.0)


def _source_of(network: Network, source: Sequence[SourceNode]) -> list[SourceNode | None]:
    by_tensor = {name: node for node in source for name in node.tensors}
    by_name = {node.name: node for node in source}
    return [
        by_tensor.get("".join(node.writes[:1])) or by_name.get(node.name) for node in network.nodes
    ]


def start_trace(session: Session, request: messages.StartTrace) -> int:
    loaded, artifact = session.loaded, session.artifact
    if not isinstance(loaded, Divisible):
        raise UnsupportedError(
            f"{session.target.engine} cannot run the source model node by node. "
            "Give an ONNX file of it first."
        )
    _outputs(session, request.sample)  # A first draw of random numbers is the same every time.
    right = _outputs(session, request.sample)
    network = Network(loaded.operations())
    source = _source_of(network, request.source)
    sample = Sample(network, list(_feed(session, request.sample).values()), network.outputs)
    selecting = {number for number, node in enumerate(source) if node and node.selects}
    current = _Tracing(network, network.before_selections(selecting, sample.kinds), source)
    if not current.ends:
        raise UnsupportedError("The model computes no floats from its inputs.")
    limit = _SAME_MODEL.get(artifact.precision, _SAME_COARSE_MODEL)
    for place, name in enumerate(network.outputs):
        if name in current.ends and (error := _moved(sample.ends[name], right[str(place)])) > limit:
            raise UnsupportedError(
                f"Run node by node, the source model's output {place} moves by {error:.2g}, as "
                "when a model draws random numbers or writes into its own tensors."
            )
    if artifact.precision == "int8":
        current.notices.append(_QUANTIZED_SOURCE)
    left = set(network.working(network.outputs, ())) - set(network.working(current.ends, ()))
    if left & selecting:
        first = network.nodes[min(left & selecting)].name
        message = (
            f"Near ties can reorder what {first} selects, so errors are measured where they reach "
            f"the selection. That leaves out {count(len(left), 'node')}."
        )
        current.notices.append(Notice(Code.ERRORS_PARTIAL, message))
    _tracing[session] = current
    return 4 * sum(math.prod(shape) for shape, _ in sample.kinds.values())


def trace_sample(session: Session, request: messages.TraceSample) -> bool:
    current, path = _tracing[session], Path(request.path)
    network, taps, outputs = current.network, read_taps(path), {}
    with np.errstate(all="ignore"), np.load(path.with_suffix(".npz")) as saved:
        sample = Sample(network, list(_feed(session, request.sample).values()), current.ends)
        for place, name in enumerate(network.outputs):
            if name in current.ends:
                values = saved.get(str(place), np.empty(0))
                if not is_real(values) or values.size != sample.ends[name].size:
                    raise UnsupportedError(
                        f"Output {place} has another shape or type than the reference's, so no "
                        "error can be followed to it."
                    )
                outputs[name] = len(taps)
                taps.append(Tap([name], values))
        if current.effects is None:
            if not (matches := match(network, sample, taps, outputs)):
                raise UnsupportedError("None of the engine's tensors is one of the source model's.")
            current.effects = Effects(network, matches, request.budget_s)
        return current.effects.add(sample, taps)


def finish_trace(session: Session, request: messages.FinishTrace) -> Traced:
    current = _tracing.pop(session)
    assert current.effects is not None
    with np.errstate(all="ignore"):
        effects, output_error = list(current.effects.effects()), current.effects.output_error()
    return Traced(
        request.case,
        layers=tuple(_layer(current, effect) for effect in effects),
        output_error=output_error,
        notices=(*current.notices, *_merged(effects)),
    )


def _layer(current: _Tracing, effect: Effect) -> LayerError:
    """Named after its most work, or else its last node that does more than move or clip values."""
    network, source = current.network, current.source
    numbers = [n for n in effect.nodes if source[n]] or effect.nodes
    nodes = [source[n] or SourceNode(*network.nodes[n][:2]) for n in numbers]
    main = max(reversed(nodes), key=lambda node: (node.macs, family(node.op) not in _MINOR))
    names = tuple(dict.fromkeys(node.name for node in nodes))
    return LayerError(names, effect.error, effect.added, main.name)


def _merged(effects: Sequence[Effect]) -> Iterator[Notice]:
    if merged := [effect.layers for effect in effects if effect.layers > 1]:
        yield Notice(
            Code.ERRORS_PARTIAL,
            f"To save time, {sum(merged):,} layers that add less were measured in "
            f"{count(len(merged), 'group')}.",
        )
