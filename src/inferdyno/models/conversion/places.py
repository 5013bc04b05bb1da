"""Choosing the environment that a route runs in."""

from __future__ import annotations

from collections.abc import Sequence

from inferdyno.host.environments import installed_versions, managed, own_environment
from inferdyno.spec.errors import UnavailableError
from inferdyno.spec.target import Environment


class Places:
    """Remembers each environment's packages, so that a sweep asks once."""

    def __init__(self) -> None:
        self._versions: dict[str, dict[str, str]] = {}

    def versions(self, environment: Environment) -> dict[str, str]:
        """Package versions; none for an environment that is broken."""
        if environment.python not in self._versions:
            try:
                found = installed_versions(environment)
            except UnavailableError:
                found = {}
            # ONNX Runtime's builds have names of their own, and all import as `onnxruntime`.
            for build in ("gpu", "directml", "migraphx", "openvino"):
                if f"onnxruntime-{build}" in found:
                    found.setdefault("onnxruntime", found[f"onnxruntime-{build}"])
            self._versions[environment.python] = found
        return self._versions[environment.python]

    def torch_release(self, environment: Environment) -> str | None:
        """PyTorch's major and minor version, within which its files are sure to load."""
        version = self.versions(environment).get("torch")
        return version and ".".join(version.split(".")[:2])

    def choose(
        self, needs: Sequence[str], recipe: str, case: Environment, reader: Environment | None
    ) -> Environment:
        """The first environment with the packages: ours, the case's, then the managed ones.

        `reader` will load the PyTorch file that is written, so its release is preferred.
        """
        others = sorted(managed(), key=lambda environment: environment.name != recipe)
        release = reader and self.torch_release(reader)
        able = []
        for environment in (own_environment(), case, *others):
            if all(package in self.versions(environment) for package in needs):
                if release in (None, self.torch_release(environment)):
                    return environment
                able.append(environment)
        if not able:
            first, *rest = needs
            packages = f"{first} with {' and '.join(rest)}" if rest else first
            raise UnavailableError(
                f"No environment has {packages}. Run `inferdyno env add {recipe}`."
            )
        return able[0]
