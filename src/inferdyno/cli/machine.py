"""`inferdyno machine show`, `tune` and `restore`."""

import inferdyno
from inferdyno.cli.flags import UngroupedJson
from inferdyno.cli.output import show, show_json
from inferdyno.render.tuning import show_settings
from inferdyno.spec.results import ExitStatus
from inferdyno.spec.tuning import MachineSettings


def _show(machine: MachineSettings, as_json: bool) -> int:
    if as_json:
        show_json(machine.to_dict())
    else:
        show(show_settings(machine))
    failed = any(setting.outcome == "failed" for setting in machine.settings)
    return ExitStatus.NO_RESULT if failed else ExitStatus.FINE


def machine_show(*, json: UngroupedJson = False) -> int:
    """Show the governor, turbo, SMT and GPU settings, and what `tune` would make them."""
    return _show(inferdyno.machine_show(), json)


def machine_tune(*, gpu_clock: int | None = None, json: UngroupedJson = False) -> int:
    """Hold the clocks steady until `restore` or a reboot. Needs root.

    Parameters
    ----------
    gpu_clock
        Lock NVIDIA GPUs at this many MHz. Default: each one's default application clock.
    """
    return _show(inferdyno.machine_tune(gpu_clock=gpu_clock), json)


def machine_restore(*, json: UngroupedJson = False) -> int:
    """Put back the values from before `tune`, or from before a run that crashed."""
    return _show(inferdyno.machine_restore(), json)
