"""Language models on several machines. A machine stands by its pick, which keeps to the limits."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rich.console import RenderableType

from inferdyno.features.generate.render.charts import decode_chart
from inferdyno.features.generate.render.metrics import DECODE, DECODE_BOUNDS, FIRST, KL
from inferdyno.features.generate.render.wording import figures_of, lengths_text
from inferdyno.render.blocks import Table, if_varied, text_column
from inferdyno.render.cases import grouped
from inferdyno.render.charts.style import Chart
from inferdyno.render.metrics import metric_columns, metric_table
from inferdyno.render.terminal import plain
from inferdyno.render.wording import target_label
from inferdyno.spec.results import Result, Run

_NOTE = "Each machine's pick. Machines are not measured in turns, so this is no verdict."


def picks(runs: Sequence[Run]) -> dict[str, list[Result]]:
    """By model and lengths: each machine's pick in its first run of them, the fastest first.

    Machines may pick different forms of a model, so its first form names them all.
    """
    found: dict[str, dict[str, Result]] = {}
    for run in runs:
        rows = (row for row in run.results if row.generation)
        for forms in grouped(rows, lambda r: (r.system, r.group, figures_of(r).family)).values():
            for row in (row for row in forms if figures_of(row).picked):
                subject = f"{forms[0].model}, {lengths_text(row)}"
                found.setdefault(subject, {}).setdefault(row.system, row)
    return {
        subject: sorted(own.values(), key=lambda row: -(DECODE.value(row) or 0))
        for subject, own in found.items()
    }


def _label(row: Result) -> str:
    return f"{row.model} on {target_label(row)}"


def pick_chart(subject: str, rows: Sequence[Result]) -> Chart:
    """In tokens a second."""
    chart = decode_chart(f"By machine: {subject}", rows, [f"{r.system}: {_label(r)}" for r in rows])
    return replace(chart, note=f"{chart.note} {_NOTE}")


def pick_table(found: dict[str, list[Result]]) -> Table:
    """For the page."""
    rows = [row for own in found.values() for row in own]
    subjects = (subject for subject, own in found.items() for _ in own)
    columns = [
        *if_varied(text_column("Generation", subjects, "name")),
        text_column("Machine", (row.system for row in rows), menu=True),
        text_column("Pick", map(_label, rows), "prose"),
        *metric_columns(rows, DECODE, DECODE_BOUNDS, FIRST, KL),
    ]
    return Table("Each machine's pick", columns, _NOTE)


def show_picks(run: Run) -> Iterator[RenderableType]:
    """For a terminal."""
    names = {"machine": lambda row: plain(row.system), "its pick": lambda row: plain(_label(row))}
    for subject, rows in picks([run]).items():
        yield from (
            plain(subject, "bold"),
            metric_table(rows, names, (DECODE, DECODE_BOUNDS, KL)),
            "",
        )
