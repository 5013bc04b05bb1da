"""A transformers model on PyTorch, with its default cache."""

from __future__ import annotations

import inspect
import os
import sys
from typing import Any

from inferdyno.engines import settings
from inferdyno.engines.generating import Generates, lacking
from inferdyno.engines.torch import adapter
from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.target import Placement, Target
from inferdyno.spec.workload import Artifact

_TYPES = {"fp32": "float32", **adapter.CASTS}
_CACHES = ("past_key_values", "cache", "cache_params")
"""What models and releases call it."""


class Generator(adapter.Torch):
    def prepare(self) -> None:
        adapter.import_torch()
        # Text needs none of it, and a build that is not this PyTorch's would break the import.
        sys.modules.setdefault("torchvision", None)  # type: ignore[arg-type]
        import transformers.modeling_utils
        import transformers.models.auto.modeling_auto

        transformers.logging.disable_progress_bar()

    def load(self, artifact: Artifact, target: Target) -> _Model:  # type: ignore[override]
        import torch
        import transformers

        kind, index = settings.split_device(target, adapter.KINDS)
        settings.check_options(target, ("attention", "flush_denormal", "tf32"))
        device = adapter.find_device(kind, index)
        adapter.configure(target, kind)
        if kind == "cuda" and (artifact.weight_bytes or 0) > (free := torch.cuda.mem_get_info()[0]):
            raise UnsupportedError(
                f"The weights do not fit in the {free / 2**30:.1f} GiB that are free on "
                f"{target.device}. Ask for a smaller --precision."
            )
        try:
            model, report = transformers.AutoModelForCausalLM.from_pretrained(
                os.path.dirname(artifact.path),
                dtype=getattr(torch, _TYPES[target.precision]),
                attn_implementation=target.options.get("attention"),
                local_files_only=True,
                use_safetensors=True,
                trust_remote_code=False,
                output_loading_info=True,
            )
        except (OSError, ValueError, ImportError) as error:
            raise UnsupportedError(
                f"transformers refused the model: {settings.one_line(error)}"
            ) from error
        if missing := report["missing_keys"]:  # It would make them up, and only say so in its log.
            raise UnsupportedError(f"The files lack the weights {min(missing)}. Save it again.")
        return _Model(model.to(device).eval(), target, device)


class _Model(Generates):
    def __init__(self, model: Any, target: Target, device: Any) -> None:
        import torch

        self._torch, self._model, self._device = torch, model, device
        takes = inspect.signature(model.forward).parameters
        self._cache_name = next((name for name in _CACHES if name in takes), _CACHES[0])
        self._fixed = {
            "use_cache": True,
            **({"logits_to_keep": 1} if "logits_to_keep" in takes else {}),
        }
        self._cache: Any = None
        on_cpu, ran = device.type == "cpu", str(model.dtype).replace("torch.", "")
        built = {"AVX512": ("AVX2", "AVX512"), "AVX2": ("AVX2",)}.get(
            torch.backends.cpu.get_cpu_capability(), ()
        )
        advice = "Unset ATEN_CPU_CAPABILITY, or install PyTorch's own wheel."
        self.actual = Placement(
            target.device,
            next((ours for ours, theirs in _TYPES.items() if theirs == ran), ran),
            torch.get_num_threads() if on_cpu else None,
            lacking(built, {"AVX2": "AVX2", "AVX512_SKX": "AVX512"}, advice) if on_cpu else (),
            arithmetic=ran,
            cache_type=ran,
        )

    def reset(self) -> None:
        self._cache = None

    def feed(self, ids: Any) -> Any:
        torch = self._torch
        with torch.inference_mode():
            tokens = torch.from_numpy(ids).to(self._device, torch.int64)[None]
            outputs = self._model(tokens, **{self._cache_name: self._cache}, **self._fixed)
        self._cache = next((outputs[name] for name in _CACHES if name in outputs), None)
        if self._cache is None:
            raise UnsupportedError("The model returns no cache, so it cannot go token by token.")
        return outputs.logits[0, -1]

    def on_host(self, logits: Any) -> Any:
        return logits.float().cpu().numpy().copy()
