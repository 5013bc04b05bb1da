"""Tuning and restoring. What is put back is what was there, never a default."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from inferdyno.host.machine_settings.knobs import UNLOCKED, Knob, SettingError, find_knobs
from inferdyno.host.machine_settings.saved import Change, Key, locked, read_changes, write_changes
from inferdyno.host.sensors.system import System
from inferdyno.spec.checkup import Setting

_UNREADABLE = "Its value cannot be read, so it could not be put back."


def _setting(knob: Knob, changes: Mapping[Key, Change]) -> Setting:
    change = changes.get((knob.kind, knob.device))
    value = knob.read() if knob.read else change.new if change else None
    saved = change.old if change else None
    return Setting(knob.kind, knob.device, value, knob.wanted, saved, reason=knob.reason)


def _set(knob: Knob, value: str) -> None:
    knob.write(value)
    if knob.read and (found := knob.read()) != value:
        raise SettingError(f"The system left it at '{found}'.")


def show(system: System) -> list[Setting]:
    """Changes nothing, and needs no privileges."""
    changes = read_changes(system)
    with find_knobs(system) as knobs:
        return [_setting(knob, changes) for knob in knobs]


def _planned(knob: Knob, setting: Setting, keep_lock: bool) -> Setting:
    """With its outcome, unless it has to be changed."""
    if setting.value and (setting.value == knob.wanted or (keep_lock and not knob.read)):
        return replace(setting, outcome="unchanged", reason=None)
    if knob.wanted is None or (knob.read and not setting.value):
        return replace(setting, outcome="skipped", reason=knob.reason or _UNREADABLE)
    return setting


def tune(system: System, gpu_clock_mhz: int | None = None) -> list[Setting]:
    """Change what can be changed. Tuning twice keeps the values from before the first time."""
    with locked(), find_knobs(system, gpu_clock_mhz) as knobs:
        earlier = read_changes(system)
        settings = [_planned(k, _setting(k, earlier), gpu_clock_mhz is None) for k in knobs]
        changes = dict(earlier)
        for setting in settings:
            if setting.outcome is None:
                key, old = (setting.kind, setting.device), setting.saved or setting.value
                changes[key] = Change(*key, old or UNLOCKED, setting.tuned or "")
        write_changes(system, changes.values())
        for number, (knob, setting) in enumerate(zip(knobs, settings, strict=True)):
            if setting.outcome is not None:
                continue
            key = (knob.kind, knob.device)
            try:
                _set(knob, changes[key].new)
                settings[number] = replace(_setting(knob, changes), outcome="tuned")
            except SettingError as error:
                if key in earlier:
                    changes[key] = earlier[key]
                elif not knob.read or knob.read() == setting.value:
                    del changes[key]
                skipped = _setting(knob, changes)
                settings[number] = replace(skipped, outcome="skipped", reason=str(error))
        write_changes(system, changes.values())
    return settings


def _put_back(change: Change, knob: Knob | None) -> Setting:
    setting = Setting(change.kind, change.device, change.old, change.new, outcome="restored")
    try:
        if knob is None:
            raise SettingError("It cannot be reached now.")
        if not knob.read and change.old != UNLOCKED:
            raise SettingError(f"A clock lock cannot go back to '{change.old}'.")
        if not knob.read or knob.read() != change.old:
            _set(knob, change.old)
    except SettingError as error:
        value = knob.read() if knob and knob.read else None
        return replace(setting, value=value, saved=change.old, outcome="failed", reason=str(error))
    return setting


def restore(system: System, keep: Collection[Key] = ()) -> list[Setting]:
    """Put back all but `keep`, last first. What fails stays in the file, for another attempt."""
    settings = []
    with locked():
        changes = read_changes(system)
        undoing = [key for key in reversed(changes) if key not in keep]
        # The CPUs that SMT brings back have governors of their own to restore.
        for smt_first in (True, False):
            keys = [key for key in undoing if (key[0] == "smt") == smt_first]
            with find_knobs(system) as knobs:
                found = {(knob.kind, knob.device): knob for knob in knobs}
                settings += [_put_back(changes[key], found.get(key)) for key in keys]
        restored = {(s.kind, s.device) for s in settings if s.outcome == "restored"}
        write_changes(system, (change for key, change in changes.items() if key not in restored))
    return settings[::-1]
