"""Classes' scores and embeddings, as both a quantizer and an evaluation compare them."""

from __future__ import annotations

from typing import Any

import numpy as np

_LEAST_PROBABILITY = 1e-7
_LEAST_LOGIT = -1e4
"""In place of the minus infinity of a masked class."""


def are_probabilities(scores: Any) -> bool:
    """Rather than logits."""
    return bool(np.nanmin(scores, initial=0) >= 0 and np.nanmax(scores, initial=0) < 1.001)


def log_probabilities(scores: Any, of_probabilities: bool) -> Any:
    """A row for each sample. A lone score is that of the second of two classes."""
    if scores.shape[1] == 1:
        scores = np.hstack([1 - scores if of_probabilities else 0 * scores, scores])
    logits = np.log(scores.clip(_LEAST_PROBABILITY)) if of_probabilities else scores
    logits = (logits - logits.max(axis=1, keepdims=True)).clip(_LEAST_LOGIT)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def divergence(own: Any, right: Any) -> Any:
    """Of each row of log probabilities from the right one, in nats."""
    return (np.exp(right) * (right - own)).sum(axis=1).clip(0)


def pooled(embedding: Any, mask: Any) -> Any:
    """Those of tokens are averaged, without any that the mask leaves out."""
    if embedding.ndim != 3 or len(embedding) != 1 or embedding.shape[2] == 1:
        return embedding
    counts = mask is not None and mask.size == embedding.shape[1] and mask.any()
    return (embedding[0, mask.reshape(-1) != 0] if counts else embedding[0]).mean(axis=0)
