"""Vega, Vega-Lite and Vega-Embed as one script, which the page carries so that it works offline."""

import hashlib
import importlib.util
from contextlib import suppress
from functools import cache
from pathlib import Path

from inferdyno.render.charts.style import VEGA_LITE
from inferdyno.render.writing import write_whole
from inferdyno.spec.errors import UsageError

# The libraries' licence asks that its notice travel with every copy, and the bundler drops it.
_NOTICE = (
    "/* Vega, Vega-Lite and Vega-Embed: Copyright (c) University of Washington Interactive Data"
    " Lab. BSD 3-Clause licence: https://github.com/vega/vega/blob/main/LICENSE */\n"
)


def vega_script(cache_folder: Path) -> str:
    """Bundling takes seconds, so the script is kept under `cache_folder`."""
    path = cache_folder / "report" / f"vega-{_installation()}.js"
    with suppress(OSError, ValueError):
        digest, _, script = path.read_bytes().decode().partition("\n")
        if digest == _digest(script):
            return script
    script = _bundle()
    with suppress(UsageError):
        write_whole(path, f"{_digest(script)}\n{script}")
    return script


@cache
def _bundle() -> str:
    import vl_convert

    # Its stub makes `snippet` required; the default one puts the libraries on `window`.
    return _NOTICE + vl_convert.javascript_bundle(vl_version=VEGA_LITE)  # type: ignore[call-arg]


def _digest(script: str) -> str:
    return f"// {hashlib.sha256(script.encode()).hexdigest()}"


def _installation() -> str:
    """Changes when vl-convert does. Asking importlib.metadata for its version is far slower."""
    found = importlib.util.find_spec("vl_convert")
    files = Path(found.origin).parent.glob("vl_convert.*") if found and found.origin else ()
    return f"{VEGA_LITE}-{sum(file.stat().st_size for file in files):x}"
