"""A server as an engine: finds what it accepts, writes its prompts, and judges its replies."""

from __future__ import annotations

import itertools
import json
import random
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inferdyno.engines.endpoint.stream import Stream
from inferdyno.spec.codes import Code
from inferdyno.spec.errors import UnavailableError
from inferdyno.spec.generation import Reply, Server
from inferdyno.spec.target import Device, EngineInfo, Notice, Placement, Target
from inferdyno.spec.workload import Artifact

if TYPE_CHECKING:
    from inferdyno.engines.endpoint.client import Exchange

MOST_STREAMS = 256
_DOUBTFUL = {
    "cache_prompt": False, "ignore_eos": True, "temperature": 0,
    "stream_options": {"include_usage": True},
}  # fmt: skip
"""Fields that some servers refuse, with the least needed first."""
_STARTS = (
    "air art back bank bed bird boat book box car city day door end eye fire fish food game gold "
    "hand head hill home key king land life light line list man map moon name night oil page park "
    "plan rain red ring river road rock room sea ship sky snow song star stone sun table time town "
    "tree wall water wind wood year"
)
_START_WORDS = 5
"""Of 64, so that a server sees one start again in a billion requests, whatever the run's seed."""
_ASKING = "Continue this at great length:"
_PROBE_WORDS = 8
_TRIES = 4
_SHARED_TOKENS = 4
_CHUNKED = 0.9
_WHOLE_PROMPT = 0.7
_LEAST_TOKEN_NS = 50_000
_REFUSED = (400, 422)
_NO_KEY = (401, 403)


class Generator:
    def describe(self) -> EngineInfo:
        import urllib3  # noqa: F401

        return EngineInfo("any", (Device("server"),))

    def load(self, artifact: Artifact, target: Target) -> Endpoint:
        return Endpoint(Server(**json.loads(Path(artifact.path).read_bytes())), target)


