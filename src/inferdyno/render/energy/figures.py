"""How energy is written, and which results have any."""

from collections.abc import Iterable

from inferdyno.render.wording import figure
from inferdyno.spec.energy import Energy
from inferdyno.spec.results import Result


def joules(value: float | None) -> str:
    """In the unit that suits it."""
    if value is None:
        return "-"
    unit, scale = ("J", 1) if value >= 1 else ("mJ", 1e3) if value >= 1e-3 else ("µJ", 1e6)
    return f"{figure(value * scale)} {unit}"


def watts(value: float | None) -> str:
    """Such as `12.5 W`."""
    return "-" if value is None else f"{figure(value)} W"


def metered(results: Iterable[Result]) -> list[tuple[Result, Energy]]:
    """The valid results that some sensor covered."""
    return [(row, row.energy) for row in results if row.energy and row.status == "ok"]


def sensors_text(energy: Energy) -> str:
    """Those in the total, then the others with their own figures."""
    others = (
        f"{name} {joules(j)}" for name, j in energy.sensors_j.items() if name not in energy.counted
    )
    return "; ".join(filter(None, (" + ".join(energy.counted), ", ".join(others))))
