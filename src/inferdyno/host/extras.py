"""Imports what an extra installs, or says how to install it."""

from __future__ import annotations

import importlib
import importlib.util
import shlex
import subprocess
import sys
from typing import Any

from inferdyno.spec.errors import UsageError


def install_command(extra: str) -> str:
    """Names this Python, because the `pip` on a tool's user's PATH installs somewhere else."""
    # `uv tool install` leaves pip out, and uv is one of our own dependencies.
    installer = ["pip"] if importlib.util.find_spec("pip") else ["uv", "pip"]
    words = [sys.executable, "-m", *installer, "install", f"inferdyno[{extra}]"]
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


def require(module: str, extra: str, purpose: str) -> Any:
    """The module. `purpose` starts the message, as in "Reading images"."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(f"{purpose} needs an extra. Run: {install_command(extra)}") from error
