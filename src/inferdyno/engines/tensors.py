"""What adapters share about tensors: matching ports, bfloat16, and the work in a product."""

from __future__ import annotations

import math
from typing import Any, Collection, Sequence

import numpy as np

from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.workload import Port


def match_ports(ports: Sequence[Port], names: Sequence[Collection[str]]) -> list[int]:
    """For each port, the index of the engine's tensor: by name, and the rest by position.

    `names` holds every name of each of the engine's tensors. No ports means all, in that order.
    """
    if not ports:
        return list(range(len(names)))
    index_of = {name: index for index, aliases in enumerate(names) for name in aliases}
    named = [index_of.get(port.name) for port in ports]
    unnamed = [index for index in range(len(names)) if index not in named]
    if len(unnamed) < named.count(None):
        raise UnsupportedError(
            f"The engine finds the tensors {sorted(index_of)} "
            f"where the file lists {[port.name for port in ports]}."
        )
    return [unnamed.pop(0) if index is None else index for index in named]


def to_bfloat16_bits(values: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Float32 values rounded to the nearest bfloat16, ties to even, as uint16."""
    bits = values.reshape(-1).view(np.uint32)
    rounded = (bits + (np.uint32(0x7FFF) + ((bits >> 16) & 1))) >> 16
    return rounded.astype(np.uint16).reshape(values.shape)


def from_bfloat16_bits(bits: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Any two-byte array that holds bfloat16 values, as float32."""
    widened = bits.reshape(-1).view(np.uint16).astype(np.uint32) << 16
    return widened.view(np.float32).reshape(bits.shape)


def filter_macs(activations: Sequence[int], weights: Sequence[int], channels: int) -> int:
    """Work where each of `channels` filters in `weights` is applied once per activation.

    Pass the output for a convolution or a dense layer, and the input for a transposed convolution.
    """
    return int(math.prod(activations)) * int(math.prod(weights)) // max(int(channels), 1)


def product_macs(output: Sequence[int], depth: int) -> int:
    """Work in a matrix product whose every output value sums `depth` terms."""
    return int(math.prod(output)) * int(depth)


def matrix_macs(left: Sequence[int], output: Sequence[int]) -> int:
    """Work in a matrix product where the engine does not say whether `left` is transposed."""
    transposed = len(left) > 1 and len(output) > 1 and output[-2] == left[-1] != left[-2]
    return product_macs(output, left[-2] if transposed else left[-1])


def attention_macs(query: Sequence[int], key: Sequence[int], value: Sequence[int]) -> int:
    """Work in both products of an attention whose operands end in (sequence, features)."""
    return int(math.prod(query[:-1])) * int(key[-2]) * (int(query[-1]) + int(value[-1]))
