"""The commands that look after this machine: doctor, env, cache and machine."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

from rich.console import RenderableType

import inferdyno
from inferdyno.cli.flags import Json
from inferdyno.cli.output import say, show, show_json
from inferdyno.render.machine_settings import show_settings
from inferdyno.render.terminal import plain, table
from inferdyno.spec.checkup import Checkup, MachineSettings
from inferdyno.spec.results import JSON_FORMAT, ExitStatus
from inferdyno.spec.words import count


def show_checkup(checkup: Checkup) -> Iterator[RenderableType]:
    """The machine, its engines, its sensors and its noise."""
    machine = checkup.machine
    yield plain(
        f"{machine.cpu}, {count(machine.usable_cores, 'usable core')}, "
        f"{machine.memory_mib / 1024:.0f} GiB, {machine.os}",
        "bold",
    )
    if board := machine.board:
        yield plain(f"Board: {board.summary}")
    yield plain(f"Accelerators: {', '.join(machine.accelerators) or 'none found'}")
    grid = table("engine", "env", "version", "devices, or what to do", text_columns=4)
    for status in checkup.engines:
        devices = ", ".join(device.name for device in status.devices)
        advice = f"missing: {status.install}" if status.install else status.reason
        last = plain(advice, "yellow") if advice else plain(devices)
        grid.add_row(plain(status.engine), plain(status.env), plain(status.version or "-"), last)
    yield from ("", grid, "")
    for sentence in checkup.lacking:
        yield plain(sentence, "yellow")
    for state in dict.fromkeys(checkup.sensors.values()):
        names = (name for name, found in checkup.sensors.items() if found == state)
        yield plain(f"Sensors ({state}): {', '.join(names)}")
    yield from ("", plain("Noise" if checkup.noise else "No source of noise was found.", "bold"))
    yield from (plain(f"- {notice.message}") for notice in checkup.noise)
    if board is None:
        yield plain(
            "`inferdyno selftest` measures the smallest change that this machine can resolve."
        )


def doctor(*, env: list[str] | None = None, on: str | None = None, json: Json = False) -> None:
    """Which engines, devices and sensors are here, and what will make timings noisy?

    Parameters
    ----------
    env
        Look in these environments: managed ones' names, or Pythons' paths.
    on
        Look at a board instead, as in ssh://pi or ssh://USER@HOST:PORT.
    """
    checkup = inferdyno.doctor(env=env or (), on=on)
    if json:
        show_json(checkup.to_dict())
    else:
        show(show_checkup(checkup))


def _show_environments(environments: Iterable[Any], as_json: bool) -> None:
    if as_json:
        show_json({"format": JSON_FORMAT, "environments": [asdict(item) for item in environments]})
        return
    grid = table("name", "packages", text_columns=2)
    for item in environments:
        packages = ", ".join(f"{name} {version}" for name, version in item.packages.items())
        grid.add_row(plain(item.name), plain(packages or "broken: remove it and add it again"))
    show([grid if grid.rows else plain("There are none. Try `inferdyno env add openvino`.")])


def env_add(
    *packages: str, name: str | None = None, python: str | None = None, json: Json = False
) -> None:
    """Install an engine or a converter in an environment of its own.

    Parameters
    ----------
    packages
        Such as openvino, torch, onnxruntime-gpu, litert-torch or onnxruntime==1.19.2.
    name
        What --env will call it. Default: after the package.
    python
        A version or a path. Default: the first Python here that has wheels.
    """
    if not packages or (name and len(packages) > 1):
        raise inferdyno.UsageError(
            "Name what to install, as in `env add openvino`; with --name, only one."
        )
    added = []
    for package in packages:
        say(f"Installing {package}")
        added.append(inferdyno.env_add(package, name=name, python=python))
        if added[-1].warning:
            say(f"Warning: {added[-1].warning}", "yellow")
    _show_environments(added, json)


def env_list(*, json: Json = False) -> None:
    """List the managed environments."""
    _show_environments(inferdyno.env_list(), json)


def env_remove(name: str, /) -> None:
    """Delete a managed environment."""
    say(f"Removed {inferdyno.env_remove(name).name}.")


def _size(size_bytes: int) -> str:
    return f"{size_bytes / 1e9:.1f} GB" if size_bytes >= 1e9 else f"{size_bytes / 1e6:.1f} MB"


def cache_show(*, json: Json = False) -> None:
    """Show what converted and built models take on disk."""
    use = inferdyno.cache_show()
    if json:
        show_json({"format": JSON_FORMAT, **asdict(use)})
        return
    grid = table("kind", "entries", "size")
    for section in use.sections:
        grid.add_row(section.name, str(section.entries), _size(section.size_bytes))
    show(
        [
            grid,
            "",
            plain(f"{_size(use.size_bytes)} of at most {_size(use.limit_bytes)}, in {use.folder}"),
        ]
    )


def cache_clean(*, json: Json = False) -> None:
    """Empty the cache, but for what runs are using. Whatever is needed again is made again."""
    use = inferdyno.cache_clean()
    if json:
        show_json({"format": JSON_FORMAT, **asdict(use)})
    say(f"Freed {_size(use.size_bytes)} in {use.folder}.")
    for reason in dict.fromkeys(entry.reason for entry in use.left):
        entries = [entry for entry in use.left if entry.reason == reason]
        others = f" and {len(entries) - 1} more" if len(entries) > 1 else ""
        size = _size(sum(entry.size_bytes for entry in entries))
        say(f"Left {entries[0].path}{others} ({size}): {reason}.")


def _show(machine: MachineSettings, as_json: bool) -> int:
    if as_json:
        show_json(machine.to_dict())
    else:
        show(show_settings(machine))
    failed = any(setting.outcome == "failed" for setting in machine.settings)
    return ExitStatus.NO_RESULT if failed else ExitStatus.FINE


def machine_show(*, json: Json = False) -> int:
    """Show the governor, turbo, SMT and GPU settings, and what `tune` would make them."""
    return _show(inferdyno.machine_show(), json)


def machine_tune(*, gpu_clock: int | None = None, json: Json = False) -> int:
    """Hold the clocks steady until `restore` or a reboot. Needs root.

    Parameters
    ----------
    gpu_clock
        Lock NVIDIA GPUs at this many MHz. Default: each one's default application clock.
    """
    return _show(inferdyno.machine_tune(gpu_clock=gpu_clock), json)


def machine_restore(*, json: Json = False) -> int:
    """Put back the values from before `tune`, or from before a run that crashed."""
    return _show(inferdyno.machine_restore(), json)


COMMANDS = {
    "doctor": doctor,
    "env": "Isolated environments for engines and converters.",
    "env add": env_add,
    "env list": env_list,
    "env remove": env_remove,
    "cache": "Disk use of converted and downloaded models.",
    "cache show": cache_show,
    "cache clean": cache_clean,
    "machine": "The settings that move timings.",
    "machine show": machine_show,
    "machine tune": machine_tune,
    "machine restore": machine_restore,
}
