"""What adapters share: their traits, reading a target's settings, and wording a refusal."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from typing import Any, Collection

from inferdyno.engines import registry
from inferdyno.engines.interface import declares
from inferdyno.spec.catalog import ENGINES
from inferdyno.spec.errors import UnavailableError, UnsupportedError
from inferdyno.spec.target import Target, Traits
from inferdyno.spec.workload import Artifact

_MOST_LISTED = 8
_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_REASON_LENGTH = 300
_BOILERPLATE = re.compile(
    "|".join(
        (
            r"\[ONNXRuntimeError\] : \d+ : \w+ : ",
            r"Load model from .*? failed:",
            r"Exception during initialization: ",
            r"(?:Exception from|Check '.*?' failed at) \S+:\d+:?",
            r"While validating node '.*' with friendly_name",
            r"FrontEnd API failed with \w+:",
            # A source position, then the C++ signature that ONNX Runtime appends to it.
            r"\S+\.(?:cc|cpp|h|hpp):\d+ (?:[\w:<>*& ]+\([^\n]*?\)(?: const)? |\w+::[\w:]+ )?",
        )
    )
)


def built_in(name: str, **traits: Any) -> Traits:
    """An engine's traits, with its module and its install command taken from the catalog."""
    module = ENGINES[name].recipe.module.partition(".")[0]
    return Traits(name, module, install=f"inferdyno env add {name}", **traits)


def check_options(target: Target, known: Collection[str]) -> None:
    """Refuse any option whose key is not in `known`."""
    for key in target.options:
        if key not in known:
            import difflib

            close = difflib.get_close_matches(key, list(known), n=1)
            if close:
                advice = f"Did you mean '{close[0]}'?"
            elif len(known) > _MOST_LISTED:
                advice = "The manual's page on engines lists its options."
            elif known:
                advice = f"It has: {', '.join(known)}."
            else:
                advice = "It has none."
            raise UnsupportedError(
                f"{target.engine} has no option '{key}' on {target.device}. {advice}"
            )


def choice(target: Target, key: str, allowed: Collection[str], default: str) -> str:
    """The option's value, which must be one of `allowed`."""
    value = target.options.get(key, default)
    if value not in allowed:
        raise UnsupportedError(f"Option '{key}' takes one of {', '.join(allowed)}, not '{value}'.")
    return value


def flag(target: Target, key: str, default: bool = False) -> bool:
    """The option as true or false."""
    value = target.options.get(key, str(default))
    if value.lower() not in _FLAGS:
        raise UnsupportedError(f"Option '{key}' takes true or false, not '{value}'.")
    return _FLAGS[value.lower()]


def count(target: Target, key: str) -> int | None:
    """The option as a whole number, or None if it was not given."""
    value = target.options.get(key)
    if value is None:
        return None
    if not (value.isascii() and value.isdigit() and len(value) < 10):
        raise UnsupportedError(f"Option '{key}' takes a whole number, not '{value}'.")
    return int(value)


def split_device(target: Target, kinds: Collection[str]) -> tuple[str, int]:
    """`cuda:1` as `("cuda", 1)`, and `cuda` as `("cuda", 0)`. The kind must be in `kinds`."""
    kind, numbered, index = target.device.partition(":")
    if kind not in kinds or (numbered and (kind == "cpu" or not index.isdecimal())):
        raise UnavailableError(
            f"{target.engine} has no device '{target.device}'. It knows: {', '.join(kinds)}."
        )
    return kind, int(index or 0)


def device_name(kind: str, index: int) -> str:
    """The inverse of `split_device`."""
    return f"{kind}:{index}" if index else kind


def check_precision(artifact: Artifact, target: Target, casts: Collection[str] = ()) -> None:
    """Refuse a precision that is neither the file's own nor one of `casts` from an fp32 file."""
    if target.precision == artifact.precision:
        return
    if artifact.precision != "fp32" or target.precision not in casts:
        raise UnsupportedError(
            f"{target.engine} cannot run a file stored in {artifact.precision} "
            f"at {target.precision} on this {target.device}."
        )


def for_native_loaders(artifact: Artifact) -> Artifact:
    """Undo the escapes that a controller in an ASCII locale leaves in the path."""
    return replace(artifact, path=os.fsdecode(os.fsencode(artifact.path)))


def as_loaded(target: Target) -> Target:
    """With the threads that the engine must be told of, for all requests to use those asked for."""
    engine, requests = registry.find(target.engine), target.concurrency
    if declares(engine, "shares_threads"):
        return target
    if declares(engine, "shares_pool"):
        return replace(target, threads=max(1, target.threads - requests + 1))
    return replace(target, threads=max(1, target.threads // requests))


def threads_in_all(target: Target, reported: int) -> int:
    """From the engine's own count. Unless it queues them, each request is a thread at least."""
    engine, requests = registry.find(target.engine), target.concurrency
    if declares(engine, "shares_threads"):
        return reported
    if declares(engine, "shares_pool"):
        return reported + requests - 1
    return reported * requests


def one_line(error: BaseException | str) -> str:
    """The cause in a vendor's error, less its source paths and status codes, on one short line."""
    text = " ".join(_BOILERPLATE.sub(" ", str(error)).split()) or type(error).__name__
    return text if len(text) <= _REASON_LENGTH else text[: _REASON_LENGTH - 3] + "..."
