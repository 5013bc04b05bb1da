"""`inferdyno env`: isolated environments for engines and converters."""

from __future__ import annotations

from dataclasses import dataclass

from inferdyno.host import environments, environments_build
from inferdyno.host.environments_recipes import recipe_for
from inferdyno.host.folders import environments_folder
from inferdyno.spec.errors import UnavailableError, UsageError
from inferdyno.spec.target import Environment


@dataclass(frozen=True)
class ManagedEnvironment:
    """An environment that `env_add` built."""

    name: str
    python: str
    packages: dict[str, str]
    """The installed version of each package that was asked for; empty if its Python is gone."""


def env_add(
    package: str, *, name: str | None = None, python: str | None = None
) -> ManagedEnvironment:
    """Build the environment for `NAME` or `NAME==VERSION`, which downloads its packages.

    `python` is a version such as `3.12`, or a path; by default, the first Python here that has
    wheels. Asking again for what is already there installs nothing. A failure raises UsageError
    and leaves nothing behind.
    """
    recipe = recipe_for(package)
    name = recipe.name if name is None else name
    environments_build.build(recipe, name, python)
    return _describe(environments.resolve(name))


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