class Endpoint:
    """Loading it sends a few requests for one token, to learn how it counts."""

    def __init__(self, server: Server, target: Target) -> None:
        from inferdyno.engines.endpoint.client import Client

        self._server, self._client = server, Client(server, MOST_STREAMS)
        self._texts = [text.split() for text in server.texts]
        self._own = {key: _value(text) for key, text in target.options.items()}
        self._fields: dict[str, Any] = dict(_DOUBTFUL)
        self._limit = "max_tokens"
        if model := server.model or self._client.only_model():
            self._fields["model"] = model
        notices = self._learn_fields()
        self._template_tokens, self._words = 0, max(1, server.prompt_tokens * 3 // 4)
        notices += self._learn_length()
        self.actual = Placement("server", None, None, tuple(notices))

    def body(self, number: int, words: int | None = None, tokens: int | None = None) -> bytes:
        """A prompt from the text of that number on, under a start that is new every time."""
        start = random.SystemRandom().choices(_STARTS.split(), k=_START_WORDS)
        first = number % len(self._texts)
        text = itertools.cycle(itertools.chain(*self._texts[first:], *self._texts[:first]))
        prompt = " ".join([*start, _ASKING, *itertools.islice(text, words or self._words)])
        chat = {"messages": [{"role": "user", "content": prompt}]}
        fields = {**self._fields, self._limit: tokens or self._server.new_tokens, **self._own}
        asked = {**fields, **(chat if self._client.is_chat else {"prompt": prompt}), "stream": True}
        return json.dumps({k: v for k, v in asked.items() if v is not None}).encode()

    def send(self, body: bytes) -> Exchange:
        return self._client.post(body)

    def _probe(self, words: int) -> tuple[int | None, Stream]:
        """A server that refuses some requests is still measured, so a few are tried."""
        for _ in range(_TRIES):
            exchange = self.send(self.body(0, words, 1))
            stream = self._client.read(exchange)
            if not stream.error or exchange.broken or exchange.status in (*_REFUSED, *_NO_KEY):
                break
        return exchange.status, stream

    def _learn_fields(self) -> list[Notice]:
        """OpenAI's own service refuses what it does not know, and some models even more."""
        status, stream = self._probe(_PROBE_WORDS)
        while status in _REFUSED:
            left = [name for name in _DOUBTFUL if name in self._fields]
            left += ["max_tokens"] if self._limit == "max_tokens" else []
            if not left:
                break
            refused = next((name for name in left if name in str(stream.error)), left[0])
            self._fields.pop(refused, None)
            self._limit = "max_completion_tokens" if refused == "max_tokens" else self._limit
            status, stream = self._probe(_PROBE_WORDS)
        if status != 200:
            variable = self._server.key_variable or "INFERDYNO_API_KEY"
            advice = f" Put its key in {variable}." if status in _NO_KEY else ""
            raise UnavailableError(f"{stream.error}{advice}")
        message = "It refused ignore_eos, so replies may be short."
        return [] if "ignore_eos" in self._fields else [Notice(Code.SERVER_SETTINGS, message)]

    def _learn_length(self) -> list[Notice]:
        """Text is all that it takes, and only its own count of the tokens is true."""
        few, many = _PROBE_WORDS, max(self._words, 4 * _PROBE_WORDS)
        short, long = (self._probe(words)[1].prompt_tokens for words in (few, many))
        if not short or not long or long <= short:
            message = "It gave no counts of tokens, so a prompt's length is a guess from its words."
            return [Notice(Code.SERVER_SETTINGS, message)]
        a_word = (long - short) / (many - few)
        self._template_tokens = round(short - a_word * few)
        self._words = max(1, round((self._server.prompt_tokens - self._template_tokens) / a_word))
        return []

    def judge(self, exchange: Exchange) -> tuple[Reply, list[float]]:
        """With the gaps between its chunks, in milliseconds."""
        stream, asked = self._client.read(exchange), self._server.new_tokens
        chunks, whole_ms = stream.chunks, (exchange.ended_ns - exchange.sent_ns) / 1e6
        tokens = stream.tokens or (asked if stream.finish_reason == "length" else stream.events)
        hidden = 0 if stream.shows_reasoning else stream.reasoning_tokens
        computed = stream.prompt_tokens and stream.prompt_tokens - stream.cached_tokens
        reply = Reply(
            "good", None, computed, tokens, stream.events, whole_ms=whole_ms, resent=exchange.resent
        )
        later = tokens - hidden - _in_first_chunk(stream, tokens - hidden)
        if stream.error:
            return reply._replace(outcome="failed", reason=stream.error), []
        wanted = self._server.prompt_tokens
        if stream.prompt_tokens and stream.prompt_tokens < _WHOLE_PROMPT * wanted - _PROBE_WORDS:
            reason = (
                f"It counted {stream.prompt_tokens:,} of about {wanted:,} prompt tokens, as when "
                "it cuts prompts short. Give it a longer context, or lower --prompt-tokens."
            )
            return reply._replace(outcome="failed", reason=reason), []
        if tokens < asked:
            return reply._replace(outcome="short"), []
        if tokens > asked + _SHARED_TOKENS:
            reason = f"It ignored the limit of {asked} tokens."
            return reply._replace(outcome="failed", reason=reason), []
        if stream.cached_tokens > self._template_tokens + _SHARED_TOKENS:
            return reply._replace(outcome="cached"), []
        if (
            len(chunks) < 2
            or later < 1
            or chunks[-1].at_ns - chunks[0].at_ns < later * _LEAST_TOKEN_NS
        ):
            reason = "Its text came all at once, as through a proxy that buffers."
            return reply._replace(outcome="failed", reason=reason), []
        times_ms = [(chunk.at_ns - exchange.sent_ns) / 1e6 for chunk in chunks]
        # Tokens that were counted and never sent were made until the finish, at the latest.
        ended_ns = max(
            chunks[-1].at_ns, stream.finished_ns if stream.events < tokens - hidden else 0
        )
        last_ms = (ended_ns - exchange.sent_ns) / 1e6
        return reply._replace(
            first_ms=times_ms[0],
            first_visible_ms=next((t for t, c in zip(times_ms, chunks) if c.visible), None),
            token_ms=(last_ms - times_ms[0]) / later,
            whole_ms=last_ms,
            hidden_tokens=hidden,
        ), [after - before for before, after in zip(times_ms, times_ms[1:])]

    def put(self, arrays: Any) -> Any:
        return arrays

    def kernels(self, inputs: Any) -> None:
        """A server does not say."""


def _in_first_chunk(stream: Stream, tokens: int) -> float:
    """They took no part of the time after it. Without a count, their share of the text tells."""
    chunks = stream.chunks
    if not chunks or len(chunks) >= _CHUNKED * tokens:
        return 1
    share = chunks[0].characters / sum(chunk.characters for chunk in chunks)
    return chunks[0].counted or max(1, share * tokens)


def _value(text: str) -> Any:
    """An option is a field of the request: JSON, or else text. `null` leaves a field out."""
    try:
        return json.loads(text)
    except ValueError:
        return text
