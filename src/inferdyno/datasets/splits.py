"""Which of a data set's splits is scored: validation, or else test, or else training."""

from __future__ import annotations

import re
from collections.abc import Collection

_KINDS = ("val|valid|validation|dev|eval", "test|testing", "train|training")
_PATTERNS = [
    re.compile(rf"(.*[ _-])?({words})[ _-]?(set|data|images|\d+)?", re.IGNORECASE)
    for words in _KINDS
]
_TRAINING = len(_KINDS) - 1


def _rank(name: str) -> int | None:
    return next((at for at, pattern in enumerate(_PATTERNS) if pattern.fullmatch(name)), None)


def splits_among(folders: Collection[str]) -> list[str]:
    """The one to score comes first. None if these may be classes, one of which is a `train`."""
    ranks = {name: rank for name in folders if (rank := _rank(name)) is not None}
    kinds = set(ranks.values())
    if len(ranks) < len(folders) and not (_TRAINING in kinds and len(kinds) > 1):
        return []
    return sorted(ranks, key=lambda name: (ranks[name], name))
