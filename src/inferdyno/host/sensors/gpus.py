"""The energy of NVIDIA and AMD cards."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from inferdyno.host.sensors.channels import Channel, guarded, problem_with, unreadable
from inferdyno.host.sensors.memory import amd_bytes, nvidia_bytes
from inferdyno.host.sensors.system import Gpus, SensorError, System, amd_gpus, nvidia_gpus

_WINDOW_S = 2.0
"""A card's counter may move only ten times a second."""
_COUNTER_LAG_S = 0.2
_GAUGE_LAG_S = 1.0
"""A card's gauge may be a mean over the last second."""


def _nvidia(library: Any, index: int, handle: Any) -> Channel:
    name, errors = f"NVIDIA GPU {index}", library.NVMLError
    joules = guarded(
        name, errors, lambda: library.nvmlDeviceGetTotalEnergyConsumption(handle) / 1e3
    )
    watts = guarded(name, errors, lambda: library.nvmlDeviceGetPowerUsage(handle) / 1e3)
    uuid = None
    with contextlib.suppress(errors):
        uuid = library.nvmlDeviceGetUUID(handle)
    channel = Channel(
        name,
        "gpu",
        joules,
        window_s=_WINDOW_S,
        lag_s=_COUNTER_LAG_S,
        device="cuda",
        uuid=uuid,
        holds=lambda pid: bool(nvidia_bytes(library, handle, pid)),
    )
    if problem_with(joules):  # Cards before Volta have no counter.
        return replace(channel, joules=None, watts=watts, lag_s=_GAUGE_LAG_S)
    return channel


def _number(name: str, fields: dict[str, Any], *keys: str) -> float:
    """The first that the card has. Others are missing, "N/A", or all ones in 16 or 32 bits."""
    for key in keys:
        if isinstance(value := fields.get(key), int | float) and value not in (0xFFFF, 0xFFFFFFFF):
            return value
    raise SensorError(f"{name} does not report {keys[0]}.")


def _amd(library: Any, index: int, handle: Any) -> Channel:
    name = f"AMD GPU {index}"

    def count() -> float:
        fields = library.amdsmi_get_energy_count(handle)
        ticks = _number(name, fields, "energy_accumulator", "power")
        return ticks * _number(name, fields, "counter_resolution") / 1e6

    def gauge() -> float:
        fields = library.amdsmi_get_power_info(handle)
        return _number(name, fields, "current_socket_power", "average_socket_power")

    joules, watts = (guarded(name, library.AmdSmiException, read) for read in (count, gauge))
    has_gauge = problem_with(watts) is None
    return Channel(
        name,
        "gpu",
        None if has_gauge and problem_with(joules) else joules,
        watts if has_gauge else None,
        window_s=_WINDOW_S,
        lag_s=_GAUGE_LAG_S if has_gauge else _COUNTER_LAG_S,
        device="rocm",
        holds=lambda pid: bool(amd_bytes(library, handle, pid)),
    )


@contextlib.contextmanager
def _cards(
    gpus: contextlib.AbstractContextManager[Gpus],
    channel: Callable[[Any, int, Any], Channel],
    name: str,
    device: str,
) -> Iterator[list[Channel]]:
    with contextlib.ExitStack() as stack:
        try:
            library, handles = stack.enter_context(gpus)
        except SensorError as error:
            channels = [unreadable(name, "gpu", str(error), device)]
        else:
            channels = [channel(library, index, handle) for index, handle in handles.items()]
        yield channels


def nvidia_channels(system: System) -> contextlib.AbstractContextManager[list[Channel]]:
    """One for each card: its counter, or else its gauge."""
    return _cards(nvidia_gpus(system), _nvidia, "NVIDIA GPU", "cuda")


def amd_channels(system: System) -> contextlib.AbstractContextManager[list[Channel]]:
    """One for each card, with both counter and gauge, since some cards' counters are wrong."""
    return _cards(amd_gpus(system), _amd, "AMD GPU", "rocm")
