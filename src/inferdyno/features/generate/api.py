"""`inferdyno generate`: how fast, and how faithfully, does this language model make tokens?"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Unpack

from inferdyno.features.generate.options import GenerateOptions, checked_lengths
from inferdyno.features.generate.planning import LanguagePlanner
from inferdyno.features.generate.servers import add_servers, named_servers
from inferdyno.measuring.flags import as_tuple, require_positive, spelled
from inferdyno.measuring.measure import Request, measure
from inferdyno.measuring.options import AnyPath, Settings, check_options
from inferdyno.measuring.planner import Planner
from inferdyno.spec.errors import UsageError
from inferdyno.spec.generation import MAX_KL
from inferdyno.spec.plan import Goal, Plan
from inferdyno.spec.results import Run

_FOR_SERVERS = ("concurrency", "rate", "served_model", "api_key_env")
_FOR_MODELS = ("engine", "device", "precision", "threads", "reference", "max_kl", "max_memory")


def _check_flags(given: dict[str, object], settings: Settings) -> None:
    if "models" not in given and "endpoint" not in given:
        raise UsageError(
            "Name a language model, as in `inferdyno generate "
            "hf:HuggingFaceTB/SmolLM2-135M-Instruct`, or a server with --endpoint."
        )
    for flag in (name for name in _FOR_SERVERS if name in given and "endpoint" not in given):
        raise UsageError(f"{spelled(flag)} is for a server. Drop it, or add --endpoint.")
    for flag in (name for name in _FOR_MODELS if name in given and "models" not in given):
        raise UsageError(f"{spelled(flag)} is for a model that runs here, not a server. Drop it.")
    if "endpoint" in given and (settings.sustain or settings.energy):
        raise UsageError("--sustain and --energy cannot see inside a server. Drop --endpoint.")
    if settings.rate and settings.concurrency:
        raise UsageError("At a --rate, the server decides how many are open. Drop --concurrency.")


def generate(
    *models: AnyPath,
    prompt_tokens: int | Sequence[int] | None = None,
    new_tokens: int | None = None,
    reference: AnyPath | None = None,
    max_kl: float | None = None,
    max_memory: float | None = None,
    endpoint: str | Sequence[str] = (),
    served_model: str | Sequence[str] = (),
    api_key_env: str | Sequence[str] = (),
    **options: Unpack[GenerateOptions],
) -> Run:
    """Time token generation on every target, check it against the reference, and pick one.

    A model is `hf:OWNER/REPO`, a saved folder, a GGUF file, or a folder built for ONNX Runtime
    GenAI or OpenVINO. An `endpoint` is a server that streams in OpenAI's format. Each result's
    figures are in its `generation`, and `Run.pick` is the fastest within `max_kl` and
    `max_memory` (MiB).

    Raises UsageError for bad input, and Interrupted on Ctrl-C. A case that fails is a result.
    """
    settings = check_options(options, GenerateOptions, language=True)
    lengths = checked_lengths(prompt_tokens, new_tokens)
    require_positive("--max-kl", max_kl, or_zero=True)
    require_positive("--max-memory", max_memory)
    urls, names, variables = (list(as_tuple(v)) for v in (endpoint, served_model, api_key_env))
    servers = named_servers(urls, names, variables) if urls else []
    flags = {
        "prompt_tokens": list(lengths.prompts),
        "new_tokens": new_tokens,
        "reference": reference and os.fspath(reference),
        "max_kl": max_kl,
        "max_memory": max_memory,
        "endpoint": urls,
        "served_model": names,
        "api_key_env": variables,
    }
    request = Request("generate", settings, tuple(os.fspath(model) for model in models), flags)
    limit = MAX_KL if max_kl is None else max_kl
    goal = Goal(half_width=0.03, max_memory_mib=max_memory, max_kl=limit)

    def make_plan(planner: Planner) -> Plan:
        _check_flags(request.arguments(), settings)
        language = LanguagePlanner(planner, lengths)
        language.add_models(request.sources, os.fspath(reference) if reference else None)
        add_servers(language, servers)
        return language.finish(goal)

    return measure(request, make_plan)
