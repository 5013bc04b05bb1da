"""Accepts the ways in which people spell a command line, before it is parsed."""

from __future__ import annotations

import re
from collections.abc import Sequence

_WORD_LISTS = ("--engine", "--device", "--precision", "--threads", "--pin", "--concurrency")
_PAIR_LISTS = ("--option", "--shape", "--dim")
_FLAG = re.compile(r"-[-a-z]")
_MODEL = re.compile(
    r"(hf|timm|torchvision):.*|.*\.(onnx|tflite|xml|pt2|pt|pth|ts|mlpackage)/?", re.IGNORECASE
)


def _ends_values(flag: str, word: str) -> bool:
    if flag in _PAIR_LISTS and "=" in word:
        return False
    return bool(_MODEL.fullmatch(word)) or (flag in _WORD_LISTS and "/" in word)


def respell(arguments: Sequence[str]) -> list[str]:
    """Split `1,2`, drop the sign of `--margin 5%`, and keep list flags from swallowing models.

    Those flags move to the end, with their values up to the first that looks like a model.
    """
    if "--" in arguments:
        return list(arguments)
    rest: list[str] = []
    lists: list[str] = []
    flag = None
    for word in arguments:
        if flag and (lists[-1] == flag or not _ends_values(flag, word)) and not _FLAG.match(word):
            lists += word.split(",") if flag in _WORD_LISTS else [word]
        elif word in (*_WORD_LISTS, *_PAIR_LISTS, "--env"):
            flag = word
            lists.append(word)
        else:
            flag = None
            rest.append(word.removesuffix("%") if rest[-1:] == ["--margin"] else word)
    return rest + lists
