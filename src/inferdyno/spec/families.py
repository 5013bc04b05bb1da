"""Sorts operators into families, whichever format or engine spelled their names."""

from __future__ import annotations

import functools
import re

PRODUCT, ACTIVATION = "product", "activation"
MOVEMENT = ("convert", "copy", "reshape", "transpose")
"""The families that only change how values are stored."""

# Searched in order, in a name of lower-case letters alone.
_PATTERNS = (
    (PRODUCT, r"conv(?!ert)|gemm|matmul|matrixmul|fullyconn|attention|^q?linear|^(add|badd)?b?mm$"),
    ("convert", r"quantize|^cast|^convert|^astype|^to$|^tocopy"),
    ("copy", r"reorder|reformat|^memcpy|^copy|^clone|^contiguous|^identity"),
    ("reshape", r"reshape|^flatten|squeeze|^expanddims|view$"),
    ("transpose", r"transpose|^permute"),
    ("mean", r"mean|globalaverage|adaptiveavg"),
    ("pool", r"pool"),
    (ACTIVATION, r"^relu|^clip|^clamp|^hardtanh"),
    ("batchnorm", r"batchnorm"),
    ("sigmoid", r"^sigmoid|^logistic"),
    ("add", r"^add"),
    ("sub", r"^sub(tract)?(nd)?$"),
    ("mul", r"^mul"),
    ("div", r"^div|^realdiv"),
    ("concat", r"^concat|^cat$"),
    ("slice", r"slice"),
    ("pad", r"^(constant|mirror)?pad"),
    ("resize", r"resize|^upsample|^interpolate"),
    ("gather", r"^gather|^embedding|^take"),
    ("layernorm", r"layernorm"),
)


@functools.lru_cache(maxsize=1024)
def family(op: str) -> str:
    """An operator that is in no family is its own. Text from a bracket on is ignored."""
    letters = re.sub(r"[^a-z]", "", op.partition("(")[0].lower())
    letters = re.sub(r"^qlinear(?=add|mul|sigmoid|concat|.*pool|leaky|softmax)", "", letters)
    return next((name for name, pattern in _PATTERNS if re.search(pattern, letters)), letters)
