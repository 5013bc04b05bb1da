"""Finding the Pythons that engines and converters run in, and what each has installed."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from inferdyno.host.folders import environments_folder
from inferdyno.spec.errors import UnavailableError, UsageError
from inferdyno.spec.target import Environment

OWN_NAME = "default"
RECORD_FILE = "inferdyno.json"
"""Marks a folder as a finished managed environment, and says what was asked for."""

_LIST_PACKAGES = """
import json, site, sys
from importlib import metadata
if sys.prefix == sys.base_prefix:
    sys.path.insert(0, site.getusersitepackages())
print(json.dumps([[d.metadata["Name"], d.version] for d in metadata.distributions()]))
"""


def own_environment() -> Environment:
    """The environment that inferdyno itself runs in."""
    return Environment(OWN_NAME, sys.executable)


def managed() -> list[Environment]:
    """The environments that `inferdyno env add` has finished, by name."""
    records = sorted(environments_folder().glob(f"[!.]*/{RECORD_FILE}"))
    return [Environment(record.parent.name, str(python_of(record.parent))) for record in records]


def resolve(name_or_python: str) -> Environment:
    """What `--env` means: a managed environment's name, a Python, or a virtual environment."""
    known = [own_environment(), *managed()]
    for environment in known:
        if environment.name == name_or_python:
            if not os.path.exists(environment.python):
                raise UsageError(
                    f"The Python behind environment '{environment.name}' is gone. "
                    f"Run `inferdyno env remove {environment.name}`, then add it again."
                )
            return environment
    # A virtual environment's Python is a link; following it would leave the environment.
    path = Path(os.path.abspath(os.path.expanduser(name_or_python)))
    for candidate in (python_of(path), path / "python.exe") if path.is_dir() else (path,):
        if shutil.which(str(candidate)):
            return Environment(name_or_python, str(candidate))
    raise UsageError(
        f"'{name_or_python}' is not a managed environment, a Python or a virtual environment's "
        f"folder. Give a path or one of: {', '.join(e.name for e in known)}. "
        "`inferdyno env add` makes a new one."
    )


def python_of(folder: Path) -> Path:
    """Where a virtual environment keeps its interpreter."""
    return folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def installed_versions(environment: Environment) -> dict[str, str]:
    """Versions by canonical package name, read from metadata: no package is imported."""
    if environment.python == sys.executable:
        pairs = [(found.name, found.version) for found in metadata.distributions()]
    else:
        command = [environment.python, "-I", "-c", _LIST_PACKAGES]
        try:
            answer = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=60
            )
            pairs = json.loads(answer.stdout.splitlines()[-1])
        except (OSError, subprocess.SubprocessError, ValueError, IndexError) as error:
            raise UnavailableError(
                f"Environment '{environment.name}' has no working Python 3.8 or newer."
            ) from error
    # Of two copies on the path, the first is the one that gets imported.
    return {canonical(name): version for name, version in reversed(pairs) if name}


def canonical(package: str) -> str:
    """A package's name as indexes spell it."""
    return re.sub(r"[-_.]+", "-", package).lower()
