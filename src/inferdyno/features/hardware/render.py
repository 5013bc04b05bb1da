"""The report of `selftest --hardware`, as plain text that can be pasted into a message."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from inferdyno.spec.hardware import DeviceTest, HardwareTest

_VERDICTS = {True: "ok", False: "FAILED", None: "unknown"}


def _lines(test: DeviceTest) -> Iterator[str]:
    product = f" ({test.description})" if test.description else ""
    engine = f"{test.engine} {test.version or ''}".strip()
    place = f" on {test.device}{product}" if test.device else ""
    precision = f" in {test.precision}" if test.precision else ""
    yield f"{engine}{place}{precision}: {test.status}"
    if test.reason:
        yield f"  {test.reason}"
    for check in test.checks:
        yield f"  {check.name:<9} {_VERDICTS[check.passed]:<7} {check.detail}"


def report_text(test: HardwareTest) -> str:
    """It leaves out the host's name and the environments' paths, since it is made to be sent."""
    machine = test.machine
    statuses = Counter(device.status for device in test.devices)
    total = ", ".join(f"{number} {status}" for status, number in statuses.items())
    parts = [
        f"inferdyno {machine.inferdyno}, Python {machine.python}, {machine.os}\n"
        f"{machine.cpu}; accelerators: {', '.join(machine.accelerators) or 'none found'}",
        *("\n".join(_lines(device)) for device in test.devices),
        f"Devices: {total}."
        if total
        else "No such device was found. `inferdyno doctor` lists the engines and their devices.",
    ]
    checked = [each.device or "" for each in test.devices if each.status != "not checked"]
    if machine.accelerators and checked and all(name.endswith("cpu") for name in checked):
        parts[-1] += (
            "\nOnly the CPU was checked. `inferdyno doctor` shows whether an engine can use "
            f"{', '.join(machine.accelerators)}."
        )
    return "\n\n".join(parts) + "\n"
