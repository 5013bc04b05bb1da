"""ONNX Runtime GenAI."""

from __future__ import annotations

import json
import os
from typing import Any

from inferdyno.engines import settings
from inferdyno.engines.generating import Generates, context_of
from inferdyno.spec.errors import UnavailableError, UnsupportedError
from inferdyno.spec.target import Device, EngineInfo, Placement, Target
from inferdyno.spec.workload import Artifact

_PROVIDERS = ("cuda", "dml")


def _devices() -> list[str]:
    import onnxruntime_genai

    return ["cpu", *(p for p in _PROVIDERS if getattr(onnxruntime_genai, f"is_{p}_available")())]


class Generator:
    def describe(self) -> EngineInfo:
        import onnxruntime_genai

        onnxruntime_genai.disable_telemetry_events()
        devices = (Device(name, only_when_named=name != "cpu") for name in _devices())
        return EngineInfo(onnxruntime_genai.__version__, tuple(devices))

    def load(self, artifact: Artifact, target: Target) -> _Session:
        import onnxruntime_genai

        settings.check_options(target, ())
        kind, index = settings.split_device(target, ("cpu", *_PROVIDERS))
        if kind not in _devices():
            raise UnavailableError(f"This build of ONNX Runtime GenAI has no {kind}.")
        threads = {"session_options": {"intra_op_num_threads": target.threads}}
        try:
            config = onnxruntime_genai.Config(os.path.dirname(artifact.path))
            config.clear_providers()
            if kind != "cpu":
                config.append_provider(kind)
                config.set_provider_option(kind, "device_id", str(index))
            config.overlay(json.dumps({"model": {"decoder": threads}}))
            model = onnxruntime_genai.Model(config)
        except RuntimeError as error:
            raise UnsupportedError(
                f"ONNX Runtime GenAI refused the model: {settings.one_line(error)}"
            ) from error
        return _Session(onnxruntime_genai, model, artifact, target)


class _Session(Generates):
    def __init__(self, genai: Any, model: Any, artifact: Artifact, target: Target) -> None:
        self._genai, self._model, self._params = genai, model, genai.GeneratorParams(model)
        # The default is the model's whole context, for which it allocates a cache.
        self._params.set_search_options(max_length=context_of(artifact), do_sample=False)
        self._generator: Any = None
        on_cpu = model.device_type.lower() == "cpu"
        self.actual = Placement(
            "cpu" if on_cpu else target.device,
            artifact.precision,
            target.threads if on_cpu else None,
        )

    def reset(self) -> None:
        self._generator = None  # Two caches would count in the peak.
        self._generator = self._genai.Generator(self._model, self._params)

    def feed(self, ids: Any) -> Any:
        self._generator.append_tokens(ids)
        return self._generator.get_logits()[0, -1]
