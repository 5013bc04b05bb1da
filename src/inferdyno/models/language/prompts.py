"""Prompts of an exact length, from passages of ours or from the user's texts."""

from __future__ import annotations

import itertools
import random
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from inferdyno.host.extras import require
from inferdyno.models.language.converting import tokenize_gguf
from inferdyno.models.language.opening import LanguageModel
from inferdyno.models.request_sets.files import list_requests
from inferdyno.spec.errors import UsageError
from inferdyno.spec.generation import GGUF
from inferdyno.spec.target import Environment

_MOST_TEXTS = 32


class Tokenized(NamedTuple):
    """Some texts' ids."""

    opening: list[int]
    """What the tokenizer puts before any text."""
    texts: list[list[int]]


def prompt_texts(input_data: Path | None, seed: int) -> list[str]:
    """A seeded sample of a long file's. Raises UsageError."""
    if input_data is None:
        return (resources.files(__package__) / "passages.txt").read_text("utf-8").splitlines()
    rng, kept = random.Random(seed), []
    for seen, (_, request) in enumerate(list_requests(input_data, ())):
        if not request.text:
            raise UsageError(
                f"{request.label} is no text. Give prompts as lines of a .txt file, or as .jsonl."
            )
        text = "\n".join(request.text).encode(errors="replace").decode()
        if seen < _MOST_TEXTS:
            kept.append(text)
        elif (place := rng.randrange(seen + 1)) < _MOST_TEXTS:
            kept[place] = text
    return kept


def tokenize(
    model: LanguageModel, texts: Sequence[str], environments: Sequence[Environment]
) -> Tokenized:
    """By the model's own tokenizer, with no chat template. Raises UsageError."""
    if model.format == GGUF:
        return Tokenized(*tokenize_gguf(model.path, texts, environments))
    file = model.path.with_name("tokenizer.json")
    tokenizers = require("tokenizers", "generate", "A language model")
    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(file))
    except Exception as error:  # It raises no narrower type.
        raise UsageError(
            f"Cannot read {file}: {error}. Save the model's tokenizer there with `save_pretrained`."
        ) from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    marked = tokenizer.encode("a")
    opening = marked.ids[: len(list(itertools.takewhile(bool, marked.special_tokens_mask)))]
    return Tokenized(opening, [tokenizer.encode(t, add_special_tokens=False).ids for t in texts])


def token_rows(tokenized: Tokenized, prompt_tokens: int, new_tokens: int) -> NDArray[np.int32]:
    """For each text: a prompt that ends with it, then the tokens that are fed as the reply.

    Only the other texts fill a long prompt. One that repeated its own ending would be easy to
    continue for the worst of models.
    """
    opening, texts = tokenized.opening[: prompt_tokens - 1], [t for t in tokenized.texts if t]
    if not texts:
        raise UsageError("The tokenizer makes no tokens of these prompts. Give other --input-data.")
    rows = []
    for number, own in enumerate(texts):
        others = [*texts[number + 1 :], *texts[:number]] or [own]
        filler = itertools.cycle(itertools.chain(*others))
        ending = own[: prompt_tokens - len(opening)]
        before = itertools.islice(filler, prompt_tokens - len(opening) - len(ending))
        rows.append([*opening, *before, *ending, *itertools.islice(filler, new_tokens)])
    return np.array(rows, np.int32)
