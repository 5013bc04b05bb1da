"""Runs each vendor's own converter on a language model, and llama.cpp's tokenizer."""

from __future__ import annotations

import ctypes
import importlib
import json
import os
import runpy
import sys
from pathlib import Path
from typing import Any, Callable

from inferdyno.spec.errors import UnsupportedError, UsageError

_GROUP_SIZES = (128, 64, 32, 16)
_MASKS = (".attn.bias", ".attn.masked_bias")


def _as_script(arguments: list[str], run: Callable[[], object]) -> None:
    """From local files alone. Text needs no torchvision, whose build may not be this PyTorch's."""
    os.environ["HF_HUB_OFFLINE"] = "1"
    sys.argv = ["converter", *arguments]
    try:
        run()
    except NotImplementedError as error:
        raise UnsupportedError(str(error)) from error


def _hide_torchvision() -> None:
    sys.modules.setdefault("torchvision", None)  # type: ignore[arg-type]


def _genai(source: str, folder: str, scratch: str, precision: str, device: str) -> None:
    _hide_torchvision()
    arguments = ["-i", source, "-o", folder, "-c", scratch, "-p", precision, "-e", device]
    arguments += ["--extra_options", "hf_token=false", "prune_lm_head=true"]
    builder = "onnxruntime_genai.models.builder"
    try:
        _as_script(arguments, lambda: runpy.run_module(builder, run_name="__main__"))
    except UnsupportedError as error:
        raise UnsupportedError("ONNX Runtime GenAI's builder lacks this architecture.") from error


def _openvino(source: str, folder: str, precision: str, width: int) -> None:
    from inferdyno.convert.vision import import_torchvision

    import_torchvision()
    arguments = ["export", "openvino", "-m", source, "--task", "text-generation-with-past"]
    arguments += ["--weight-format", precision, "--disable-convert-tokenizer"]
    if precision == "int4":  # A group must divide a row of weights.
        arguments += ["--group-size", str(next((n for n in _GROUP_SIZES if width % n == 0), -1))]
    command = "optimum.commands.optimum_cli"
    _as_script([*arguments, folder], lambda: runpy.run_module(command, run_name="__main__"))


def _find_script() -> str:
    import llama_cpp

    script = Path(llama_cpp.__file__).parent.with_name("llama.cpp") / "convert_hf_to_gguf.py"
    return str(script) if script.is_file() else ""


def _mend_for_older_models() -> None:
    """It reads keys that transformers 5 renames, and trips over the masks in old checkpoints."""
    base = importlib.import_module("conversion").ModelBase
    load_hparams, index_tensors = base.load_hparams, base.index_tensors

    def with_saved_keys(dir_model: Path, *more: Any, **keywords: Any) -> dict[str, Any]:
        saved = json.loads((dir_model / "config.json").read_bytes())
        return {**saved, **load_hparams(dir_model, *more, **keywords)}

    def without_masks(*arguments: Any, **keywords: Any) -> dict[str, Any]:
        tensors = index_tensors(*arguments, **keywords).items()
        return {name: load for name, load in tensors if not name.endswith(_MASKS)}

    base.load_hparams, base.index_tensors = staticmethod(with_saved_keys), without_masks


def _gguf(script: str, source: str, file: str, kind: str) -> None:
    _hide_torchvision()
    sys.path.insert(0, os.path.dirname(script))
    _mend_for_older_models()
    arguments = [source, "--outfile", file, "--outtype", kind]
    try:
        _as_script(arguments, lambda: runpy.run_path(script, run_name="__main__"))
    except SystemExit as error:  # Its only way to say so.
        raise UnsupportedError("llama.cpp's converter lacks this architecture.") from error


def _quantize(source: str, file: str, kind: str) -> None:
    import llama_cpp

    params = llama_cpp.llama_model_quantize_default_params()
    ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind.upper()}", None)
    if ftype is None:
        raise UnsupportedError(f"llama.cpp has no quantization '{kind}'. Try Q4_K_M or Q4_0.")
    params.ftype = ftype
    if llama_cpp.llama_model_quantize(*map(os.fsencode, (source, file)), ctypes.byref(params)):
        raise RuntimeError(f"llama.cpp could not quantize it to {kind}")


def _tokenize(file: str, texts: list[str]) -> list[Any]:
    import llama_cpp

    params = llama_cpp.llama_model_default_params()
    params.vocab_only = True
    if not (model := llama_cpp.llama_model_load_from_file(os.fsencode(file), params)):
        raise UsageError(f"llama.cpp {llama_cpp.__version__} cannot read {file}. Try a newer one.")
    vocab, found = llama_cpp.llama_model_get_vocab(model), []
    for text in (text.encode() for text in texts):
        ids = (llama_cpp.llama_token * (len(text) + 8))()
        found.append(ids[: llama_cpp.llama_tokenize(vocab, text, len(text), ids, len(ids), 0, 0)])
    opens = llama_cpp.llama_vocab_get_add_bos(vocab)
    return [[llama_cpp.llama_vocab_bos(vocab)] if opens else [], found]


_ACTIONS: dict[str, Callable[..., Any]] = {
    "genai": _genai,
    "optimum": _openvino,
    "find-script": _find_script,
    "gguf": _gguf,
    "quantize": _quantize,
    "tokenize": _tokenize,
}


def answer(request: dict[str, Any]) -> Any:
    """Each needs a process of its own."""
    return _ACTIONS[request.pop("action")](**request)
