"""What `doctor` returns."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from inferdyno.spec.machine import Machine
from inferdyno.spec.results import JSON_FORMAT
from inferdyno.spec.target import Device, Notice


@dataclass(frozen=True)
class EngineStatus:
    """An engine in an environment. `reason` says why one cannot be used, and what to do."""

    engine: str
    env: str
    version: str | None
    formats: tuple[str, ...]
    devices: tuple[Device, ...]
    reason: str | None
    install: str | None
    """The command that installs it, if it is missing."""


@dataclass(frozen=True)
class Checkup:
    """What is here, and how far its timings can be trusted."""

    machine: Machine
    engines: tuple[EngineStatus, ...]
    sensors: dict[str, str]
    noise: tuple[Notice, ...]

    def to_dict(self) -> dict[str, Any]:
        """The `--json` document."""
        return {"format": JSON_FORMAT, **asdict(self)}
