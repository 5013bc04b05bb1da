"""Calls a command that gives a run, and prints that run and where it is."""

import os
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from inferdyno.cli.output import progress_display, say, show, show_json
from inferdyno.features.energy.render import show_energy
from inferdyno.features.profile.render.terminal import show_profiles
from inferdyno.render.load.terminal import show_under_any_load
from inferdyno.render.terminal_run import show_run
from inferdyno.spec.results import PAGE, ExitStatus, Interrupted, Run

View = Callable[[Run], Iterable[RenderableType]]


def near(path: str) -> str:
    """Relative to here, if it is under here."""
    return os.path.relpath(path) if Path(path).is_relative_to(Path.cwd()) else path


def measure_and_show(
    command: Callable[..., Run],
    as_json: bool,
    *models: Any,
    view: View = show_under_any_load,
    **options: Any,
) -> int:
    """Returns the exit status. `view` gives the command's own tables."""
    try:
        with progress_display() as progress:
            result = command(*models, progress=progress, **options)
    except Interrupted as interrupted:
        result = interrupted.run
    if as_json:
        show_json(result.to_dict())
    elif result.estimate_s is not None:
        show(show_run(result))
    else:
        show([*show_energy(result), *show_profiles(result), *view(result)])
    if result.run_dir and result.exit_status != ExitStatus.INTERRUPTED:
        say(f"Report: {Path(near(result.run_dir), PAGE)}")
        if options.get("output") and any(row.status == "ok" for row in result.results):
            say(f"Output: {options['output']}")
    elif result.run_dir:
        resume = ["inferdyno", *str(result.command).split("-"), "--resume"]
        resume += ["--run-dir", near(result.run_dir)]
        for flag in ("markdown", "junit", "output"):
            resume += [f"--{flag}", str(options[flag])] if options.get(flag) else []
        say(f"Interrupted. To finish: {shlex.join(resume)}")
    return result.exit_status
