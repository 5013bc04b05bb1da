"""Accepts the ways in which people spell a command line, before it is parsed."""

from __future__ import annotations

import re
from collections.abc import Sequence

_WORD_LISTS = (
    "--engine", "--device", "--precision", "--threads", "--pin", "--concurrency", "--batch",
    "--batch-size", "--mean", "--std", "--operators", "-op", "--resolution", "--image-format",
)  # fmt: skip
_PAIR_LISTS = ("--option", "--shape", "--dim")
_FIRST_WORDS = {"help": "--help", "version": "--version", "-V": "--version"}
_FLAG = re.compile(r"-[-a-z]")
_MODEL = re.compile(
    r"(hf|timm|torchvision):.*|.*\.(onnx|tflite|xml|pt2|pt|pth|ts|mlpackage)/?", re.IGNORECASE
)


def _ends_values(flag: str, word: str) -> bool:
    if flag in _PAIR_LISTS and "=" in word:
        return False
    return bool(_MODEL.fullmatch(word)) or (flag in _WORD_LISTS and "/" in word)


def _values(word: str) -> list[str]:
    """`1,2`, and the halves of `1, 2`."""
    return [value for value in word.split(",") if value] or [word]


def respell(arguments: Sequence[str]) -> list[str]:
    """Split `1,2`, drop the sign of `--margin 5%`, and keep list flags from swallowing models.

    Those flags move to the end, with their values up to the first that looks like a model.
    """
    if "--" in arguments:
        return list(arguments)
    if arguments and arguments[0] in _FIRST_WORDS:
        return [*arguments[1:], _FIRST_WORDS[arguments[0]]]
    rest: list[str] = []
    lists: list[str] = []
    flag = None
    for word in arguments:
        name, _, joined = word.partition("=")
        if flag and (lists[-1] == flag or not _ends_values(flag, word)) and not _FLAG.match(word):
            lists += _values(word) if flag in _WORD_LISTS else [word]
        elif word in (*_WORD_LISTS, *_PAIR_LISTS, "--env"):
            flag = word
            lists.append(word)
        elif name in _WORD_LISTS:
            flag = None
            lists += [name, *_values(joined)]
        else:
            flag = None
            rest.append(word.removesuffix("%") if rest[-1:] == ["--margin"] else word)
    return rest + lists
