"""How far a quantized model's outputs are from the float one's, in the terms of its task."""

from __future__ import annotations

from typing import Any, Protocol, Sequence

import numpy as np

from inferdyno.spec.quantizing import Task
from inferdyno.stages.scores import are_probabilities, divergence, log_probabilities, pooled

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
    got, wanted = (side[np.isfinite(wanted)].astype(np.float64) for side in (got, wanted))
    return float(np.linalg.norm(got - wanted) / (np.linalg.norm(wanted) or 1.0)) ** 2


class _Classes:
    def __init__(self, task: Task, reference: Sequence[Outputs]) -> None:
        self._output = task.output
        self._kind = are_probabilities(_rows(reference, task.output))
        self._wanted = self._logs(reference)

    def _logs(self, outputs: Sequence[Outputs]) -> Any:
        return log_probabilities(_rows(outputs, self._output), self._kind)

    def harm(self, outputs: Sequence[Outputs]) -> float:
        """The KL divergence."""
        return float(divergence(self._logs(outputs), self._wanted[: len(outputs)]).mean())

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
    def __init__(self, task: Task, reference: Sequence[Outputs], masks: Sequence[Any]) -> None:
        self._output, self._masks = task.output, masks
        self._wanted = self._directions(reference)

    def _directions(self, outputs: Sequence[Outputs]) -> Any:
        pairs = zip(outputs, self._masks)
        vectors = np.stack([pooled(own[self._output], mask).ravel() for own, mask in pairs])
        vectors = vectors.astype(np.float64)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(_TINY)

    def harm(self, outputs: Sequence[Outputs]) -> float:
        """One less the cosine."""
        got = self._directions(outputs)
        return float(1 - (got * self._wanted[: len(got)]).sum(axis=1).mean())

    def drops(self, outputs: Sequence[Outputs]) -> dict[str, float]:
        return {"cosine": self.harm(outputs)}


def judge_for(task: Task | None, reference: Sequence[Outputs], inputs: Sequence[Any] = ()) -> Judge:
    """With no task, the outputs are only tensors. `inputs` are those of each sample."""
    if task is None:
        return _Tensors(reference)
    if task.kind == "boxes":
        from inferdyno.convert.quantizing.boxes import BoxJudge  # It needs OpenCV.

        return BoxJudge(task, reference)
    if task.kind == "classes":
        return _Classes(task, reference)
    return _Embedding(
        task, reference, [None if task.mask is None else i[task.mask] for i in inputs]
    )
