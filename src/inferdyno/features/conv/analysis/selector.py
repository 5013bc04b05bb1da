"""Asks a selector, and says when its answer deserves doubt."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from inferdyno.spec.codes import Code
from inferdyno.spec.convolutions import FEATURES, ConvShape, Origin, Selector, Split, features_of
from inferdyno.spec.machine import Machine
from inferdyno.spec.target import Notice


def _as_tuples(node: Split | str) -> Any:
    if isinstance(node, str):
        return node
    return (FEATURES.index(node.feature), node.threshold, _as_tuples(node.le), _as_tuples(node.gt))


class Picker:
    """A tree in the form that is quickest to walk."""

    def __init__(self, tree: Split | str) -> None:
        self._root = _as_tuples(tree)

    def pick(
        self,
        C: int,
        HW: int,
        K: int,
        RS: int,
        batch: int = 1,
        stride: int = 1,
        padding: int = 0,
        groups: int = 1,
    ) -> str:
        """The library's name. The sizes are not checked."""
        features = features_of(C, HW, K, RS, batch, stride, padding, groups)
        node = self._root
        while type(node) is tuple:
            feature, threshold, le, gt = node
            node = le if features[feature] <= threshold else gt
        return node  # type: ignore[no-any-return]

    def pick_for(self, shape: ConvShape) -> str:
        return self.pick(**vars(shape))


def leaves(tree: Split | str) -> list[str]:
    """From left to right, with repeats."""
    return [tree] if isinstance(tree, str) else [*leaves(tree.le), *leaves(tree.gt)]


def outside(selector: Selector, shape: ConvShape) -> tuple[str, ...]:
    """The features of a shape that lie beyond every shape that the selector was trained on."""
    spans = (selector.ranges.get(name) for name in FEATURES)
    return tuple(
        name
        for name, value, span in zip(FEATURES, shape.features, spans, strict=True)
        if span and not span[0] <= value <= span[1]
    )


def span_text(selector: Selector, feature: str) -> str:
    """What it was trained on, such as `HW 7 to 112`, or `stride 1`."""
    return f"{feature} " + " to ".join(f"{n:,}" for n in dict.fromkeys(selector.ranges[feature]))


def range_notices(selector: Selector, shapes: Sequence[ConvShape]) -> list[Notice]:
    """One warning for all the shapes, if any deserves it."""
    if not selector.ranges:
        message = f"{selector.name} does not record which shapes it was trained on."
        return [Notice(Code.RANGE_UNKNOWN, message)]
    beyond = [names for shape in shapes if (names := outside(selector, shape))]
    if not beyond:
        return []
    spans = ", ".join(
        span_text(selector, name) for name in FEATURES if any(name in names for names in beyond)
    )
    who = shapes[0].name if len(shapes) == 1 else f"{len(beyond)} of the {len(shapes)} shapes"
    message = (
        f"For {who}, the pick is a guess: the selector was trained only on {spans}. "
        "Add such shapes to the sweep, and train again."
    )
    return [Notice(Code.OUTSIDE_RANGE, message)]


def machine_notices(origin: Origin, here: Machine) -> list[Notice]:
    """A host's name may change, so its processors decide where they are known."""
    if origin.cpu is None:
        theirs, ours = origin.system, here.system
    elif origin.device == "cpu":
        theirs, ours = origin.cpu, here.cpu
    else:
        theirs, ours = (", ".join((m.cpu or "", *m.accelerators)) for m in (origin, here))
    if theirs in (None, ours):
        return []
    message = (
        f"The selector was trained on {theirs}, and this is {ours}. Its picks may not hold here."
    )
    return [Notice(Code.OTHER_MACHINE, message)]
