"""The functions of `env`, `cache`, `doctor` and `machine`."""

from __future__ import annotations

import signal
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from inferdyno.host import environments, environments_build
from inferdyno.host.boards.health import board_sensors, missing_modules
from inferdyno.host.conditions import busy_cores, noise_sources
from inferdyno.host.environments_cuda import missing_gpu
from inferdyno.host.folders import cache_folder, environments_folder
from inferdyno.host.machine_settings import changes
from inferdyno.host.machine_settings.saved import state_file
from inferdyno.host.sensor_survey import find_sensors
from inferdyno.host.sensors import system as systems
from inferdyno.host.sites import current_site
from inferdyno.measuring.boards import measured_machine, reaching
from inferdyno.measuring.engines import Engines
from inferdyno.measuring.machine_settings import ENDINGS, handling
from inferdyno.measuring.options import AnyPath, Options, check_options
from inferdyno.models.conversion import cache
from inferdyno.spec.boards import ADVICE, python_there
from inferdyno.spec.checkup import Checkup, MachineSettings, Setting
from inferdyno.spec.codes import Code
from inferdyno.spec.errors import UnavailableError, UsageError
from inferdyno.spec.target import Environment, Notice

_MOST_MHZ = 100_000
_BOARDS_NEED = {
    "numpy": ("numpy", "every command"),
    "cv2": ("opencv-python-headless", "pipeline, like any scoring of a detector,"),
    "PIL": ("pillow", "pipeline, like any scoring of a detector,"),
    "av": ("av", "pipeline --video"),
}


@dataclass(frozen=True)
class ManagedEnvironment:
    """An environment that `env_add` built."""

    name: str
    python: str
    packages: dict[str, str]
    """The installed version of each package that was asked for; empty if its Python is gone."""
    warning: str | None = None
    """From `env_add`: why it will not find the GPU that it is for."""


def env_add(
    package: str, *, name: str | None = None, python: str | None = None
) -> ManagedEnvironment:
    """Build the environment for `NAME` or `NAME==VERSION`, which downloads its packages.

    `python` is a version such as `3.12`, or a path; by default, the first Python here that has
    wheels. Asking again for what is already there installs nothing. A failure raises UsageError
    and leaves nothing behind.
    """
    recipe = environments_build.recipe_for(package)
    name = recipe.name if name is None else name
    environments_build.build(recipe, name, python)
    return replace(_describe(environments.resolve(name)), warning=missing_gpu(recipe))


def env_list() -> tuple[ManagedEnvironment, ...]:
    """The managed environments, by name."""
    return tuple(_describe(environment) for environment in environments.managed())


def env_remove(name: str) -> ManagedEnvironment:
    """Delete a managed environment, and return what it was."""
    known = {environment.name: environment for environment in environments.managed()}
    if name not in known:
        choices = f"There are: {', '.join(known)}." if known else "There are none."
        raise UsageError(f"There is no managed environment called '{name}'. {choices}")
    removed = _describe(known[name])
    environments_build.remove(name)
    return removed


def _describe(environment: Environment) -> ManagedEnvironment:
    try:
        versions = environments.installed_versions(environment)
    except UnavailableError:
        versions = {}
    requirements = environments_build.requirements_of(environments_folder() / environment.name)
    names = (requirement.partition("==")[0].partition("[")[0] for requirement in requirements)
    packages = {name: versions[name] for name in names if name in versions}
    return ManagedEnvironment(environment.name, environment.python, packages)


@dataclass(frozen=True)
class CacheSection:
    """One kind of thing that is kept, such as `converted` models."""

    name: str
    entries: int
    size_bytes: int


@dataclass(frozen=True)
class LeftEntry:
    """One that `cache_clean` did not remove."""

    path: str
    size_bytes: int
    reason: str


@dataclass(frozen=True)
class CacheUse:
    """Entries in the cache folder, in all and by kind."""

    folder: str
    limit_bytes: int
    entries: int
    size_bytes: int
    sections: tuple[CacheSection, ...]
    left: tuple[LeftEntry, ...] = ()
    """After `cache_clean`, what is still there. The other fields do not count it."""


def cache_show() -> CacheUse:
    """What the cache holds."""
    return _summary(cache.items())


def cache_clean() -> CacheUse:
    """Empty the cache, but for what live runs use. Returns what was removed and `left`."""
    cache.limit_bytes()  # A bad setting is reported before anything is removed.
    reasons = cache.clean()
    left = (LeftEntry(str(item.path), item.size_bytes, why) for item, why in reasons.items() if why)
    return replace(_summary([item for item, why in reasons.items() if not why]), left=tuple(left))


def _summary(items: list[cache.Item]) -> CacheUse:
    sections = []
    for name in cache.SECTIONS:
        sizes = [item.size_bytes for item in items if item.section == name]
        sections.append(CacheSection(name, len(sizes), sum(sizes)))
    total = sum(section.size_bytes for section in sections)
    return CacheUse(str(cache_folder()), cache.limit_bytes(), len(items), total, tuple(sections))


def _lacking(engines: Engines) -> Iterator[str]:
    for python in map(python_there, engines.environments.values()):
        for module in current_site().call(missing_modules, python, list(_BOARDS_NEED)):
            package, user = _BOARDS_NEED[module]
            yield f"{python} lacks {package}, which {user} needs."


def doctor(*, env: AnyPath | Sequence[AnyPath] = (), on: str | None = None) -> Checkup:
    """Look at this machine, and at the engines that a run with the same `env` would find.

    With `on`, as in `ssh://pi`, look at that board instead.
    """
    settings = check_options({"env": env, "on": on}, Options)
    with reaching(settings.flags(), settings.progress):
        site, machine = current_site(), measured_machine()
        # Before our own workers add to the load.
        noise = tuple(site.call(noise_sources, machine, site.call(busy_cores)))
        engines = Engines(settings.env)
        statuses = engines.statuses(engines.every_offer())
        if machine.board is None:
            return Checkup(machine, statuses, find_sensors(), noise)
        state = machine.board.state
        noise += tuple(
            Notice(Code.BOARD_THROTTLED, f"Its clocks are lowered for {cause}. {ADVICE[cause]}")
            for cause in state.throttling or ()
        )
        return Checkup(
            machine, statuses, site.call(board_sensors, state), noise, (*_lacking(engines),)
        )


def _result(settings: Sequence[Setting]) -> MachineSettings:
    return MachineSettings(tuple(settings), str(state_file()))


def machine_show() -> MachineSettings:
    """Each setting as it is, what `machine_tune` would make it, and any value to restore."""
    return _result(changes.show(systems.this_system()))


def machine_tune(*, gpu_clock: int | None = None) -> MachineSettings:
    """Hold the clocks steady until `machine_restore` or a reboot. Skips what it may not change.

    `gpu_clock` is in MHz. The default is each GPU's own default application clock.
    """
    if gpu_clock is not None and not (isinstance(gpu_clock, int) and 0 < gpu_clock < _MOST_MHZ):
        raise UsageError(f"--gpu-clock is {gpu_clock!r}. Give a clock in MHz, such as 1410.")
    with handling(ENDINGS, signal.SIG_IGN):
        return _result(changes.tune(systems.this_system(), gpu_clock))


def machine_restore() -> MachineSettings:
    """Put back the values from before `machine_tune`, or from before a run that crashed."""
    with handling(ENDINGS, signal.SIG_IGN):
        return _result(changes.restore(systems.this_system()))
