"""`inferdyno machine show`, `tune` and `restore`."""

from typing import Annotated

from cyclopts import App, Parameter

import inferdyno
from inferdyno.cli.output import show, show_json
from inferdyno.render.tuning import show_settings
from inferdyno.spec.results import ExitStatus
from inferdyno.spec.tuning import MachineSettings

_Json = Annotated[bool, Parameter(help="Print one JSON document on standard output.")]


def _show(machine: MachineSettings, as_json: bool) -> int:
    if as_json:
        show_json(machine.to_dict())
    else:
        show(show_settings(machine))
    failed = any(setting.outcome == "failed" for setting in machine.settings)
    return ExitStatus.NO_RESULT if failed else ExitStatus.FINE


def machine_show(*, json: _Json = False) -> int:
    """Show the governor, turbo, SMT and GPU settings, and what `tune` would make them."""
    return _show(inferdyno.machine_show(), json)


def machine_tune(*, gpu_clock: int | None = None, json: _Json = False) -> int:
    """Hold the clocks steady until `restore` or a reboot. Needs root.

    Parameters
    ----------
    gpu_clock
        Lock NVIDIA GPUs at this many MHz. Default: each one's default application clock.
    """
    return _show(inferdyno.machine_tune(gpu_clock=gpu_clock), json)


def machine_restore(*, json: _Json = False) -> int:
    """Put back the values from before `tune`, or from before a run that crashed."""
    return _show(inferdyno.machine_restore(), json)


def register(app: App, order: int) -> None:
    """Add the command."""
    machine = App(name="machine", help="The settings that move timings.", sort_key=order)
    machine.command(machine_show, name="show", sort_key=0)
    machine.command(machine_tune, name="tune", sort_key=1)
    machine.command(machine_restore, name="restore", sort_key=2)
    app.command(machine)
