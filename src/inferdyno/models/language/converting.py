"""A language model in the format and at the precision that an engine needs, made once."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from inferdyno.host.environments import managed, own_environment
from inferdyno.host.folders import cache_folder
from inferdyno.models.conversion import cache
from inferdyno.models.conversion.route_process import Places, RouteProcess
from inferdyno.models.language import weights
from inferdyno.models.language.files import MAIN_FILES, read_model
from inferdyno.models.language.opening import LanguageModel
from inferdyno.spec.catalog import GENAI as GENAI_RECIPE
from inferdyno.spec.catalog import GENERATORS, LLAMACPP, OPTIMUM, PUBLISHERS
from inferdyno.spec.errors import UnavailableError, UnsupportedError, UsageError
from inferdyno.spec.generation import FLOATS, GENAI, GGUF, OPENVINO_LLM, TRANSFORMERS, Weights
from inferdyno.spec.target import Environment, Target

_REVISION = 1
"""Raise it with any change to what `convert.language` writes."""
_GGUF_FILE = "model.gguf"
_GGUF_TYPES = {"fp32": "f32", "fp16": "f16", "bf16": "bf16", "int8": "Q8_0"}
_K_BLOCK = 256
"""Where this does not divide a row, Q4_K_M falls back to types of more bits."""
_FOR_GGUF = ("transformers", "torch", "sentencepiece")
"""What llama.cpp's converter imports."""
_CONVERTERS = {
    GENAI: ((GENAI_RECIPE.package, "transformers", "torch", "onnx-ir"), GENAI_RECIPE.name),
    OPENVINO_LLM: ((OPTIMUM.package, "nncf", "torchvision"), OPTIMUM.name),
    GGUF: ((LLAMACPP.package,), LLAMACPP.name),
}


class Provided(NamedTuple):
    """What an engine loads."""

    path: Path
    weights: Weights
    converter: str | None = None


def _ask(environment: Environment, log: Path, timeout_s: float | None, **request: Any) -> Any:
    with contextlib.closing(RouteProcess(environment.python, "language", log)) as process:
        reply = process.ask(request, timeout_s)
    if "done" in reply:
        return reply["done"]
    (reason,) = reply.values()
    if "usage" in reply:
        raise UsageError(reason)
    failure = f"The converter failed: {reason.rstrip('.')}. Its log is {log.name}."
    raise UnsupportedError(reason if "unsupported" in reply else failure)


def tokenize_gguf(
    path: Path, texts: Sequence[str], environments: Sequence[Environment]
) -> tuple[list[int], list[list[int]]]:
    """Its opening ids, and each text's. Raises UsageError."""
    try:
        place = Places().choose(*_CONVERTERS[GGUF], own_environment(), None, named=environments)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as logs:
            request = {"action": "tokenize", "file": str(path), "texts": list(texts)}
            opening, ids = _ask(place, Path(logs, "tokenize.log"), None, **request)
    except (UnavailableError, UnsupportedError) as error:
        cause = str(error).partition(" Its log")[0]
        raise UsageError(f"{path.name} needs llama.cpp. {cause}") from error
    return opening, ids


def needs_converting(model: LanguageModel, target: Target) -> bool:
    """Raises UnsupportedError where no vendor's converter makes what the target needs."""
    wanted, precision, own = GENERATORS[target.engine].format, target.precision, model.weights
    if wanted == model.format == TRANSFORMERS:
        if precision not in FLOATS:
            raise UnsupportedError(
                f"PyTorch runs only float weights here. `--engine all` has {precision} on "
                "the others."
            )
        return False
    if wanted == model.format and precision == own.precision:
        return False
    if wanted != model.format != TRANSFORMERS:
        raise UnsupportedError(
            f"{target.engine} cannot read this format. Name the model that it was made from."
        )
    if own.precision not in FLOATS or (wanted == model.format and wanted != GGUF):
        raise UnsupportedError(
            f"It is stored in {own.precision}. For {precision}, name the model that it came from."
        )
    lacking = {GENAI: ("fp16", "bf16") if target.device == "cpu" else (), OPENVINO_LLM: ("bf16",)}
    if precision in lacking.get(wanted, ()) or (model.format == GGUF and precision == "fp32"):
        raise UnsupportedError(f"{target.engine}'s converter makes no {precision} of this.")
    return True


