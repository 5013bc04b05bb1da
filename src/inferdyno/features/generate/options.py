"""The keywords that `generate` shares with other commands, and its own lengths."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from inferdyno.measuring.flags import as_tuple, require_whole
from inferdyno.measuring.options import AnyPath, Arrivals, Options
from inferdyno.spec.generation import NEW_TOKENS

_LONGEST_PROMPT, _LONGEST_REPLY = 1 << 20, 1 << 15


class GenerateOptions(Options, total=False):
    """`concurrency`, `rate` and `arrivals` are for endpoints, and `sustain` for models."""

    input_data: AnyPath | Any
    concurrency: int | Sequence[int]
    rate: float | Sequence[float] | None
    arrivals: Arrivals | None
    sustain: float | None


class Lengths(NamedTuple):
    """In tokens, as they were given."""

    prompts: tuple[int, ...] = ()
    reply: int | None = None

    @property
    def new_tokens(self) -> int:
        return self.reply or NEW_TOKENS


def checked_lengths(prompt_tokens: int | Sequence[int] | None, new_tokens: int | None) -> Lengths:
    """A reply needs two tokens to have a speed. Raises UsageError."""
    prompts = () if prompt_tokens is None else tuple(dict.fromkeys(as_tuple(prompt_tokens)))
    for length in prompts:
        require_whole("--prompt-tokens", length, 1, _LONGEST_PROMPT)
    if new_tokens is not None:
        require_whole("--new-tokens", new_tokens, 2, _LONGEST_REPLY)
    return Lengths(prompts, new_tokens)
