"""Which of the user's language models are forms of one, and which of those is taken as right."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from inferdyno.models.language.opening import LanguageModel
from inferdyno.models.language.prompts import Tokenized
from inferdyno.spec.errors import UsageError
from inferdyno.spec.generation import TRANSFORMERS

_SHARED_IDS = 0.9
"""Two libraries split a few words differently with one vocabulary."""


class Member(NamedTuple):
    """A model with its own ids for the prompts."""

    model: LanguageModel
    tokenized: Tokenized


def split_alike(one: Member, other: Member) -> bool:
    """Whether they have one tokenizer."""
    ours, theirs = (Counter(itertools.chain(*each.tokenized.texts)) for each in (one, other))
    return (ours & theirs).total() >= _SHARED_IDS * max(ours.total(), theirs.total())


def are_alike(one: Member, other: Member) -> bool:
    """Names say nothing, so the layers and the tokenizer decide."""
    ours, theirs = ((each.model.shape.layers, each.model.shape.width) for each in (one, other))
    return ours == theirs and split_alike(one, other)


def _precision(member: Member) -> tuple[bool, float]:
    weights = member.model.weights
    return member.model.format == TRANSFORMERS, round(8 * weights.size_bytes / weights.count, 1)


def is_as_precise(form: Member, right: Member) -> bool:
    """Whether another file has as good a claim to be the reference."""
    return form.model.sha256 != right.model.sha256 and _precision(form) == _precision(right)


def references(members: Sequence[Member], named: Member | None) -> list[Member]:
    """For each, the one that was named or else the most precise of its like. Raises UsageError."""
    if named and not any(are_alike(named, member) for member in members):
        raise UsageError(
            f"--reference is {named.model.name}, whose layers or tokenizer are not those of "
            f"{members[0].model.name}. Name the model that it was made from."
        )
    return [
        named
        if named and are_alike(named, member)
        else max((other for other in members if are_alike(member, other)), key=_precision)
        for member in members
    ]


def told_apart(models: Sequence[LanguageModel]) -> list[LanguageModel]:
    """Those of one name get their folder or their commit, and failing that a number."""

    def placed(model: LanguageModel) -> str:
        folder = model.path.parents[model.path.parent.name == model.name].name
        return f"{model.name}@{model.revision[:7]}" if model.revision else f"{folder}/{model.name}"

    names = [model.name for model in models]
    clash = [names.count(name) > 1 for name in names]
    longer = [placed(m) if clashes else m.name for m, clashes in zip(models, clash, strict=True)]
    if len(set(longer)) < len(longer):
        longer = [f"{name} ({n + 1})" if clash[n] else name for n, name in enumerate(names)]
    return [replace(model, name=name) for model, name in zip(models, longer, strict=True)]