class LanguageConverter:
    """Each converter runs in a process of its own, in the first environment that has it."""

    def __init__(
        self, log_folder: Path, timeout_s: float | None, announce: Callable[[str], None]
    ) -> None:
        self.places = Places()
        self._logs, self._timeout_s, self._announce = log_folder, timeout_s, announce

    def place_for(self, target: Target) -> Environment:
        """Raises UnavailableError. Ours comes first, as only it has llama.cpp's converter."""
        needs, recipe = _CONVERTERS[GENERATORS[target.engine].format]
        ours = [environment for environment in managed() if environment.name == recipe]
        return self.places.choose(needs, recipe, own_environment(), None, named=ours)

    def provide(self, model: LanguageModel, target: Target) -> Provided:
        """Raises UnsupportedError or UnavailableError."""
        if not needs_converting(model, target):
            casts = model.format == TRANSFORMERS
            own = weights.cast(model.weights, target.precision) if casts else model.weights
            return Provided(model.path, own)
        wanted, place = GENERATORS[target.engine].format, self.place_for(target)
        package = _CONVERTERS[wanted][0][0]
        kind = _gguf_type(model, target) if wanted == GGUF else target.precision
        device = target.device.partition(":")[0] if wanted == GENAI else None
        converter = f"{package} {self.places.versions(place)[package]} ({kind})"
        main = MAIN_FILES.get(wanted, _GGUF_FILE)

        def make(folder: Path) -> dict[str, Any]:
            self._announce(f"Converting {model.name} to {target.precision} for {target.engine}")
            source, log = str(model.path.parent), f"convert-{target.engine}-{kind}.log"

            def ask(environment: Environment = place, /, **request: Any) -> Any:
                return _ask(environment, self._logs / log, self._timeout_s, **request)

            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                own = {"source": source, "folder": str(folder), "precision": kind}
                if wanted == GENAI:
                    ask(action="genai", scratch=scratch, device=device, **own)
                elif wanted == OPENVINO_LLM:
                    ask(action="optimum", width=model.shape.width, **own)
                else:
                    self._to_gguf(model, kind, folder / main, Path(scratch, main), ask)
            try:
                return asdict(read_model(folder / main, wanted)[1])
            except UsageError as error:
                raise UnsupportedError(f"The converter wrote no model. See {log}.") from error

        key = cache.key_of(_REVISION, model.sha256, converter, device)
        entry = cache_folder() / "converted" / key
        return Provided(entry / main, Weights(**cache.ensure_entry(entry, make)), converter)

    def _to_gguf(
        self, model: LanguageModel, kind: str, file: Path, between: Path, ask: Callable[..., Any]
    ) -> None:
        source = model.path
        if model.format == TRANSFORMERS:
            libraries = self.places.choose(_FOR_GGUF, PUBLISHERS.name, own_environment(), None)
            if not (script := ask(action="find-script")):
                raise UnavailableError(
                    f"This llama.cpp has no converter. Run `inferdyno env add {LLAMACPP.name}`."
                )
            is_float = kind.islower()
            source, first = (
                (file, kind) if is_float else (between, _GGUF_TYPES[model.weights.precision])
            )
            request = {"source": str(model.path.parent), "file": str(source), "kind": first}
            ask(libraries, action="gguf", script=script, **request)
        if source != file:
            ask(action="quantize", source=str(source), file=str(file), kind=kind)


def _gguf_type(model: LanguageModel, target: Target) -> str:
    usual = "Q4_0" if model.shape.width % _K_BLOCK else "Q4_K_M"
    named = target.options.get("quantization", usual)
    if not named.isidentifier():
        raise UnsupportedError(f"Option 'quantization' is '{named}'. Give a type, such as Q4_K_M.")
    return _GGUF_TYPES.get(target.precision, named.upper())
