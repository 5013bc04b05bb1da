"""Where a route runs: its environment, and a process that stays up to pay for its imports once."""

from __future__ import annotations

import contextlib
import json
import re
import subprocess
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from inferdyno.host.environments import installed_versions, managed, own_environment
from inferdyno.host.processes import Child
from inferdyno.spec.errors import UnavailableError
from inferdyno.spec.target import Environment

_SERVER = "inferdyno.convert.serving"
_EXIT_GRACE_S = 5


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
            for build in ("cuda", "directml"):
                if f"onnxruntime-genai-{build}" in found:
                    found.setdefault("onnxruntime-genai", found[f"onnxruntime-genai-{build}"])
            self._versions[environment.python] = found
        return self._versions[environment.python]

    def torch_release(self, environment: Environment) -> str | None:
        """PyTorch's major and minor version, within which its files are sure to load."""
        version = self.versions(environment).get("torch")
        return version and ".".join(version.split(".")[:2])

    def choose(
        self,
        needs: Sequence[str],
        recipe: str,
        case: Environment,
        reader: Environment | None,
        *,
        named: Sequence[Environment] = (),
        least: Mapping[str, str] | None = None,
    ) -> Environment:
        """The first environment with the packages: `named`, ours, the case's, the managed ones.

        `reader` will load the PyTorch file that is written, so its release is preferred, except
        to one that is named. `least` gives the oldest versions that will do.
        """
        others = sorted(managed(), key=lambda environment: environment.name != recipe)
        release = reader and self.torch_release(reader)
        able = []
        for environment in (*named, own_environment(), case, *others):
            found = self.versions(environment)
            if all(package in found for package in needs) and all(
                _numbers(found[package]) >= _numbers(v) for package, v in (least or {}).items()
            ):
                if environment in named or release in (None, self.torch_release(environment)):
                    return environment
                able.append(environment)
        if not able:
            first, *rest = needs
            packages = f"{first} with {' and '.join(rest)}" if rest else first
            raise UnavailableError(
                f"No environment has {packages}. Run `inferdyno env add {recipe}`."
            )
        return able[0]


def _numbers(version: str) -> list[int]:
    """Its major and minor numbers."""
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


class RouteProcess:
    """Started by the first request, and again after a crash. Use it from one thread."""

    def __init__(self, python: str, module: str, log: Path) -> None:
        self._python, self._module, self.log = python, module, log
        self._child: Child | None = None

    def ask(self, request: dict[str, Any], timeout_s: float | None) -> dict[str, Any]:
        """The reply, as `convert.serving` defines it. A crash or a timeout is an `error`."""
        child = self._child or self._start()
        requests, replies = child.process.stdin, child.process.stdout
        assert requests is not None
        assert replies is not None
        expired = threading.Event()

        def expire() -> None:
            expired.set()
            child.kill()

        timer = threading.Timer(timeout_s or threading.TIMEOUT_MAX, expire)
        timer.start()
        try:
            with contextlib.suppress(OSError):  # It has died, which the read below finds out.
                requests.write(json.dumps(request).encode() + b"\n")
                requests.flush()
            # Anything else was printed at start-up, before the route took the pipe for itself.
            line = next((x for x in replies if x.startswith(b'{"') and x.endswith(b"}\n")), None)
        except BaseException:
            self.close()
            raise
        finally:
            timer.cancel()
            timer.join()
        if line is None and expired.is_set():
            reply = {"error": f"it did not finish in {timeout_s:g} s"}
        elif line is None:
            reply = {"error": f"its process {_ending(child)}"}
        else:
            reply = json.loads(line)
        # A converter that failed halfway may have left its global state changed.
        if "error" in reply or expired.is_set():
            self.close()
        return reply

    def close(self) -> None:
        """End the process, if it is running."""
        if self._child is not None:
            self._child.close()
            self._child = None

    def _start(self) -> Child:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with open(self.log, "ab") as log:
            self._child = Child(self._python, _SERVER, [self._module], log=log, piped=True)
        return self._child


def _ending(child: Child) -> str:
    try:
        child.process.wait(_EXIT_GRACE_S)
    except subprocess.TimeoutExpired:
        return "stopped answering"
    return child.describe_exit()
