"""Which of a machine's energy sensors cover a case."""

from __future__ import annotations

from collections.abc import Sequence

from inferdyno.host.sensors.channels import Channel
from inferdyno.host.sensors.meter import Meter
from inferdyno.runner.crew import Seat
from inferdyno.spec.energy import Part

_NO_SENSOR = (
    "This machine has no energy sensor: no RAPL counters, NVIDIA or AMD GPU, Jetson rails or Apple "
    "chip. Virtual machines and containers often hide them."
)
_NEURAL = ("npu", "ane")
_VENDORS = {"cuda": "cuda", "rocm": "rocm", "migraphx": "rocm"}


def needed_part(meter: Meter, device: str) -> Part:
    """The part of the machine that does the work of a case on this device."""
    kind = device.partition(":")[0]
    if any(channel.part == "board" for channel in meter.channels):
        return "board"
    return "host" if kind == "cpu" else "npu" if kind in _NEURAL else "gpu"


def candidates(meter: Meter, device: str) -> list[Channel]:
    """All but the cards that the case cannot be on."""
    on_card = needed_part(meter, device) == "gpu"
    return [channel for channel in meter.channels if on_card or channel.device is None]


def obstacle(meter: Meter, channels: Sequence[Channel], device: str) -> str | None:
    """Why a window over these channels would be wasted; None if it would not."""
    part = needed_part(meter, device)
    needed = [channel for channel in channels if channel.part == part]
    sound = meter.sound(needed)
    if not meter.channels:
        return _NO_SENSOR
    if not needed:
        return f"No energy sensor here is known to cover the device '{device}'."
    # One card of several may be enough, whereas a host's packages are all needed.
    if len(sound) == len(needed) or (sound and part == "gpu"):
        return None
    if any(channel.part == "rail" for channel in meter.sound(channels)):
        return None
    return next(meter.faults[c.name] for c in needed if c.name in meter.faults)


def _cards_used(cards: Sequence[Channel], seat: Seat, device: str) -> list[Channel]:
    kind, _, ordinal = device.partition(":")
    if kind == "cuda" and any(card.uuid for card in cards):
        number = int(ordinal) if ordinal.isdigit() else 0
        uuid = seat.ask("cuda.device_uuid", stay_awake=True, ordinal=number)
        if matched := [card for card in cards if uuid and card.uuid == uuid]:
            return matched
    if holding := [card for card in cards if card.holds(seat.worker.pid)]:
        return holding
    # PyTorch calls an AMD card `cuda` too.
    alike = [card for card in cards if card.device == _VENDORS.get(kind)]
    possible = alike or (list(cards) if kind == "cuda" else [])
    return possible if len(possible) == 1 else []


def covering(meter: Meter, seat: Seat, device: str) -> list[Channel]:
    """The host's channels, and those of the cards that a running case is on. Raises WorkerError."""
    channels = candidates(meter, device)
    cards = _cards_used([channel for channel in channels if channel.device], seat, device)
    return [channel for channel in channels if channel.device is None] + cards
