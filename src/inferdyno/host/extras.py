"""Imports what an extra installs, or says how to install it."""

from __future__ import annotations

import importlib
from typing import Any

from inferdyno.spec.errors import UsageError


def require(module: str, extra: str, purpose: str) -> Any:
    """The module. `purpose` starts the message, as in "Reading images"."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        message = f"{purpose} needs an extra. Run: pip install 'inferdyno[{extra}]'"
        raise UsageError(message) from error
