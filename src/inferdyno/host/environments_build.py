"""Making and removing managed environments, which others see whole or not at all."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock

from inferdyno.host.environments import (
    OWN_NAME,
    RECORD_FILE,
    canonical,
    installed_versions,
    python_of,
)
from inferdyno.host.environments_cuda import for_this_driver, torch_flags
from inferdyno.host.environments_uv import installed_pythons, run_uv
from inferdyno.host.folders import environments_folder
from inferdyno.host.processes import describe_exit
from inferdyno.spec.catalog import RECIPES, TELEMETRY_OFF, Recipe
from inferdyno.spec.errors import UsageError
from inferdyno.spec.target import Environment

_REQUEST = re.compile(r"([\w.-]+)(?:==(\d[\w.+!]*))?", re.ASCII)
_PIN = re.compile(r"==\d[^;]*")
_RECORD_FORMAT = 1
_NAME = re.compile(r"[A-Za-z0-9][\w.+-]{0,79}", re.ASCII)
_NUMPY_MISMATCH = re.compile(r"compiled using NumPy 1|_ARRAY_API|numpy\.core\.multiarray failed")


def recipe_for(request: str) -> Recipe:
    """The recipe for `NAME` or `NAME==VERSION`. The latter is named `NAME-VERSION`."""
    match = _REQUEST.fullmatch(request.strip())
    wanted = canonical(match[1]) if match else None
    recipe = next((r for r in RECIPES if wanted in (r.name, r.package)), None)
    if match is None or recipe is None:
        raise UsageError(
            f"There is no environment called '{request}'. Give NAME or NAME==VERSION, where NAME "
            f"is one of: {', '.join(r.name for r in RECIPES)}."
        )
    recipe, version = for_this_driver(recipe), match[2]
    if version is None:
        return recipe
    beside = recipe.beside
    if version != recipe.version:
        beside = tuple(_PIN.sub("", requirement) for requirement in beside)
    return recipe._replace(name=f"{recipe.name}-{version}", version=version, beside=beside)


def build(recipe: Recipe, name: str, python: str | None) -> None:
    """Install `recipe` as `name`, unless that is already there. Blocks while another does so."""
    with _turn(name) as (folder, scratch):
        if folder.exists():
            same_python = python is None or python == _record(folder).get("python")
            if requirements_of(folder) == recipe.requirements and same_python:
                return
            raise UsageError(
                f"'{name}' already exists with other contents. Run `inferdyno env remove {name}` "
                "first, or choose another name with --name."
            )
        base = _named_python(python) if python else _python_with_wheels(recipe)
        _uv("venv", "--relocatable", "--no-project", f"--python={base}", str(scratch))
        install = ("pip", "install", f"--python={python_of(scratch)}", *_build_flags(recipe))
        _uv(*install, *recipe.requirements)
        complaint = _import_complaint(scratch, recipe.module)
        if complaint and _NUMPY_MISMATCH.search(complaint):
            # Releases from before NumPy 2 do not say that they cannot work with it.
            _uv(*install, *recipe.requirements, "numpy<2")
            complaint = _import_complaint(scratch, recipe.module)
        if complaint:
            raise UsageError(
                f"{recipe.requirements[0]} installs here but cannot be imported, so nothing was "
                f"kept: {complaint.splitlines()[-1]}"
            )
        if recipe.is_engine:
            _add_image_packages(scratch)
        record = {"format": _RECORD_FORMAT, "requirements": recipe.requirements, "python": python}
        (scratch / RECORD_FILE).write_text(json.dumps(record), encoding="utf-8")
        scratch.rename(folder)


def remove(name: str) -> None:
    """Delete a managed environment."""
    with _turn(name) as (folder, scratch):
        if (folder / RECORD_FILE).is_file():
            folder.rename(scratch)


def requirements_of(folder: Path) -> tuple[str, ...]:
    """What a managed environment was built from; empty if its record cannot be read."""
    return tuple(_record(folder).get("requirements", ()))


def _record(folder: Path) -> dict[str, Any]:
    try:
        record = json.loads((folder / RECORD_FILE).read_bytes())
    except (OSError, ValueError):
        return {}
    return record if isinstance(record, dict) and record.get("format") == _RECORD_FORMAT else {}


@contextlib.contextmanager
def _turn(name: str) -> Iterator[tuple[Path, Path]]:
    """Hold the name's lock. Yields its folder, and a scratch path that is then deleted."""
    if not _NAME.fullmatch(name) or name == OWN_NAME:
        raise UsageError(
            f"'{name}' cannot name an environment. Use letters, digits, '.', '-' and '_', starting "
            f"with a letter or a digit, and not '{OWN_NAME}'."
        )
    root = environments_folder()
    scratch = root / f".{name}.partial"
    lock = FileLock(root / f".{name}.lock")
    try:
        root.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except OSError as error:
        raise UsageError(
            f"Cannot write to {root}: {error.strerror}. Set INFERDYNO_ENVS to another folder."
        ) from error
    try:
        # Only a killed install leaves one behind.
        shutil.rmtree(scratch, ignore_errors=True)
        yield root / name, scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        lock.release()


