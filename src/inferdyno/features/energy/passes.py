"""The pass in which each case is called back to back, alone, beside the energy sensors."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from inferdyno.host.sensors.channels import Channel
from inferdyno.host.sensors.meter import Meter, open_meter
from inferdyno.host.workers import WorkerError
from inferdyno.runner.dealing import calls_within
from inferdyno.runner.handles import WorkerHandle
from inferdyno.runner.hooks import PassContext
from inferdyno.spec.energy import Metered, Part, Window
from inferdyno.spec.messages import IdentifyCard, TimeRequests, Turn
from inferdyno.spec.plan import Method, Plan, Progress
from inferdyno.store.journal import Journal

_NO_SENSOR = (
    "This machine has no energy sensor: no RAPL counters, NVIDIA or AMD GPU, Jetson rails or Apple "
    "chip. Virtual machines and containers often hide them."
)
_NEURAL = ("npu", "ane")
_VENDORS = {"cuda": "cuda", "rocm": "rocm", "migraphx": "rocm"}
_WINDOWS = 3
_WINDOW_S = 1.0
"""Outside a sweep. A sweep gives each case one window, as short as its sensors allow."""
_IDLE_LASTS_S = 60.0
_TURN_CALLS = 100_000
_TURN_S = 1.0
_TakeTurn = Callable[[float], Turn]
"""Makes calls for about this many seconds."""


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


def _cards_used(cards: Sequence[Channel], handle: WorkerHandle, device: str) -> list[Channel]:
    kind, _, ordinal = device.partition(":")
    if kind == "cuda" and any(card.uuid for card in cards):
        number = int(ordinal) if ordinal.isdigit() else 0
        uuid = handle.ask(IdentifyCard(number), stay_awake=True)
        if matched := [card for card in cards if uuid and card.uuid == uuid]:
            return matched
    if holding := [card for card in cards if card.holds(handle.worker.pid)]:
        return holding
    # PyTorch calls an AMD card `cuda` too.
    alike = [card for card in cards if card.device == _VENDORS.get(kind)]
    possible = alike or (list(cards) if kind == "cuda" else [])
    return possible if len(possible) == 1 else []


def covering(meter: Meter, handle: WorkerHandle, device: str) -> list[Channel]:
    """The host's channels, and those of the cards that a running case is on. Raises WorkerError."""
    channels = candidates(meter, device)
    cards = _cards_used([channel for channel in channels if channel.device], handle, device)
    return [channel for channel in channels if channel.device is None] + cards


def _schedule(channels: Sequence[Channel], method: Method) -> tuple[float, float, int]:
    """Seconds for the sensors to follow the load, seconds in a window, and how many windows."""
    lag_s, window_s = max(c.lag_s for c in channels), max(c.window_s for c in channels)
    if method.shared_workers:
        return lag_s, window_s, 1
    return lag_s, max(window_s, _WINDOW_S), _WINDOWS


def _case_s(meter: Meter, method: Method, device: str) -> float:
    channels = candidates(meter, device)
    if obstacle(meter, channels, device):
        return 0
    lag_s, window_s, windows = _schedule(meter.sound(channels), method)
    return lag_s + windows * window_s


def metering_s(plan: Plan) -> float:
    """About how long this pass takes on this machine, for a plan of which nothing has run."""
    if not plan.method.energy:
        return 0
    cases = (plan.cases[index] for group in plan.groups for index in group)
    devices = [case.target.device for case in cases if case.role == "result" and not case.refusal]
    with open_meter() as meter:
        return sum(_case_s(meter, plan.method, device) for device in devices)


def _taker(handle: WorkerHandle, journal: Journal) -> _TakeTurn:
    """A set of requests is served round and round, and a language model makes whole replies."""
    first = 0

    def take_turn(seconds: float) -> Turn:
        nonlocal first
        if generation := journal.plan.workload_of(handle.case).generation:
            whole_s = journal.plan.method.case_timeout_s  # So each prompt has its true share.
            return handle.turn(0, generation.new_tokens, whole_s, stay_awake=True)
        if not journal.plan.workload_of(handle.case).requests:
            return handle.turn(0, _TURN_CALLS, seconds, stay_awake=True)
        calls = calls_within(seconds / 2, journal.inspected[handle.case].warm_up)
        first += calls
        return handle.ask(TimeRequests(first - calls, calls, warm=False), stay_awake=True)

    return take_turn


