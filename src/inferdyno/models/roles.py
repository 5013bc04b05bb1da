"""What an input means, judged by the names that exporters give."""

from __future__ import annotations

import re
from typing import Literal, TypeAlias

Role: TypeAlias = Literal[
    "cache-flag", "mask", "past-length", "total-length", "last-position", "position", "token-type",
    "image-size", "image-scale", "length", "beam", "cache", "data",
]  # fmt: skip

# The first match wins: `cache_position` is a position, and `past_sequence_length` no cache.
_PATTERNS: tuple[tuple[Role, str], ...] = (
    ("cache-flag", r"use_cache"),
    ("mask", r"mask(?!ed)"),
    ("past-length", r"past_(seq(uence)?_)?len"),
    ("total-length", r"total_seq(uence)?_len"),
    ("last-position", r"seqlens_k"),
    ("position", r"position|(^|_)pos(_ids?)?$"),
    ("token-type", r"token_type|segment_id|type_ids"),
    ("image-size", r"(orig|target|image|img|im)_(im_)?(size|shape)"),
    ("image-scale", r"scale_factor"),
    ("length", r"(^|_)(lengths?|lens?)$"),
    ("beam", r"beam_idx"),
    ("cache", r"(^|[_.])(past|cache|kv)($|[_.\d])"),
)


def role_of(name: str) -> Role:
    """`data` unless the name says otherwise."""
    plain = re.sub(r":\d+$", "", name.lower())
    return next((role for role, pattern in _PATTERNS if re.search(pattern, plain)), "data")
