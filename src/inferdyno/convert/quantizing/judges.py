"""How far a quantized model's outputs are from the float one's, in the terms of its task."""

from __future__ import annotations

from typing import Any, Protocol, Sequence

import numpy as np

from inferdyno.spec.quantizing import Task

Outputs = Sequence[Any]
"""Those of one sample."""
_RIVALS = 5
_TINY = 1e-12


class Judge(Protocol):
    """It is made from the float model's outputs on every calibration sample."""

    def harm(self, outputs: Sequence[Outputs]) -> float:
        """On the first samples. It is smooth, and about the sum of what each layer adds."""

    def drops(self, outputs: Sequence[Outputs]) -> dict[str, float]:
        """The expected fall in each figure of `Accuracy` that it can foresee, from 0 to 1."""


class _Tensors:
    def __init__(self, reference: Sequence[Outputs]) -> None:
        self._reference = reference

    def harm(self, outputs: Sequence[Outputs]) -> float:
        """The square of the relative L2 error, summed over the outputs."""
        pairs = (pair for both in zip(outputs, self._reference) for pair in zip(*both))
        return sum(_squared_error(*pair) for pair in pairs) / len(outputs)

    def drops(self, outputs: Sequence[Outputs]) -> dict[str, float]:
        return {}


def _squared_error(got: Any, wanted: Any) -> float:
    if not isinstance(wanted, np.ndarray) or wanted.dtype.kind != "f" or got.shape != wanted.shape:
        return 0.0
    return float(np.linalg.norm(got - wanted) / (np.linalg.norm(wanted) or 1.0)) ** 2


class _Classes:
    def __init__(self, task: Task, reference: Sequence[Outputs]) -> None:
        self._output, scores = task.output, _rows(reference, task.output)
        whole = scores.shape[1] == 1 or np.allclose(scores.sum(axis=1), 1, atol=0.02)
        self._are_probabilities = whole and scores.min() >= 0 and scores.max() <= 1
        self._wanted = self._logs(reference)

    def _logs(self, outputs: Sequence[Outputs]) -> Any:
        scores = _rows(outputs, self._output)
        if scores.shape[1] == 1:
            other = 1 - scores if self._are_probabilities else np.zeros_like(scores)
            scores = np.hstack([other, scores])
        logits = np.log(scores.clip(_TINY)) if self._are_probabilities else scores
        return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)

    def harm(self, outputs: Sequence[Outputs]) -> float:
        """The KL divergence."""
        got = self._logs(outputs)
        wanted = self._wanted[: len(got)]
        return float((np.exp(wanted) * (wanted - got)).sum(axis=1).mean())

    def drops(self, outputs: Sequence[Outputs]) -> dict[str, float]:
        """Too few of a few dozen samples flip to be counted, so each is given every one's noise.

        A flip costs what the float model thought that its own answer had over the new one.
        """
        rivals = np.argsort(-self._wanted, axis=1)[:, :_RIVALS]
        wanted = np.take_along_axis(self._wanted, rivals, axis=1)
        noise = np.take_along_axis(self._logs(outputs), rivals, axis=1) - wanted
        answers = (wanted[:, None] + noise[None]).argmax(axis=2)
        chances = np.exp(wanted)
        lost = chances[:, :1] - np.take_along_axis(chances, answers, axis=1)
        return {"top1": float(lost.mean()), "same_top": float((answers > 0).mean())}


def _rows(outputs: Sequence[Outputs], output: int) -> Any:
    return np.stack([np.ravel(sample[output]) for sample in outputs]).astype(np.float64)


class _Embedding:
    def __init__(self, task: Task, reference: Sequence[Outputs]) -> None:
        self._output = task.output
        self._wanted = self._directions(reference)

    def _directions(self, outputs: Sequence[Outputs]) -> Any:
        tokens = (np.atleast_2d(np.squeeze(sample[self._output])) for sample in outputs)
        vectors = np.stack([t.reshape(-1, t.shape[-1]).mean(0, np.float64) for t in tokens])
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(_TINY)

    def harm(self, outputs: Sequence[Outputs]) -> float:
        """One less the cosine."""
        got = self._directions(outputs)
        return float(1 - (got * self._wanted[: len(got)]).sum(axis=1).mean())

    def drops(self, outputs: Sequence[Outputs]) -> dict[str, float]:
        return {"cosine": self.harm(outputs)}


def judge_for(task: Task | None, reference: Sequence[Outputs]) -> Judge:
    """With no task, the outputs are only tensors."""
    if task is None:
        return _Tensors(reference)
    if task.kind == "boxes":
        from inferdyno.convert.quantizing.boxes import BoxJudge  # It needs OpenCV.

        return BoxJudge(task, reference)
    return (_Classes if task.kind == "classes" else _Embedding)(task, reference)
