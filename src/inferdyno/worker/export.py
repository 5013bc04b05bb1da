"""A search's questions to an engine's adapter. No model is run."""

from __future__ import annotations

from typing import Any

from inferdyno.engines import export
from inferdyno.spec.target import Target
from inferdyno.worker.session import read_artifact
from inferdyno.worker.threads import as_loaded


def tunable(_: None) -> list[Any]:
    """Each engine and kind of device, with the options that are worth trying there."""
    return [[*key, options] for key, options in export.TUNABLE.items()]


def loader(_: None, artifact: dict[str, Any], target: dict[str, Any]) -> list[str]:
    """The lines that load this artifact for this target."""
    return export.loader_lines(read_artifact(artifact), as_loaded(Target(**target)))
