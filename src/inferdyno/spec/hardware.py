"""What `selftest --hardware` returns."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Literal

from inferdyno.spec.machine import Machine
from inferdyno.spec.results import JSON_FORMAT, ExitStatus


@dataclass(frozen=True)
class Check:
    """`passed` is None where this engine or device gives no way to tell."""

    name: str
    passed: bool | None
    detail: str


@dataclass(frozen=True)
class DeviceTest:
    """One device of one engine."""

    engine: str
    env: str
    version: str | None
    device: str | None
    """None where the engine could not list its devices."""
    description: str
    status: Literal["passed", "failed", "not checked"]
    reason: str | None = None
    """Why there are no checks."""
    precision: str | None = None
    checks: tuple[Check, ...] = ()


@dataclass(frozen=True)
class HardwareTest:
    """Every device that was found, and the file that holds the report."""

    machine: Machine
    devices: tuple[DeviceTest, ...]
    report: str

    @property
    def exit_status(self) -> ExitStatus:
        """1 if a device failed, and 4 if none could be checked."""
        statuses = {device.status for device in self.devices}
        if "failed" in statuses:
            return ExitStatus.SLOWER
        return ExitStatus.FINE if "passed" in statuses else ExitStatus.NO_RESULT

    def to_dict(self) -> dict[str, Any]:
        """The `--json` document."""
        return {"format": JSON_FORMAT, **asdict(self), "exit_status": int(self.exit_status)}
