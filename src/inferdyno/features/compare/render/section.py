"""The page's section on comparisons."""

from collections.abc import Iterator, Sequence

from inferdyno.features.compare.render.wording import changes_of, verdict_text
from inferdyno.features.load.render import paced_note
from inferdyno.render.blocks import (
    Block,
    Charts,
    Choice,
    Section,
    Table,
    number_column,
    text_column,
    unshown,
)
from inferdyno.render.cases import target_labels, valid_time_ms
from inferdyno.render.charts.bars import WHISKER, whisker_note, whiskers
from inferdyno.render.charts.style import (
    TOOLTIP,
    Chart,
    Spec,
    engine_colour,
    layered,
    row_axis,
    row_colour,
    rows_height,
)
from inferdyno.render.rankings import numbered, run_name, side_labels
from inferdyno.render.tables import origin_columns, run_column
from inferdyno.render.wording import change, duration
from inferdyno.spec.results import Comparison, Run

_GATE_OUTCOMES = {True: "passed", False: "failed", None: "undecided"}


def _margin(pair: Comparison) -> float | None:
    """That of the typical latency, which the table and the chart show. None if it is not gated."""
    typical = changes_of(pair).get("typical")
    return typical.margin if typical else None


def comparison_table(runs: Sequence[Run]) -> Table:
    """Every base and candidate."""
    pairs = [pair for run in runs for pair in run.comparisons]
    sides = [
        (run.results[p.base], run.results[p.candidate]) for run in runs for p in run.comparisons
    ]
    bases, candidates = zip(*sides, strict=True)
    labels = [side_labels(both) for both in sides]
    models = (" → ".join(dict.fromkeys(side.model for side in both)) for both in sides)
    bounds = ((p.low, p.high) if p.low and p.high else None for p in pairs)
    columns = [
        text_column("Model", models),
        text_column("Verdict", (pair.verdict for pair in pairs), "status", menu=True),
        number_column("Change in latency", (pair.ratio for pair in pairs), change),
        number_column("95% interval", bounds, lambda b: f"{change(b[0])} to {change(b[1])}"),
        text_column("Decided by", (pair.decided_by or "" for pair in pairs)),
        number_column("Margin", map(_margin, pairs), "±{:g}%".format),
        number_column("Detectable", (pair.detectable for pair in pairs), "{:.1f}%".format),
        number_column("Base latency", map(valid_time_ms, bases), duration),
        number_column("Candidate latency", map(valid_time_ms, candidates), duration),
        text_column("Base", (label for label, _ in labels)),
        text_column("Candidate", (label for _, label in labels)),
        *origin_columns(bases),
        run_column(run for run in runs for _ in run.comparisons),
    ]
    return Table("Verdicts", columns, paced_note(candidates))


def gate_table(runs: Sequence[Run]) -> Table:
    """Every limit that was checked."""
    gates = [gate for run in runs for gate in run.gates]
    results = [run.results[gate.result] for run in runs for gate in run.gates]
    columns = [
        text_column("Gate", (gate.name for gate in gates)),
        text_column("Outcome", (_GATE_OUTCOMES[gate.passed] for gate in gates), "status"),
        text_column("Model", (result.model for result in results)),
        text_column("Detail", (gate.message for gate in gates), "prose"),
        *origin_columns(results),
        unshown(text_column("Target", target_labels(results))),
        run_column(run for run in runs for _ in run.gates),
    ]
    return Table("Gates", columns)


def change_charts(run: Run, *, named: bool = False) -> list[Chart]:
    """Each comparison's interval against the margin. Empty where none has a ratio.

    `named` puts the run's name in the title.
    """
    rows: list[Spec] = []
    contrasts = set()
    for pair in run.comparisons:
        sides = base, candidate = run.results[pair.base], run.results[pair.candidate]
        if pair.ratio is None or {base.status, candidate.status} != {"ok"}:
            continue
        low, high = (None if end is None else end - 1 for end in (pair.low, pair.high))
        span = f"95%: {change(pair.low)} to {change(pair.high)}" if pair.low and pair.high else None
        labels = side_labels(sides)
        contrasts.add(f"It sets {labels[1]} against {labels[0]}. " if len(set(labels)) > 1 else "")
        size = f"{change(pair.ratio)} ({span or 'no interval'})"
        rows.append(
            {"label": f"{candidate.model}: {change(pair.ratio)}, {verdict_text(pair)}"}
            | {"change": pair.ratio - 1, "low": low, "high": high}
            | {"colour": engine_colour(candidate.engine)}
            | {"tip": f"{labels[1]}\nagainst {labels[0]}\n{size}", "about": base.model}
        )
    if not rows:
        return []
    for row, label in zip(rows, numbered([row["label"] for row in rows]), strict=True):
        row["label"] = label
    margin = (_margin(run.comparisons[0]) or 0) / 100
    ends = [row[end] for row in rows for end in ("low", "change", "high") if row[end] is not None]
    pad = 0.08 * (max(*ends, margin) - min(*ends, -margin)) + 1e-3
    x = {
        "field": "change",
        "type": "quantitative",
        "title": "Candidate's latency against the base's",
        "scale": {"domain": [min(*ends, -margin) - pad, max(*ends, margin) + pad], "nice": False},
        "axis": {"labelExpr": "datum.value ? format(datum.value, '+.2~%') : '0'", "tickCount": 6},
    }
    band = {"data": {"values": [{"low": -margin, "high": margin}]}, "encoding": WHISKER}
    dots = {"mark": {"type": "point", "filled": True, "size": 110, "opacity": 1}}
    estimates = {
        "encoding": {"y": row_axis(row["label"] for row in rows), "tooltip": TOOLTIP},
        "layer": [*whiskers(rows), {**dots, "encoding": {"x": x, "color": row_colour()}}],
    }
    shade = {"mark": {"type": "rect", "opacity": 0.18}, **band}
    title = f"Change in latency ({run_name(run)})" if named else "Change in latency"
    shaded = f" The band is the ±{100 * margin:g}% margin." if margin else ""
    contrast = contrasts.pop() if len(contrasts) == 1 else ""
    note = f"{contrast}Left is faster.{shaded} {whisker_note(rows)}"
    return [Chart(title, note, layered(rows, rows_height(len(rows)), {}, shade, estimates))]


def section(runs: Sequence[Run]) -> Section:
    """Empty where no run is a comparison."""
    compared = [run for run in runs if run.comparisons]
    if not compared:
        return Section("Comparisons", ())
    charts = [(run_name(run), Charts(found)) for run in compared if (found := change_charts(run))]
    blocks: list[Block] = [
        comparison_table(compared),
        gate_table(compared),
        Choice("Run", charts),
    ]
    return Section("Comparisons", blocks)


def figures(runs: Sequence[Run]) -> Iterator[tuple[str, list[Chart]]]:
    """The charts that `report` also writes as files, by name."""
    changes = (change_charts(run, named=len(runs) > 1) for run in runs)
    yield "latency_change", [chart for charts in changes for chart in charts]