def _keep_busy(take_turn: _TakeTurn, seconds: float) -> list[Turn]:
    turns: list[Turn] = []
    deadline = time.perf_counter() + seconds
    while (left_s := deadline - time.perf_counter()) > 0 or not turns:
        turns.append(take_turn(min(max(left_s, 0), _TURN_S)))
    return turns


def _busy_window(
    meter: Meter, channels: Sequence[Channel], take_turn: _TakeTurn, seconds: float
) -> Window:
    turns: list[Turn] = []

    def work() -> int:
        turns.extend(_keep_busy(take_turn, seconds))
        return sum(turn.calls for turn in turns)

    window = meter.measure(channels, work)
    lost = (turn.lost_share for turn in turns if turn.lost_share is not None)
    return replace(window, lost_share=max(lost, default=None))


class _Metering:
    def __init__(self, work: PassContext, meter: Meter) -> None:
        self._work, self._meter, self._journal = work, meter, work.writer.journal
        self._method = self._journal.plan.method
        self._idles: dict[str, tuple[float, Window]] = {}

    def device(self, case: int) -> str:
        """Where it really ran."""
        return self._journal.inspected[case].placement.device

    def _idle(self, device: str) -> Window:
        """Measured afresh now and then, since it drifts as the machine warms up."""
        taken_at, window = self._idles.get(device, (-math.inf, None))
        if window is None or time.monotonic() - taken_at > _IDLE_LASTS_S:
            channels = self._meter.sound(candidates(self._meter, device))
            lag_s, window_s, _ = _schedule(channels, self._method)

            def rest() -> int:
                time.sleep(window_s)
                return 0

            time.sleep(lag_s)
            window = self._meter.measure(channels, rest)
            self._idles[device] = (time.monotonic(), window)
        return window

    def _observe(self, handle: WorkerHandle, idle: Window) -> Metered:
        meter, device = self._meter, self.device(handle.case)
        handle.turn(0, 1, 0, stay_awake=True)
        channels = covering(meter, handle, device)
        if reason := obstacle(meter, channels, device):
            return Metered(handle.case, reason=reason)
        if warm_ups := self._journal.inspected[handle.case].warm_up.calls:
            handle.turn(0, warm_ups, self._method.probe_s, stay_awake=True)
        lag_s, window_s, wanted = _schedule(meter.sound(channels), self._method)
        take_turn = _taker(handle, self._journal)
        _keep_busy(take_turn, lag_s)
        windows: list[Window] = []
        # A call may be longer than several windows.
        while len(windows) < wanted and sum(w.seconds for w in windows) < wanted * window_s:
            windows.append(_busy_window(meter, channels, take_turn, window_s))
        names = {channel.name for channel in channels}
        idle = replace(idle, readings=tuple(r for r in idle.readings if r.sensor in names))
        return Metered(handle.case, tuple(windows), idle, needed_part(meter, device))

    def measure(self, case: int) -> Metered:
        """A case that fails here keeps its timings."""
        meter, device = self._meter, self.device(case)
        channels = candidates(meter, device)
        idle = None if obstacle(meter, channels, device) else self._idle(device)
        # The idle window may have shown that a counter is stuck.
        if (reason := obstacle(meter, channels, device)) or idle is None:
            return Metered(case, reason=reason)
        try:
            with self._work.alone(case) as handle:
                return self._observe(handle, idle)
        except WorkerError as error:
            return Metered(case, reason=f"The case failed beside the sensors. {error}")


def meter_cases(work: PassContext) -> None:
    """Does nothing unless the plan asks for it."""
    journal, plan = work.writer.journal, work.writer.journal.plan
    if not plan.method.energy:
        return
    done = {metered.case for metered in journal.events(Metered)}
    cases = [case for case in journal.sound_cases() if case not in done]
    with open_meter() as meter:
        metering = _Metering(work, meter)
        costs_s = [_case_s(meter, plan.method, metering.device(case)) for case in cases]
        for number, case in enumerate(cases):
            model = plan.workload_of(case).model
            work.report(Progress(f"Measuring the energy of {model}", sum(costs_s[number:])))
            work.writer.append(metering.measure(case))
    work.pool.end_pass()
