"""Token generation: what is asked of a language model or a server, and what it showed."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from inferdyno.spec.load import Load

ENDPOINT = "endpoint"
"""The engine of a row that a server made."""
LANGUAGE_PRECISIONS = ("fp32", "bf16", "fp16", "int8", "int4")
PROMPT_TOKENS, NEW_TOKENS, MAX_KL = 128, 128, 0.05
"""The defaults."""
FLOATS = ("fp32", "bf16", "fp16")
TRANSFORMERS, GGUF, GENAI, OPENVINO_LLM = "transformers", "gguf", "genai", "openvino-llm"
"""The formats of a language model."""


@dataclass(frozen=True)
class Weights:
    """As one file stores them, whatever its name says."""

    precision: str
    """That of most of them, such as `int4`."""
    count: int
    size_bytes: int
    """With scales and zero points."""
    read_bytes: int
    """Those that each token reads: all but a table in which it only looks up one row."""


@dataclass(frozen=True)
class Generation:
    """A workload's. Its one input has a row for each prompt, and then the tokens fed after it."""

    source: str
    """As it can be opened again, with any commit; or a server's address."""
    prompt_tokens: int
    new_tokens: int
    family: int = 0
    """The forms of one model share a number, a reference and a pick."""
    cached_values: int | None = None
    """Keys and values that are kept for each token. None if what a token reads is not known."""
    served: bool = False
    load: Load | None = None
    """For a server that is sent requests at a rate."""
    rope_base: float | None = None


@dataclass(frozen=True)
class Server:
    """How to reach an endpoint. It holds the name of the key's variable, and never the key."""

    url: str
    model: str | None
    key_variable: str | None
    prompt_tokens: int
    new_tokens: int
    stall_s: float
    texts: tuple[str, ...]


OUTCOMES = ("good", "failed", "short", "cached")


class Reply(NamedTuple):
    """One timed request to a server. Times are in milliseconds, and None where it has none."""

    outcome: str
    reason: str | None = None
    prompt_tokens: int | None = None
    """By the server's own count, less any that it took from its cache."""
    tokens: int = 0
    events: int = 0
    """Those with text in them."""
    first_ms: float | None = None
    first_visible_ms: float | None = None
    token_ms: float | None = None
    whole_ms: float = 0.0
    hidden_tokens: int = 0
    """Of reasoning that the server counted, and did not send."""
    resent: bool = False
    """Whether its first connection closed before any response."""


@dataclass(frozen=True)
class Replies:
    """All those of one turn, in the order in which they were sent."""

    replies: tuple[Reply, ...]
    tokens_per_s: float | None
    """Of good replies, over all the streams. None for paced requests."""
    gaps_ms: tuple[float, ...]
    """Between the chunks of good replies."""
    client_share: float
    """Of one CPU, which is all that the client's threads can use."""


@dataclass(frozen=True)
class Bandwidth:
    """How fast so many threads read memory."""

    threads: int
    gb_s: float | None


@dataclass(frozen=True)
class Versus:
    """Time a token over that of the pick, from turns taken side by side."""

    ratio: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class GenerationFigures:
    """docs/generate.md gives each formula. The row's `latency_ms` is the time a token.

    For a server it is the time a whole reply, since one that queues requests has quick tokens too.
    """

    prompt_tokens: int
    new_tokens: int
    depth: int
    """The tokens in the cache at the middle of a reply."""
    ttft_ms: float | None = None
    ttft_ms_low: float | None = None
    ttft_ms_high: float | None = None
    prefill_tokens_per_s: float | None = None
    prefill_tokens_per_s_low: float | None = None
    prefill_tokens_per_s_high: float | None = None
    decode_tokens_per_s: float | None = None
    decode_tokens_per_s_low: float | None = None
    decode_tokens_per_s_high: float | None = None
    gap_p99_ms: float | None = None
    failed_share: float | None = None
    kl: float | None = None
    same_top_token: float | None = None
    bits_per_weight: float | None = None
    kl_high: float | None = None
    """An upper 95% bound, over the prompts."""
    reference: str | None = None
    arithmetic: str | None = None
    cache_type: str | None = None
    bandwidth_share: float | None = None
    bandwidth_gb_s: float | None = None
    joules_per_token: float | None = None
    family: int = 0
    picked: bool = False
    over_limits: tuple[str, ...] = ()
    """Those that keep it from being picked: `max-kl` and `max-memory`."""
    versus_pick: Versus | None = None
    replies: dict[str, int] = field(default_factory=dict)
    """From a server: how many had each outcome."""
    served_prompt_tokens: int | None = None
    first_visible_ms: float | None = None
    ttft_p99_ms: float | None = None
    tokens_per_chunk: float | None = None
    total_tokens_per_s: float | None = None
    total_tokens_per_s_low: float | None = None
    total_tokens_per_s_high: float | None = None


def adapter_name(engine: str, kind: str) -> str:
    """An engine generates tokens through another adapter than the one that makes single calls."""
    return f"{engine}.generator" if kind == "generation" else engine