def _named_python(python: str) -> str:
    """A path, or a version; uv fetches a version that is not installed."""
    if re.fullmatch(r"3\.\d+", python):
        return installed_pythons().get(tuple(map(int, python.split("."))), python)
    return python


def _python_with_wheels(recipe: Recipe) -> str:
    refusals = {}
    for version, python in installed_pythons().items():
        flags = (f"--python={python}", *_build_flags(recipe))
        attempt = run_uv("pip", "compile", "-", *flags, text_in="\n".join(recipe.requirements))
        if attempt.returncode == 0:
            return python
        if "No solution found" not in attempt.stderr:
            raise UsageError(_failure(attempt))
        refusals[".".join(map(str, version))] = attempt
    raise UsageError(
        f"No Python here ({', '.join(refusals)}) can install {recipe.requirements[0]}. Check the "
        "version and that it is built for this system, or name a Python for uv to fetch, as in "
        f"`--python 3.12`. {_failure(next(iter(refusals.values())))}"
    )


def _add_image_packages(folder: Path) -> None:
    """Beside the NumPy that the engine works with. Without wheels, only pipelines are lost.

    PyAV has wheels for fewer systems, and comes by itself so that its absence loses only video.
    """
    python = python_of(folder)
    numpy = installed_versions(Environment(folder.name, str(python)))["numpy"]
    flags = (f"--python={python}", "--only-binary=:all:")
    for packages in (("opencv-python-headless", "pillow"), ("av",)):
        run_uv("pip", "install", *flags, f"numpy=={numpy}", *packages)


def _build_flags(recipe: Recipe) -> tuple[str, ...]:
    if recipe.wheels_only:
        return ("--only-binary=:all:", *torch_flags(recipe))
    return tuple(f"--config-settings-package={recipe.package}:{s}" for s in recipe.build_settings)


def _uv(*arguments: str) -> None:
    attempt = run_uv(*arguments)
    if attempt.returncode != 0:
        raise UsageError(_failure(attempt))


def _failure(attempt: subprocess.CompletedProcess[str]) -> str:
    start = re.search(r"^\s*(error:|×)", attempt.stderr, re.MULTILINE)
    words = attempt.stderr[start.end() if start else 0 :].split()
    said = " ".join(words)[:700] or describe_exit(attempt.returncode)
    return f"Nothing was installed. uv: {said}"


def _import_complaint(folder: Path, module: str) -> str | None:
    attempt = subprocess.run(
        [python_of(folder), "-I", "-c", f"import {module}"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env={**os.environ, **TELEMETRY_OFF},
        check=False,
    )
    if attempt.returncode == 0 and not _NUMPY_MISMATCH.search(attempt.stderr):
        return None
    return attempt.stderr.strip() or f"Python {describe_exit(attempt.returncode)}"
