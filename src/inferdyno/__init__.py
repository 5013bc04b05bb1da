"""A benchmark and profiler for ML inference whose numbers can be trusted.

Each command is a function here that returns data and prints nothing. The names in `__all__` are
the public API. They load on first use: workers import this package on Python 3.8, and `--help`
must not wait for NumPy.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from inferdyno.commands.cache import cache_clean, cache_show
    from inferdyno.commands.compare import compare
    from inferdyno.commands.conv.logs import conv_import
    from inferdyno.commands.conv.selector import conv_pick, conv_train
    from inferdyno.commands.conv.sweep import conv_sweep
    from inferdyno.commands.doctor import doctor
    from inferdyno.commands.env import env_add, env_list, env_remove
    from inferdyno.commands.eval import eval
    from inferdyno.commands.fleet.functions import (
        fleet_init,
        fleet_join,
        fleet_run,
        fleet_serve,
        fleet_status,
    )
    from inferdyno.commands.machine import machine_restore, machine_show, machine_tune
    from inferdyno.commands.ops import ops
    from inferdyno.commands.pipelines.command import pipeline
    from inferdyno.commands.pipelines.scenarios import ScenarioBuilder, Suite
    from inferdyno.commands.profile import profile
    from inferdyno.commands.report import read_run, report
    from inferdyno.commands.run import run
    from inferdyno.commands.selftest import selftest
    from inferdyno.commands.tune import tune
    from inferdyno.spec.errors import UsageError
    from inferdyno.spec.plan import Progress
    from inferdyno.spec.results import Comparison, Interrupted, Result, Run

__version__ = "0.1.0"

__all__ = [
    "Comparison",
    "Interrupted",
    "Progress",
    "Result",
    "Run",
    "ScenarioBuilder",
    "Suite",
    "UsageError",
    "cache_clean",
    "cache_show",
    "compare",
    "conv_import",
    "conv_pick",
    "conv_sweep",
    "conv_train",
    "doctor",
    "env_add",
    "env_list",
    "env_remove",
    "eval",
    "fleet_init",
    "fleet_join",
    "fleet_run",
    "fleet_serve",
    "fleet_status",
    "machine_restore",
    "machine_show",
    "machine_tune",
    "ops",
    "pipeline",
    "profile",
    "read_run",
    "report",
    "run",
    "selftest",
    "tune",
]

_HOMES = {
    "spec.errors": ("UsageError",),
    "spec.plan": ("Progress",),
    "spec.results": ("Comparison", "Interrupted", "Result", "Run"),
    "commands.cache": ("cache_clean", "cache_show"),
    "commands.conv.logs": ("conv_import",),
    "commands.conv.selector": ("conv_pick", "conv_train"),
    "commands.conv.sweep": ("conv_sweep",),
    "commands.pipelines.command": ("pipeline",),
    "commands.fleet.functions": (
        "fleet_init",
        "fleet_join",
        "fleet_run",
        "fleet_serve",
        "fleet_status",
    ),
    "commands.machine": ("machine_restore", "machine_show", "machine_tune"),
    "commands.pipelines.scenarios": ("ScenarioBuilder", "Suite"),
    "commands.env": ("env_add", "env_list", "env_remove"),
    "commands.report": ("read_run",),
}

if not TYPE_CHECKING:  # A type checker would take any misspelt name for one of these.

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'inferdyno' has no attribute '{name}'")
        home = next((home for home, names in _HOMES.items() if name in names), f"commands.{name}")
        return getattr(importlib.import_module(f"inferdyno.{home}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
