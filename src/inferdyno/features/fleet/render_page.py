"""The page's section that puts machines side by side, from a fleet or from runs merged by hand."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from inferdyno.features.fleet.render_picks import pick_chart, pick_table, picks
from inferdyno.render.blocks import Charts, Choice, Section, Table, if_varied, text_column
from inferdyno.render.cases import grouped, valid_time_ms
from inferdyno.render.charts.bars import latency_chart
from inferdyno.render.charts.style import Chart
from inferdyno.render.metrics import INTERVAL, TYPICAL, metric_columns
from inferdyno.render.rankings import Entry, Ranking, numbered
from inferdyno.render.wording import target_label
from inferdyno.spec.results import Result, Run

_NOTE = (
    "Each machine's lowest time, or its search's pick. Machines are not measured in turns, so "
    "this is no verdict."
)


def entrants(run: Run) -> list[Result]:
    """The valid rows that may stand for a machine by their time.

    A search may have rejected its fastest. So may `generate`, whose picks are shown apart.
    """
    picked = () if run.best is None else (run.results[run.best],)
    rows = () if run.comparisons else picked if run.tuning else run.results
    return [row for row in rows if valid_time_ms(row) and row.kind in ("model", "pipeline")]


def fastest_of_each(rows: Sequence[Result]) -> list[Result]:
    """Of valid rows: each machine's fastest, with the fastest machine first."""
    in_order = sorted(rows, key=lambda row: valid_time_ms(row) or 0)
    return [own[0] for own in grouped(in_order, lambda row: row.system).values()]


def _chart(title: str, rows: Sequence[Result]) -> Chart:
    entries = tuple(
        Entry(f"{row.system}: {target_label(row)}", row, valid_time_ms(row) or 0) for row in rows
    )
    chart = latency_chart(Ranking(title, entries))
    return replace(chart, title=f"By machine: {title}", note=f"{chart.note} {_NOTE}")


def _rivals(runs: Sequence[Run]) -> list[tuple[str, list[Result]]]:
    """For each model that several machines timed, by each one's newest run of it."""
    newest: dict[tuple[str, int | None], dict[str, list[Result]]] = {}
    for run in runs:
        timed = (row for row in entrants(run) if row.kind == "model")
        # The same name with other work is another model, or another input size.
        for rows in grouped(timed, lambda row: (row.model, row.flops, row.system)).values():
            newest.setdefault((rows[0].model, rows[0].flops), {}).setdefault(rows[0].system, rows)
    shared = {subject: machines for subject, machines in newest.items() if len(machines) > 1}
    titles = numbered([model for model, _ in shared])
    return [
        (title, fastest_of_each([row for rows in machines.values() for row in rows]))
        for title, machines in zip(titles, shared.values(), strict=True)
    ]


def _table(rows: Sequence[Result]) -> Table:
    columns = [
        *if_varied(text_column("Model", (row.model for row in rows), "name", menu=True)),
        text_column("Machine", (row.system for row in rows), menu=True),
        text_column("Target", map(target_label, rows)),
        *metric_columns(rows, TYPICAL, INTERVAL),
    ]
    return Table("Each machine's best", columns, _NOTE)


def _shared_picks(runs: Sequence[Run]) -> dict[str, list[Result]]:
    return {subject: rows for subject, rows in picks(runs).items() if len(rows) > 1}


def _charts(runs: Sequence[Run]) -> list[tuple[str, Chart]]:
    return [
        *((title, _chart(title, rows)) for title, rows in _rivals(runs)),
        *((title, pick_chart(title, rows)) for title, rows in _shared_picks(runs).items()),
    ]


def section(runs: Sequence[Run]) -> Section:
    """`runs` are newest first. Empty unless two machines timed one model."""
    options = [(title, Charts([chart])) for title, chart in _charts(runs)]
    table = _table([row for _, rows in _rivals(runs) for row in rows])
    return Section("Machines", [Choice("Model", options), table, pick_table(_shared_picks(runs))])


def figures(runs: Sequence[Run]) -> Iterator[tuple[str, list[Chart]]]:
    """The charts that `report` also writes as files, by name."""
    yield "machine_comparison", [chart for _, chart in _charts(runs)]
