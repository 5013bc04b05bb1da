"""What an entry in the table from ONNX operators to PyTorch calls looks like."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Callable, NoReturn

from inferdyno.spec.errors import UnsupportedError


@dataclass(frozen=True)
class Node:
    """An ONNX node, or several that became one call. An omitted input is an empty name."""

    names: tuple[str, ...]
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    opset: int
    attributes: dict[str, Any] = field(default_factory=dict)

    def get(self, attribute: str, default: Any = None) -> Any:
        """An attribute's value."""
        return self.attributes.get(attribute, default)

    def refuse(self, variant: str) -> NoReturn:
        """Say that the table has this operator, but not in this form."""
        raise UnsupportedError(
            f"the PyTorch operator table has no {self.op} {variant} (node '{self.names[0]}')"
        )


@dataclass(frozen=True)
class Rule:
    """`call(node, *inputs)` returns a tensor, or a sequence of them."""

    call: Callable[..., Any]
    static: tuple[int, ...] = ()
    """Inputs that must be constant, and arrive as Python numbers or lists."""
    scalar: tuple[int, ...] = ()
    """Inputs that arrive as Python numbers when they are constant scalars."""
