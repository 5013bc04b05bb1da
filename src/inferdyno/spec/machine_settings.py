"""What `machine show`, `tune` and `restore` return."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Literal

from inferdyno.spec.results import JSON_FORMAT

Outcome = Literal["tuned", "restored", "unchanged", "skipped", "failed"]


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
    outcome: Outcome | None = None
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
