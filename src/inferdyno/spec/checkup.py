"""What `doctor` and `machine` return."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Literal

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
    lacking: tuple[str, ...] = ()
    """For a board: a sentence on each package, other than an engine, that it is without."""

    def to_dict(self) -> dict[str, Any]:
        """The `--json` document."""
        return {"format": JSON_FORMAT, **asdict(self)}


SettingOutcome = Literal["tuned", "restored", "unchanged", "skipped", "failed"]


@dataclass(frozen=True)
class Setting:
    """One setting of one CPU or GPU, or of the whole machine."""

    kind: str
    """`governor`, `turbo`, `smt`, `gpu-persistence`, `gpu-clock` or `gpu-memory-clock`."""
    device: str
    """Such as `cpu3` or a GPU's UUID; empty for the whole machine."""
    value: str | None
    """Now. None where it cannot be read."""
    tuned: str | None
    """What `tune` sets; None where it can set nothing."""
    saved: str | None = None
    """What `restore` puts back; None if `tune` has not changed it."""
    outcome: SettingOutcome | None = None
    """None from `show`. Only a restore can fail."""
    reason: str | None = None


@dataclass(frozen=True)
class MachineSettings:
    """The settings that move timings, and where their old values are kept."""

    settings: tuple[Setting, ...]
    state_file: str

    def to_dict(self) -> dict[str, Any]:
        """The `--json` document."""
        return {"format": JSON_FORMAT, **asdict(self)}
