"""Where inferdyno keeps what outlasts a run."""

from __future__ import annotations

import os
from pathlib import Path


def _usual(kind: str) -> Path:
    import platformdirs  # A board lacks it, and is told its folder.

    folder: Path = getattr(platformdirs, f"user_{kind}_path")("inferdyno")
    return folder


def cache_folder() -> Path:
    """For what can be made again, such as converted models. It may not exist yet."""
    chosen = os.environ.get("INFERDYNO_CACHE")
    return Path(chosen).absolute() if chosen else _usual("cache")


def environments_folder() -> Path:
    """For managed environments. It may not exist yet."""
    chosen = os.environ.get("INFERDYNO_ENVS")
    return Path(chosen).absolute() if chosen else _usual("data") / "envs"


def state_folder() -> Path:
    """For what must survive a crash, such as settings to restore. It may not exist yet."""
    chosen = os.environ.get("INFERDYNO_STATE")
    return Path(chosen).absolute() if chosen else _usual("state")
