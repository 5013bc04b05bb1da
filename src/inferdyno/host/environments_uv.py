"""Running uv with the user's pip settings, which uv does not read by itself."""

from __future__ import annotations

import configparser
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import platformdirs
from uv import find_uv_bin

from inferdyno.spec.catalog import TELEMETRY_OFF
from inferdyno.spec.errors import UsageError

# For each pip option: the variable that carries it to uv, and what separates its values there.
# Variables, unlike arguments, keep an index's password out of the process list.
_PIP_TO_UV = {
    "index-url": ("UV_INDEX_URL", None),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "trusted-host": ("UV_INSECURE_HOST", " "),
    "cert": ("SSL_CERT_FILE", None),
    "client-cert": ("SSL_CLIENT_CERT", None),
    "proxy": ("ALL_PROXY", None),
}


def run_uv(*arguments: str, text_in: str = "") -> subprocess.CompletedProcess[str]:
    """Run uv to its end. Its own variables, where the user has set them, win over pip's."""
    settings = pip_settings()
    variables = {
        variable: separator.join(settings[option].split()) if separator else settings[option]
        for option, (variable, separator) in _PIP_TO_UV.items()
        if settings.get(option)
    }
    if "UV_EXTRA_INDEX_URL" in variables:
        # pip takes the best version from all its indexes; uv would stop at the first with the name.
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    no_index = settings.get("no-index", "").lower() in ("1", "true", "yes", "on")
    flags = ["--no-index"] if no_index and arguments[0] == "pip" else []
    return subprocess.run(
        [find_uv_bin(), *arguments, *flags, "--color=never"],
        input=text_in,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env={**variables, **os.environ, **TELEMETRY_OFF},
        check=False,
    )


def pip_settings() -> dict[str, str]:
    """The options that `pip install` would take from its files and its variables."""
    parser = configparser.RawConfigParser(strict=False)
    for file in _pip_files():
        try:
            parser.read(file, encoding="utf-8")
        except (configparser.Error, UnicodeError) as error:
            raise UsageError(f"pip's settings in {file} cannot be read. Mend that file.") from error
    pairs = [p for part in ("global", "install") if part in parser for p in parser.items(part)]
    pairs += [(k[4:], v) for k, v in os.environ.items() if k.startswith("PIP_") and v]
    return {key.lower().replace("_", "-").removeprefix("--"): text.strip() for key, text in pairs}


def _pip_files() -> Iterator[Path]:
    """Later files win: https://pip.pypa.io/en/stable/topics/configuration/"""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return
    windows = sys.platform == "win32"
    name = "pip.ini" if windows else "pip.conf"
    folders = platformdirs.PlatformDirs("pip", appauthor=False, roaming=True, multipath=True)
    for folder in folders.site_config_dir.split(os.pathsep):
        yield Path(folder, name)
    if sys.platform == "linux":
        yield Path("/etc", name)
    if not (chosen and os.path.exists(chosen)):
        yield Path.home() / ("pip" if windows else ".pip") / name
        if sys.platform == "darwin":
            yield Path.home() / ".config" / "pip" / name
        yield folders.user_config_path / name
    yield Path(sys.prefix, name)
    if chosen:
        yield Path(chosen)


def installed_pythons() -> dict[tuple[int, ...], str]:
    """A CPython for each minor version from 3.8: ours first, then from the newest down."""
    found: dict[tuple[int, ...], str] = {}
    # uv sees only the pyenv versions that are active.
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    for python in sorted(pyenv.glob("versions/3.*/bin/python")):
        parts = python.parents[1].name.split(".")
        if all(part.isdigit() for part in parts):
            found[3, int(parts[1])] = str(python)
    listing = run_uv("python", "list", "--only-installed", "--offline", "--output-format=json")
    for entry in json.loads(listing.stdout) if listing.returncode == 0 else ():
        if entry["implementation"] == "cpython" and entry["variant"] == "default":
            parts = entry["version_parts"]
            found.setdefault((parts["major"], parts["minor"]), entry["path"])
    ours = tuple(sys.version_info[:2])
    others = sorted((v for v in found if v >= (3, 8) and v != ours), reverse=True)
    return {ours: sys.executable, **{version: found[version] for version in others}}
