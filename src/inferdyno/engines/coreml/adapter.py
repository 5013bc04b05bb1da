"""Core ML, which chooses a device for each operation from the ones that it is allowed."""

from __future__ import annotations

import functools
import platform
import sys
from typing import Any

import numpy as np

from inferdyno.engines import cache, settings
from inferdyno.engines.coreml.layers import DEVICE_NAMES, PlanProfiler, planned_kernels
from inferdyno.engines.interface import Arrays
from inferdyno.engines.tensors import match_ports
from inferdyno.spec.codes import Code
from inferdyno.spec.errors import UnavailableError, UnsupportedError
from inferdyno.spec.target import Device, EngineInfo, Kernel, Notice, Placement, Target
from inferdyno.spec.workload import Artifact

# Core ML cannot be denied the CPU.
UNITS = {"cpu": "CPU_ONLY", "gpu": "CPU_AND_GPU", "ane": "CPU_AND_NE"}
_OPTIONS = ("fast_prediction", "low_precision_accumulation")
# Codes of ArrayFeatureType.ArrayDataType. Every other type is handed over as float32.
_DTYPES = {0x20020: np.int32, 0x10040: np.float64, 0x20008: np.int8}
_UNVERIFIED = Notice(
    Code.PLACEMENT_UNVERIFIED,
    "Core ML may have used the CPU. Its plan can be read only for an ML program on macOS 14.4 or "
    "newer.",
)


class CoreMl:
    traits = settings.built_in("coreml", formats=("mlpackage",), reference_for=("mlpackage",))

    def describe(self) -> EngineInfo:
        version = _import().__version__
        return EngineInfo(version, tuple(Device(name, UNITS[name]) for name in _devices()))

    def load(self, artifact: Artifact, target: Target) -> _Model:
        ct = _import()
        if target.device not in _devices():
            raise UnavailableError(
                f"Core ML finds no '{target.device}' here, only {', '.join(_devices())}."
            )
        settings.check_options(target, _OPTIONS)
        settings.check_precision(artifact, target)
        if target.device == "ane" and target.precision == "fp32":
            raise UnsupportedError("The Neural Engine has no fp32. Ask for fp16.")
        hints = hints_for(target)
        units = getattr(ct.ComputeUnit, UNITS[target.device])
        # The system keeps what it prepared for a device under this path, so it must not change.
        path = cache.entry(".mlmodelc", platform.mac_ver()[0], cache.fingerprint(artifact.path))
        try:
            if not path.exists():
                with cache.publishing(path) as draft:
                    ct.utils.compile_model(artifact.path, str(draft))
            model = ct.models.CompiledMLModel(str(path), units, optimization_hints=hints or None)
        except (RuntimeError, ValueError) as error:
            raise UnsupportedError(
                f"Core ML refused the model: {settings.one_line(error)}"
            ) from error
        return _Model(model, str(path), ct.utils.load_spec(artifact.path), artifact, target)


class _Model:
    def __init__(
        self, model: Any, compiled_path: str, spec: Any, artifact: Artifact, target: Target
    ) -> None:
        self._model, self._compiled_path = model, compiled_path
        self._spec, self._target = spec, target
        if getattr(spec.description, "state", None):
            raise UnsupportedError("The model keeps state, so no two calls do the same work.")
        self._inputs, self._outputs = port_features(spec, artifact)

    @functools.cached_property
    def actual(self) -> Placement:
        """Worked out when first asked for, so that reading the plan is not part of loading."""
        device = self._target.device
        if device != "cpu" and self._plan is None:
            return Placement(device, self._target.precision, None, (_UNVERIFIED,))
        if self._plan and all(kernel.device == "cpu" for kernel in self._plan):
            device = "cpu"
        return Placement(device, self._target.precision, None)

    def put(self, arrays: Arrays) -> Any:
        return {
            # Core ML has no scalar, int64 or bool inputs.
            name: np.atleast_1d(array).astype(dtype, copy=False)
            for (name, dtype), array in zip(self._inputs, arrays.values())
        }

    def run(self, inputs: Any) -> Any:
        return self._model.predict(inputs)

    def get(self, outputs: Any) -> list[Any]:
        values = [outputs[name] for name in self._outputs]
        return [value if isinstance(value, dict) else np.array(value) for value in values]

    def kernels(self, inputs: Any) -> list[Kernel] | None:
        return self._plan

    def profiler(self, arrays: Arrays, scratch: str) -> Any:
        if self._plan is None:
            raise UnsupportedError(
                "Core ML estimates operations' costs only for an ML program on macOS 14.4 or newer."
            )
        inputs = self.put(arrays)
        return PlanProfiler(lambda: self.run(inputs), self._compute_plan, self._plan, self._spec)

    def close(self) -> None:
        self._model = self._spec = None

    @functools.cached_property
    def _plan(self) -> list[Kernel] | None:
        return planned_kernels(self._compute_plan, self._spec) if _macos() >= (14, 4) else None

    @functools.cached_property
    def _compute_plan(self) -> Any:
        from coremltools.models.compute_plan import MLComputePlan

        return MLComputePlan.load_from_path(self._compiled_path, self._model.compute_unit)


def _import() -> Any:
    if sys.platform != "darwin":
        raise UnavailableError("Core ML needs macOS to run a model; elsewhere it only converts.")
    import coremltools

    return coremltools


def _macos() -> tuple[int, ...]:
    return tuple(int(part) for part in platform.mac_ver()[0].split("."))


def _devices() -> list[str]:
    if _macos() < (14,):  # It cannot list its devices; the choice of the Neural Engine came in 13.
        has_ane = _macos() >= (13,) and platform.machine() == "arm64"
        return ["cpu", "gpu", "ane"] if has_ane else ["cpu", "gpu"]
    from coremltools.models.compute_device import MLComputeDevice

    found = {DEVICE_NAMES[type(d).__name__] for d in MLComputeDevice.get_all_compute_devices()}
    return [name for name in UNITS if name in found]


def hints_for(target: Target) -> dict[str, Any]:
    """The `optimization_hints` that the target's options stand for."""
    import coremltools as ct

    hints: dict[str, Any] = {}
    if settings.flag(target, "fast_prediction"):
        hints["specializationStrategy"] = ct.SpecializationStrategy.FastPrediction
    if settings.flag(target, "low_precision_accumulation"):
        hints["allowLowPrecisionAccumulationOnGPU"] = True
    if hints and _macos() < (15,):
        raise UnsupportedError(f"Option '{next(iter(target.options))}' needs macOS 15 or newer.")
    return hints


def port_features(spec: Any, artifact: Artifact) -> tuple[list[tuple[str, Any]], list[str]]:
    """In the artifact's order: each input's name and type in the model, and each output's name."""
    inputs, outputs = spec.description.input, spec.description.output
    features = [inputs[index] for index in match_ports(artifact.inputs, _names(inputs))]
    for feature in features:
        if feature.type.WhichOneof("Type") != "multiArrayType":
            raise UnsupportedError(
                f"Input '{feature.name}' is not a tensor. Convert the model with TensorType."
            )
    return (
        [(f.name, _DTYPES.get(f.type.multiArrayType.dataType, np.float32)) for f in features],
        [outputs[index].name for index in match_ports(artifact.outputs, _names(outputs))],
    )


def _names(features: Any) -> list[tuple[str]]:
    return [(feature.name,) for feature in features]
