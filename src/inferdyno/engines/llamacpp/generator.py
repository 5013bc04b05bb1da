"""llama.cpp's C interface, through llama-cpp-python."""

from __future__ import annotations

import ctypes
import os
import re
from typing import Any

import numpy as np

from inferdyno.engines import settings
from inferdyno.engines.generating import Generates, context_of, lacking
from inferdyno.spec.errors import UnavailableError, UnsupportedError
from inferdyno.spec.target import Device, EngineInfo, Placement, Target
from inferdyno.spec.workload import Artifact

_VECTORS = {
    "AVX2": "AVX2", "FMA3": "FMA", "F16C": "F16C", "AVX512F": "AVX512",
    "AVX512VNNI": "AVX512_VNNI", "ASIMD": "NEON", "ASIMDDP": "DOTPROD",
}  # fmt: skip
_CACHE_TYPES = {"f32": 0, "f16": 1, "q4_0": 2, "q8_0": 8, "bf16": 30}
"""As `ggml_type` numbers them."""
_FLASH = {"auto": -1, "false": 0, "true": 1}
_OPTIONS = ("cache_type", "flash_attention", "n_batch", "n_ubatch", "quantization")


class Generator:
    def describe(self) -> EngineInfo:
        import llama_cpp

        llama_cpp.llama_backend_init()
        gpus = (Device("gpu"),) if llama_cpp.llama_supports_gpu_offload() else ()
        return EngineInfo(llama_cpp.__version__, (Device("cpu"), *gpus))

    def load(self, artifact: Artifact, target: Target) -> _Context:
        import llama_cpp

        settings.check_options(target, _OPTIONS)
        kind, index = settings.split_device(target, ("cpu", "gpu"))
        if kind == "gpu" and not llama_cpp.llama_supports_gpu_offload():
            raise UnavailableError("This build of llama.cpp finds no GPU.")
        return _Context(llama_cpp, artifact, target, index if kind == "gpu" else None)


class _Context(Generates):
    def __init__(self, llama: Any, artifact: Artifact, target: Target, gpu: int | None) -> None:
        self._llama, self._errors = llama, [""]
        self._log = llama.llama_log_callback(self._note)
        llama.llama_log_set(self._log, None)
        model_params = llama.llama_model_default_params()
        # With no list of devices, a GPU would still take a CPU row's prompts.
        self._no_devices = (ctypes.c_void_p * 1)()
        if gpu is None:
            model_params.n_gpu_layers = 0
            model_params.devices = ctypes.addressof(self._no_devices)
        else:
            model_params.n_gpu_layers, model_params.main_gpu = 1 << 20, gpu
            model_params.split_mode = llama.LLAMA_SPLIT_MODE_NONE
        model = self._made(
            llama.llama_model_load_from_file(os.fsencode(artifact.path), model_params)
        )

        params = llama.llama_context_default_params()
        params.n_ctx, params.swa_full = context_of(artifact), False
        params.n_threads = params.n_threads_batch = target.threads
        params.n_batch = settings.count(target, "n_batch") or params.n_batch
        params.n_ubatch = settings.count(target, "n_ubatch") or params.n_ubatch
        params.flash_attn_type = _FLASH[settings.choice(target, "flash_attention", _FLASH, "auto")]
        usual = "f32" if artifact.precision == "fp32" else "f16"
        cache = settings.choice(target, "cache_type", _CACHE_TYPES, usual)
        params.type_k = params.type_v = _CACHE_TYPES[cache]
        self._context = self._made(llama.llama_init_from_model(model, params))
        self._batch = llama.llama_n_batch(self._context)
        self._shape = (llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model)),)

        built = re.findall(r"(\w+) = 1", llama.llama_print_system_info().decode())
        advice = "Run `inferdyno env add llamacpp` on this machine, which compiles one for it."
        self.actual = Placement(
            target.device,
            artifact.precision,
            llama.llama_n_threads(self._context) if gpu is None else None,
            lacking(built, _VECTORS, advice) if gpu is None else (),
            cache_type=cache,
        )

    def _note(self, _level: int, text: bytes, _data: Any) -> None:
        if re.search(rb"error|failed", text):
            self._errors.append(text.decode(errors="replace"))

    def _made(self, pointer: Any) -> Any:
        """A call that fails only returns null, and says why in the log."""
        if not pointer:
            cause = settings.one_line("".join(self._errors[:2]) or "it gave no cause")
            raise UnsupportedError(f"llama.cpp refused the model: {cause}")
        return pointer

    def reset(self) -> None:
        self._llama.llama_memory_clear(self._llama.llama_get_memory(self._context), False)

    def feed(self, ids: Any) -> Any:
        llama = self._llama
        for start in range(0, len(ids), self._batch):
            part = ids[start : start + self._batch]
            batch = llama.llama_batch_get_one(part.ctypes.data_as(llama.llama_token_p), len(part))
            if status := llama.llama_decode(self._context, batch):
                raise RuntimeError(f"llama_decode returned {status}. {self._errors[-1]}")
        return np.ctypeslib.as_array(llama.llama_get_logits_ith(self._context, -1), self._shape)
