"""ExecuTorch on the CPU: XNNPACK where the file delegates to it, and portable kernels elsewhere."""

from __future__ import annotations

import functools
import importlib
from collections import Counter
from typing import Any, Sequence

import numpy as np

from inferdyno.engines import settings
from inferdyno.engines.interface import Arrays
from inferdyno.spec.codes import Code
from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.target import Device, EngineInfo, Kernel, Notice, Placement, Target
from inferdyno.spec.workload import Artifact

_MOST_NAMED = 6


class ExecuTorch:
    traits = settings.built_in("executorch", formats=("pte",), reference_for=("pte",))
    shares_threads = True

    def prepare(self) -> None:
        _runtime()
        importlib.import_module("inferdyno.spec.pte")

    def describe(self) -> EngineInfo:
        from importlib import metadata

        backends = ", ".join(_runtime()._get_registered_backend_names())
        return EngineInfo(metadata.version("executorch"), (Device("cpu", backends),))

    def load(self, artifact: Artifact, target: Target) -> _Method:
        from inferdyno.spec import pte

        settings.split_device(target, ("cpu",))
        settings.check_options(target, ())
        settings.check_precision(artifact, target)
        runtime, listed = _runtime(), pte.read_method(artifact.path)
        assert listed is not None  # The controller has read the file.
        if others := {each.backend for each in listed.operators} - {None, pte.XNNPACK}:
            raise UnsupportedError(
                f"The file delegates to {min(map(str, others))}, which chooses its own device. "
                "Export it for XNNPACK, or give the .pt2 file."
            )
        # A loaded method keeps the pool that it found, so one in use must not be replaced.
        if runtime._threadpool_get_thread_count() != target.threads:
            runtime._unsafe_reset_threadpool(target.threads)
        try:
            program = runtime._load_program(artifact.path)
            method = program.load_method(pte.METHOD)
        except RuntimeError as error:
            raise UnsupportedError(_refusal(error, listed.operators)) from error
        return _Method(program, method, listed, target)


class _Method:
    def __init__(self, program: Any, method: Any, listed: Any, target: Target) -> None:
        self._program, self._method, self._listed, self._target = program, method, listed, target
        self._set_inputs, self._execute = method.set_inputs, method.execute

    @functools.cached_property
    def actual(self) -> Placement:
        threads, operators = _runtime()._threadpool_get_thread_count(), self._listed.operators
        # The primitives only make views and do sums on sizes.
        computing = [each for each in operators if not each.name.startswith("executorch_prim::")]
        notices, share = _not_delegated(computing), _delegated_share(computing)
        return Placement("cpu", self._target.precision, threads, notices, delegated_share=share)

    def put(self, arrays: Arrays) -> Any:
        import torch

        from inferdyno.spec.pte import Tensor

        given, inputs = iter(arrays.values()), []
        for value in self._listed.inputs:
            if isinstance(value, Tensor):
                array, dtype = next(given), getattr(torch, value.dtype or "")
                laid_out = torch.empty_permuted(array.shape, value.order, dtype=dtype)
                value = laid_out.copy_(torch.from_numpy(array))
            inputs.append(value)
        return inputs

    def run(self, inputs: Any) -> Any:
        # A call uses its inputs' memory for other tensors, so each must copy them in again.
        self._set_inputs(inputs)
        self._execute()

    def get(self, outputs: Any) -> list[Any]:
        import torch

        tensors = filter(torch.is_tensor, self._method.get_outputs())
        widened = (each.float() if each.dtype == torch.bfloat16 else each for each in tensors)
        return [np.array(each.numpy(), order="C") for each in widened]

    def kernels(self, inputs: Any) -> list[Kernel] | None:
        return [
            Kernel(f"{each.name} {number}", each.name, "cpu", each.precision, each.macs)
            for number, each in enumerate(self._listed.operators)
        ]

    def close(self) -> None:
        self._set_inputs = self._execute = self._method = None
        self._program = None


def _runtime() -> Any:
    return importlib.import_module("executorch.extension.pybindings.portable_lib")


def _delegated_share(operators: Sequence[Any]) -> float:
    """By multiply-accumulates; by operators where the model has none."""
    weights = [each.macs for each in operators]
    weights = weights if any(weights) else [1] * len(operators)
    delegated = sum(weight for weight, each in zip(weights, operators) if each.backend)
    return float(delegated / max(sum(weights), 1))


def _not_delegated(computing: Sequence[Any]) -> tuple[Notice, ...]:
    portable = [each for each in computing if not each.backend]
    if not portable:
        return ()
    counts, products = Counter(each.name for each in portable), {e.name for e in portable if e.macs}
    worst = sorted(counts, key=lambda name: (name not in products, -counts[name]))[:_MOST_NAMED]
    named = ", ".join(f"{counts[name]} {name.rpartition('::')[2]}" for name in worst)
    share = f"{int(100 * _delegated_share(computing))}% of the multiply-accumulates and "
    message = (
        f"XNNPACK has {share if any(each.macs for each in computing) else ''}"
        f"{len(computing) - len(portable)} of {len(computing)} operators. Portable kernels, which "
        f"can be many times slower, run {named}{' and others' * (len(counts) > _MOST_NAMED)}."
    )
    return (Notice(Code.NOT_DELEGATED, message),)


def _refusal(error: RuntimeError, operators: Sequence[Any]) -> str:
    """The runtime gives only a number for its reason."""
    known = {name.partition(".")[0] for name in _runtime()._get_operator_names()}
    if missing := {each.name for each in operators if not each.backend} - known:
        return f"This ExecuTorch has no kernel for {', '.join(sorted(missing)[:_MOST_NAMED])}."
    return f"ExecuTorch refused the model: {settings.one_line(error)}"
