"""The columns that our own tables and traces add to TVM's and Chrome's layouts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from inferdyno.features.profile.readers.text import DamagedError, amount, counter, decode_json
from inferdyno.spec.profiles import EXPORT_FORMAT, KernelTime

_COUNTER = "counter:"


def exported_fields(about: Mapping[str, str]) -> dict[str, Any]:
    """Those of the whole profile."""
    if (version := amount(about.get("inferdyno format"), "its format")) > EXPORT_FORMAT:
        raise DamagedError(
            f"it is of format {version:g}, and this inferdyno reads up to {EXPORT_FORMAT}: upgrade"
        )
    return {
        "source": about.get("Source") or "inferdyno",
        "per": "log" if about.get("Per") == "log" else "inference",
        "estimated": about.get("Estimated") == "yes",
    }


def exported_kernel(kernel: KernelTime, row: Mapping[str, str]) -> KernelTime:
    """`kernel` has what TVM's own columns say."""
    cells = {key: cell for key, cell in row.items() if cell}
    readings = {key: counter(cell) for key, cell in cells.items() if key.startswith(_COUNTER)}
    return replace(
        kernel,
        op=cells.get("Operator"),
        shapes=cells.get("Argument Shapes"),
        precision=cells.get("Precision"),
        flops=int(amount(cells["FLOPs"], "a count of FLOPs")) if "FLOPs" in cells else None,
        added=cells.get("Added") == "yes",
        nodes=decode_json(cells.get("Nodes", "[]"), tuple[str, ...]),
        counters={k.removeprefix(_COUNTER): v for k, v in readings.items() if v is not None},
    )
