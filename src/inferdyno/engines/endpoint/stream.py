"""Reads what a server streamed, once the clock has stopped."""

from __future__ import annotations

import itertools
import json
from dataclasses import dataclass, field
from typing import Any, Iterator, Sequence, Tuple

Arrival = Tuple[int, bytes]
"""When some bytes came, in nanoseconds."""

_HIDDEN_CHANNELS = ("reasoning_content", "reasoning", "refusal")
_AT_ONCE_NS = 100_000


@dataclass
class Chunk:
    """All the text that arrived at one moment."""

    at_ns: int
    characters: int
    visible: bool
    counted: int | None = None
    """The tokens so far, from a server that says so in every chunk."""


@dataclass
class Stream:
    """What one response held."""

    chunks: list[Chunk] = field(default_factory=list)
    events: int = 0
    finished_ns: int = 0
    """When a finish reason came without any text."""
    error: str | None = None
    finish_reason: str | None = None
    prompt_tokens: int | None = None
    tokens: int | None = None
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    shows_reasoning: bool = False


def _events(arrivals: Sequence[Arrival]) -> Iterator[tuple[int, str]]:
    """Each server-sent event's data, with when its end came."""
    rest, lines = b"", []
    for at_ns, data in itertools.chain(arrivals, [(at, b"\n\n") for at, _ in arrivals[-1:]]):
        *whole, rest = (rest + data).split(b"\n")
        for line in (line.rstrip(b"\r").decode(errors="replace") for line in whole):
            name, _, value = line.partition(":")
            if name in ("data", "error"):
                lines.append(value if name == "data" else f'{{"error": {value}}}')
            elif not line and lines:
                yield at_ns, "\n".join(lines).strip()
                lines = []


def error_text(document: Any) -> str:
    """The message in any of the shapes that servers give an error."""
    if isinstance(document, dict):
        inner = next((document[k] for k in ("error", "message", "detail") if document.get(k)), None)
        return json.dumps(document) if inner is None else error_text(inner)
    return str(document)


def _take_usage(stream: Stream, event: dict[str, Any]) -> None:
    usage = event.get("usage") or {}
    stream.prompt_tokens = int(usage.get("prompt_tokens") or stream.prompt_tokens or 0) or None
    stream.tokens = int(usage.get("completion_tokens") or stream.tokens or 0) or None
    cached = (
        (usage.get("prompt_tokens_details") or {}).get("cached_tokens"),
        usage.get("prompt_cache_hit_tokens"),
        (event.get("timings") or {}).get("cache_n"),
    )
    stream.cached_tokens = max(stream.cached_tokens, *(int(count or 0) for count in cached))
    reasoning = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
    stream.reasoning_tokens = int(reasoning or stream.reasoning_tokens)


def _take_text(stream: Stream, choice: dict[str, Any], at_ns: int) -> None:
    delta = choice.get("delta") or {}
    calls = (call.get("function") or {} for call in delta.get("tool_calls") or ())
    visible = len(choice.get("text") or delta.get("content") or "")
    visible += sum(len(call.get("arguments") or call.get("name") or "") for call in calls)
    hidden = max(len(delta.get(channel) or "") for channel in _HIDDEN_CHANNELS)
    stream.shows_reasoning |= hidden > 0
    # The role that opens a chat is no token. Later, one may have no text, as a special token does.
    if not (visible + hidden or stream.chunks):
        return
    if stream.finish_reason or (choice.get("finish_reason") and not visible + hidden):
        stream.finished_ns = stream.finished_ns or at_ns
        return
    stream.events += 1
    if not stream.chunks or at_ns - stream.chunks[-1].at_ns > _AT_ONCE_NS:
        stream.chunks.append(Chunk(at_ns, 0, visible=False))
    last = stream.chunks[-1]
    last.characters += visible + hidden
    last.visible, last.counted = last.visible or visible > 0, stream.tokens


def read_stream(arrivals: Sequence[Arrival]) -> Stream:
    """An error under HTTP 200 is an error too."""
    stream = Stream()
    for at_ns, data in _events(arrivals):
        if data in ("[DONE]", ""):
            continue
        try:
            event = json.loads(data)
            if event.get("error") or event.get("object") == "error":
                stream.error = f"The stream ended in an error: {error_text(event)}"
                break
            _take_usage(stream, event)
            for choice in (event.get("choices") or ())[:1]:
                _take_text(stream, choice, at_ns)
                stream.finish_reason = choice.get("finish_reason") or stream.finish_reason
        except (ValueError, TypeError, AttributeError, KeyError):
            stream.error = f"The stream is not in OpenAI's format: {data}"
            break
    return stream
