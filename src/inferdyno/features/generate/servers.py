"""Checks the endpoints that were named, and plans their cases."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import NamedTuple
from urllib.parse import urlsplit

from inferdyno.features.generate.planning import LanguagePlanner
from inferdyno.host.environments import own_environment
from inferdyno.host.extras import require
from inferdyno.models.conversion.cache import key_of
from inferdyno.spec.errors import UsageError
from inferdyno.spec.generation import ENDPOINT, Generation, Server
from inferdyno.spec.load import Load
from inferdyno.spec.plan import Case, Failure
from inferdyno.spec.target import Target
from inferdyno.spec.workload import Artifact, Workload

KEY_VARIABLE = "INFERDYNO_API_KEY"
_NO_KEY = "none"
_STALL_S = 60.0
_TOKENS_A_WORD = 4 / 3
_EXAMPLE = "Write it as in http://127.0.0.1:8080/v1."


class Named(NamedTuple):
    """One endpoint, as the user gave it."""

    url: str
    model: str | None
    key_variable: str | None

    @property
    def title(self) -> str:
        parts = urlsplit(self.url)
        path = parts.path.rstrip("/").removesuffix("/completions").removesuffix("/chat")
        place = parts.netloc + path.removesuffix("/v1")
        return f"{self.model} at {place}" if self.model else place


def _origin(url: str) -> tuple[str, str | None, int | None]:
    """No message quotes an address that may hold a secret. Raises UsageError."""
    if any(mark in url for mark in "@?#"):
        raise UsageError(
            "An --endpoint has a user, a query or a fragment, which would be stored with the run. "
            f"Give the plain address, and put any key in {KEY_VARIABLE}."
        )
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or " " in url:
            raise ValueError(url)
        return parts.scheme, parts.hostname, parts.port
    except ValueError:
        raise UsageError(f"--endpoint '{url}' is no address. {_EXAMPLE}") from None


def _key_variables(urls: Sequence[str], named: Sequence[str]) -> list[str | None]:
    """A key goes to one server, unless the user names it for each."""
    origins = set(map(_origin, urls))
    given = list(named) or ([KEY_VARIABLE] if os.environ.get(KEY_VARIABLE) else [_NO_KEY])
    if len(given) == 1 and (len(origins) == 1 or given[0].lower() == _NO_KEY):
        given *= len(urls)
    if len(given) != len(urls):
        raise UsageError(
            f"It is not clear which endpoint may be sent a key. Give --api-key-env a variable for "
            f"each of the {len(urls)}, or {_NO_KEY}, as in: --api-key-env {KEY_VARIABLE} {_NO_KEY}"
        )
    for place, variable in enumerate(given, 1):
        key = os.environ.get(variable, "").strip()
        if variable.lower() != _NO_KEY and not (key and key.isascii() and key.isprintable()):
            raise UsageError(
                f"The variable for endpoint {place} is not set, or holds no key. --api-key-env "
                "takes a variable's name, and never the key itself."
            )
    return [None if variable.lower() == _NO_KEY else variable for variable in given]


def named_servers(
    urls: Sequence[str], models: Sequence[str], variables: Sequence[str]
) -> list[Named]:
    """One address may serve several models. Raises UsageError."""
    urls = list(urls) * (len(models) if len(urls) == 1 and models else 1)
    if len(models) not in (0, 1, len(urls)):
        raise UsageError(f"Give one --served-model, or one for each of the {len(urls)} endpoints.")
    each = itertools.cycle(models or [None])
    return [Named(*one) for one in zip(urls, each, _key_variables(urls, variables), strict=False)]


def _add_workload(
    language: LanguagePlanner, named: Named, title: str, generation: Generation
) -> int:
    writer, lengths = language.planner.writer, (generation.prompt_tokens, generation.new_tokens)
    server = Server(
        *named, *lengths, language.settings.case_timeout or _STALL_S, (*language.texts,)
    )
    file = writer.arrays / f"server-{len(language.workloads)}.json"
    file.write_text(json.dumps(asdict(server)), encoding="ascii")
    source = Artifact(file.relative_to(writer.path).as_posix(), ENDPOINT, "", ())
    generation = replace(generation, source=named.url)
    language.workloads.append(
        Workload(title, key_of(named[:2]), 0, source, (), generation=generation)
    )
    return len(language.workloads) - 1


def add_servers(language: LanguagePlanner, servers: Sequence[Named]) -> None:
    """They take turns with one another, in a group for each length and each load."""
    if not servers:
        return
    require("urllib3", "generate", "--endpoint")
    settings, here = language.settings, own_environment()
    if isinstance(info := language.targets.describe(here, ENDPOINT), Failure):
        raise UsageError(info.reason)
    titles = [server.title for server in servers]
    titles = [f"{t} ({n})" if titles.count(t) > 1 else t for n, t in enumerate(titles, 1)]
    for length, streams, rate_hz in itertools.product(
        language.prompt_lengths([_TOKENS_A_WORD * len(text.split()) for text in language.texts]),
        dict.fromkeys(settings.concurrency or [1]),
        settings.rate or [None],
    ):
        load = Load(rate_hz, settings.arrivals == "poisson") if rate_hz else None
        generation = Generation("", length, language.lengths.new_tokens, served=True, load=load)
        options, first = settings.option.get(ENDPOINT, {}), len(language.cases)
        target = Target(ENDPOINT, "server", "", options=options, concurrency=streams)
        for server, title in zip(servers, titles, strict=True):
            number = _add_workload(language, server, title, generation)
            source = language.workloads[number].source
            case = Case(number, here, target, info.version, source, demand=f"server {number}")
            language.cases.append(replace(case, rate_hz=rate_hz))
        language.groups.append(tuple(range(first, len(language.cases))))
