"""What `doctor` and `selftest` print."""

from __future__ import annotations

from collections.abc import Iterator

from rich.console import RenderableType

from inferdyno.render.terminal import plain, table
from inferdyno.render.wording import change, figure
from inferdyno.spec.checkup import Checkup
from inferdyno.spec.selftest import SelfTest
from inferdyno.spec.words import count


def show_checkup(checkup: Checkup) -> Iterator[RenderableType]:
    """The machine, its engines, its sensors and its noise."""
    machine = checkup.machine
    yield plain(
        f"{machine.cpu}, {count(machine.usable_cores, 'usable core')}, "
        f"{machine.memory_mib / 1024:.0f} GiB, {machine.os}",
        "bold",
    )
    yield plain(f"Accelerators: {', '.join(machine.accelerators) or 'none found'}")
    grid = table("engine", "env", "version", "devices, or what to do", text_columns=4)
    for status in checkup.engines:
        devices = ", ".join(device.name for device in status.devices)
        advice = f"missing: {status.install}" if status.install else status.reason
        last = plain(advice, "yellow") if advice else plain(devices)
        grid.add_row(plain(status.engine), plain(status.env), plain(status.version or "-"), last)
    yield from ("", grid, "")
    for state in dict.fromkeys(checkup.sensors.values()):
        names = (name for name, found in checkup.sensors.items() if found == state)
        yield plain(f"Sensors ({state}): {', '.join(names)}")
    yield from ("", plain("Noise" if checkup.noise else "No source of noise was found.", "bold"))
    yield from (plain(f"- {notice.message}") for notice in checkup.noise)
    yield plain("`inferdyno selftest` measures the smallest change that this machine can resolve.")


def show_selftest(test: SelfTest) -> Iterator[RenderableType]:
    """The verdicts of both sets of trials, and what they mean."""
    grid = table(
        "true\nchange",
        "equivalent",
        "slower",
        "faster",
        "undecided",
        "median\nerror",
        "median\nseconds",
    )
    for trials in (test.same, test.slowed):
        name = "none" if trials is test.same else f"about {change(trials.expected_ratio)}"
        counts = map(str, (trials.equivalent, trials.slower, trials.faster, trials.undecided))
        error = "-" if trials.median_error is None else f"{trials.median_error:.2f}%"
        grid.add_row(*map(plain, (name, *counts, error, figure(trials.median_s))))
    total = test.same.trials
    yield from (grid, "")
    yield plain(f"Neighbour: {test.neighbour}. Margin: {test.margin:g}%.")
    yield plain(f"False alarms: {test.false_alarms} of {total}.")
    yield plain(f"Detections: {test.detections} of {total}.")
    size = test.same.median_detectable
    if size is not None:
        yield plain(f"Interval coverage: {test.same.covered} of {total} held the true ratio of 1.")
    if reason := next((row.reason for row in test.run.results if row.status != "ok"), None):
        yield plain(f"Some trials gave no result. {reason}", "red")
    elif size is None:
        yield plain("Too few processes ran for an interval. Allow more --time.", "bold")
    else:
        yield plain(
            f"In {test.same.median_s:.0f} s this machine resolves a change of about {size:.1f}%.",
            "bold",
        )
