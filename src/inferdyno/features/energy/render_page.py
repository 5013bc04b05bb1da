"""The page's section on energy."""

from collections.abc import Iterator, Sequence

from inferdyno.features.energy.render import Rows, joules, metered, sensors_text, watts
from inferdyno.render.blocks import (
    Choice,
    Section,
    Table,
    chart_menu,
    if_measured,
    number_column,
    text_column,
)
from inferdyno.render.cases import grouped, subject_text, target_labels
from inferdyno.render.charts.bars import bar, labelled_bars
from inferdyno.render.charts.style import Chart, Spec, engine_colour, zero_axis
from inferdyno.render.rankings import run_name
from inferdyno.render.tables import origin_columns
from inferdyno.spec.energy import Energy
from inferdyno.spec.results import Result, Run

_NOTE = (
    "Each case ran alone, with its calls back to back. A call's energy includes the idle power, "
    "and whatever else the sensors cover. Compare only rows with the same sensors."
)


def _table(rows: Rows) -> Table:
    results, energies = [row for row, _ in rows], [energy for _, energy in rows]
    columns = (
        text_column("Case", (row.scenario or subject_text(row) for row in results), "name"),
        text_column("Target", target_labels(results), menu=True),
        number_column("A call", (row.energy_j for row in results), joules),
        *if_measured(
            number_column("Above idle", (e.above_idle_j for e in energies), joules),
            number_column("A GFLOP", (e.per_gflop_j for e in energies), joules),
            number_column("Power", (e.power_w for e in energies), watts),
            number_column("Idle power", (e.idle_power_w for e in energies), watts),
            number_column("Host", (e.host_j for e in energies), joules),
            number_column("DRAM", (e.dram_j for e in energies), joules),
            number_column("GPU", (e.gpu_j for e in energies), joules),
            number_column("NPU", (e.npu_j for e in energies), joules),
        ),
        text_column("Sensors", map(sensors_text, energies), "prose"),
        *origin_columns(results),
    )
    return Table("Energy", columns, _NOTE)


def _bar(row: Result, energy: Energy, label: str) -> Spec:
    powers = f"{watts(energy.power_w)}, idle {watts(energy.idle_power_w)}"
    return {
        "label": label,
        "mj": 1e3 * (row.energy_j or 0),
        "above": 1e3 * (energy.above_idle_j or 0),
        "text": joules(row.energy_j),
        "colour": engine_colour(row.engine),
        "tip": f"{label}\n{joules(row.energy_j)} a call\n{powers}\n{sensors_text(energy)}",
    }


def _chart(title: str, rows: Rows) -> Chart:
    ordered = sorted(rows, key=lambda pair: pair[0].energy_j or 0)
    labels = target_labels([row for row, _ in ordered])
    labels = [
        f"{text} ({n})" if labels.count(text) > 1 else text for n, text in enumerate(labels, 1)
    ]
    bars = [_bar(*pair, label) for pair, label in zip(ordered, labels, strict=True)]
    x = zero_axis("mj", "Millijoules per call", bars[-1]["mj"] * 1.22 or 1, "plain")
    spec = labelled_bars(bars, "mj", bar(x, opacity=0.4), bar({**x, "field": "above"}))
    return Chart(f"Energy: {title}", "Shorter is better. The solid part is above idle.", spec)


def _charts(runs: Sequence[Run]) -> list[Chart]:
    """One for each model or scenario of each run. A sweep's many cases have only the table."""
    charts = []
    for run in runs:
        rows = [p for p in metered(run.results) if p[0].energy_j and p[0].operator is None]
        for name, members in grouped(rows, lambda p: p[0].scenario or p[0].model).items():
            charts.append(_chart(f"{name} ({run_name(run)})" if len(runs) > 1 else name, members))
    return charts


def section(runs: Sequence[Run]) -> Section:
    """Empty where no run has any."""
    rows = metered(row for run in runs for row in run.results)
    drawn = ((run, _charts([run])) for run in runs)
    charts = [(run_name(run), chart_menu("Energy", found)) for run, found in drawn if found]
    return Section("Energy", (_table(rows), Choice("Run", charts)))


def figures(runs: Sequence[Run]) -> Iterator[tuple[str, list[Chart]]]:
    """The charts that `report` also writes as files, by name."""
    yield "energy", _charts(runs)
