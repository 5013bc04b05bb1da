"""Turns a vendor's error, with its source paths and status codes, into one line for a result."""

from __future__ import annotations

import re

_LIMIT = 300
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


def one_line(error: BaseException | str) -> str:
    """The cause that `error` gives, on one line of bounded length."""
    text = " ".join(_BOILERPLATE.sub(" ", str(error)).split()) or type(error).__name__
    return text if len(text) <= _LIMIT else text[: _LIMIT - 3] + "..."
