"""Joules a call, from the sensors' windows. What no sensor counted is never filled in."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from inferdyno.analysis.evidence import Evidence
from inferdyno.spec.codes import Code
from inferdyno.spec.energy import Energy, Metered, Part, Reading, Window
from inferdyno.spec.events import is_quiet
from inferdyno.spec.results import Result, Run
from inferdyno.spec.target import Notice

_ADDENDS: tuple[Part, ...] = ("host", "dram", "gpu", "npu")
_NOT_YET = "The run stopped before this case was reached. --resume finishes it."
_NO_HOST = "This machine has no sensor for its CPU."
_DISTURBED = Notice(
    Code.ENERGY_DISTURBED,
    "Other processes ran while energy was measured, and the sensors counted their work too.",
)
_WITHOUT_LOAD = Notice(
    Code.ENERGY_WITHOUT_LOAD,
    "Energy is for one request at a time, back to back, and not under this run's load.",
)


def _not_measured(reason: str | None) -> Notice:
    return Notice(Code.ENERGY_NOT_MEASURED, f"Energy was not measured. {reason}")


def _joules(windows: Sequence[Window], sensors: Collection[str]) -> float:
    return sum(r.joules or 0 for w in windows for r in w.readings if r.sensor in sensors)


def _idle_power_w(idle: Window | None, sensors: Collection[str]) -> float | None:
    if idle is None or set(sensors) - {r.sensor for r in idle.readings if r.joules is not None}:
        return None
    return _joules([idle], sensors) / idle.seconds


def _whole_parts(readings: Sequence[Reading]) -> dict[Part, list[str]]:
    """The sensors of each part of which none ever failed: half of a host is not a host."""
    failed = {reading.part for reading in readings if reading.joules is None}
    parts: dict[Part, list[str]] = {}
    for sensor, part in dict.fromkeys((r.sensor, r.part) for r in readings if r.part not in failed):
        parts.setdefault(part, []).append(sensor)
    return parts


def _with_total(
    energy: Energy, metered: Metered, counted: Sequence[str], flops: int | None
) -> tuple[float, Energy]:
    joules = _joules(metered.windows, counted)
    call_j, power_w = joules / energy.calls, joules / energy.duration_s
    idle_w = _idle_power_w(metered.idle, counted)
    each = [_joules([window], counted) / window.calls for window in metered.windows]
    return call_j, replace(
        energy,
        per_gflop_j=call_j / flops * 1e9 if flops else None,
        power_w=power_w,
        idle_power_w=idle_w,
        above_idle_j=call_j * (1 - idle_w / power_w) if idle_w and idle_w < power_w else None,
        min_j=min(each) if len(each) > 1 else None,
        max_j=max(each) if len(each) > 1 else None,
        counted=tuple(counted),
    )


def _omissions(readings: Sequence[Reading]) -> list[Notice]:
    """What a total of host, memory and device leaves out."""
    reasons = {r.part: r.reason for r in readings if r.joules is None and r.part in _ADDENDS}
    missing = list(dict.fromkeys(r.sensor for r in readings if r.part in reasons))
    if not any(reading.part == "host" for reading in readings):
        missing, reasons = ["the host", *missing], {"host": _NO_HOST, **reasons}
    if not missing:
        return []
    message = f"Energy leaves out {', '.join(missing)}. {next(iter(reasons.values()))}"
    return [Notice(Code.ENERGY_PARTIAL, message)]


def _measured(row: Result, metered: Metered) -> Result:
    windows = metered.windows
    readings = [reading for window in windows for reading in window.readings]
    calls, seconds = sum(w.calls for w in windows), sum(w.seconds for w in windows)
    parts = _whole_parts(readings)
    call_j = {part: _joules(windows, sensors) / calls for part, sensors in parts.items()}
    failed = {reading.sensor for reading in readings if reading.joules is None}
    sound = dict.fromkeys(r.sensor for r in readings if r.sensor not in failed)
    energy = Energy(
        host_j=call_j.get("host"),
        gpu_j=call_j.get("gpu"),
        dram_j=call_j.get("dram"),
        npu_j=call_j.get("npu"),
        gpu_power_w=call_j["gpu"] * calls / seconds if "gpu" in call_j else None,
        sensors_j={sensor: _joules(windows, [sensor]) / calls for sensor in sound},
        calls=calls,
        duration_s=seconds,
    )
    if metered.needs not in parts:
        reason = next(r.reason for r in readings if r.part == metered.needs and r.reason)
        notices = (*row.warnings, _not_measured(reason))
        return replace(row, energy=energy if sound else None, warnings=notices)
    counted = parts.get("board") or [name for part in _ADDENDS for name in parts.get(part, ())]
    energy_j, energy = _with_total(energy, metered, counted, row.flops)
    added = [] if "board" in parts else _omissions(readings)
    added += [] if all(is_quiet(window.lost_share) for window in windows) else [_DISTURBED]
    return replace(row, energy_j=energy_j, energy=energy, warnings=(*row.warnings, *added))


def _row(row: Result, metered: Metered | None) -> Result:
    if row.status != "ok":
        return row
    if metered is None or not metered.windows:
        notice = _not_measured(_NOT_YET if metered is None else metered.reason)
        return replace(row, warnings=(*row.warnings, notice))
    if row.concurrency > 1 or row.pacing:
        row = replace(row, warnings=(*row.warnings, _WITHOUT_LOAD))
    return _measured(row, metered)


def with_energy(run: Run, evidence: Evidence, cases: Sequence[int]) -> Run:
    """Each metered case's energy."""
    if not evidence.journal.plan.method.energy:
        return run
    metered = {event.case: event for event in evidence.journal.events(Metered)}
    rows = zip(run.results, cases, strict=True)
    return replace(run, results=tuple(_row(row, metered.get(case)) for row, case in rows))
