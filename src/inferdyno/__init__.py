"""A benchmark and profiler for ML inference whose numbers can be trusted.

Each command is a function here that returns data and prints nothing. The names in `__all__` are
the public API. They load on first use: workers import this package on Python 3.8, and `--help`
must not wait for NumPy.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from inferdyno.features.admin.api import (
        cache_clean,
        cache_show,
        doctor,
        env_add,
        env_list,
        env_remove,
        machine_restore,
        machine_show,
        machine_tune,
    )
    from inferdyno.features.compare.api import compare
    from inferdyno.features.compare.exporting import export
    from inferdyno.features.compare.selftest import selftest
    from inferdyno.features.conv.importing import conv_import
    from inferdyno.features.conv.selecting import conv_pick, conv_train
    from inferdyno.features.conv.sweep import conv_sweep
    from inferdyno.features.eval.api import eval
    from inferdyno.features.fleet.api import (
        fleet_init,
        fleet_join,
        fleet_run,
        fleet_serve,
        fleet_status,
    )
    from inferdyno.features.generate.api import generate
    from inferdyno.features.history.api import history
    from inferdyno.features.ops.api import ops
    from inferdyno.features.pipeline.api import pipeline
    from inferdyno.features.pipeline.scenarios import ScenarioBuilder, Suite
    from inferdyno.features.profile.api import profile
    from inferdyno.features.report.api import report
    from inferdyno.features.run.api import run
    from inferdyno.features.tune.api import tune
    from inferdyno.measuring.stored import read_run
    from inferdyno.spec.errors import UsageError
    from inferdyno.spec.plan import Progress
    from inferdyno.spec.results import Comparison, Interrupted, Result, Run

__version__ = "0.4.0"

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
    "export",
    "fleet_init",
    "fleet_join",
    "fleet_run",
    "fleet_serve",
    "fleet_status",
    "generate",
    "history",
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
    "inferdyno.spec.errors": "UsageError",
    "inferdyno.spec.plan": "Progress",
    "inferdyno.spec.results": "Comparison Interrupted Result Run",
    "inferdyno.measuring.stored": "read_run",
    "inferdyno.features.compare.exporting": "export",
    "inferdyno.features.compare.selftest": "selftest",
    "inferdyno.features.conv.importing": "conv_import",
    "inferdyno.features.conv.selecting": "conv_pick conv_train",
    "inferdyno.features.conv.sweep": "conv_sweep",
    "inferdyno.features.pipeline.scenarios": "ScenarioBuilder Suite",
    "inferdyno.features.admin.api": "cache_clean cache_show doctor env_add env_list env_remove "
    "machine_restore machine_show machine_tune",
}
"""Any other name is in the `api.py` of the feature that it is named after."""

if not TYPE_CHECKING:  # A type checker would take any misspelt name for one of these.

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'inferdyno' has no attribute '{name}'")
        homes = (home for home, names in _HOMES.items() if name in names.split())
        home = next(homes, f"inferdyno.features.{name.partition('_')[0]}.api")
        found = getattr(importlib.import_module(home), name)
        if isinstance(found, type):
            return found
        return importlib.import_module("inferdyno.measuring.public").public(found)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
