"""An evaluation as one table, for a paper or a README."""

import re
from collections.abc import Mapping, Sequence

from inferdyno.features.eval.render.wording import (
    Measure,
    Scored,
    faults,
    figure_bounds,
    figure_text,
    figure_value,
    measures,
    model_title,
    pairings,
    scored,
    sizes_text,
)
from inferdyno.render.cases import grouped
from inferdyno.render.latex import Cell, Mark, Tabular, conditions, latency_cells
from inferdyno.render.references import scored_labels
from inferdyno.render.wording import figure
from inferdyno.spec.results import Result, Run

_NAMES = ("Model", "Target")
_TIES = (
    "A score is told from the best by the paired change where one is the other's reference, and "
    "else by their intervals."
)


def _is_tied(best: Scored, rival: Scored) -> bool:
    """By the paired change where one is the other's reference, and else by their intervals."""
    (ours, top), (theirs, other) = best, rival
    changes = [a for a in (top, other) if a.change_low is not None and a.change_high is not None]
    if len(changes) == 1 and (
        ours.model == theirs.model or changes[0].paired_with in (ours.model, theirs.model)
    ):
        return (changes[0].change_low or 0) <= 0 <= (changes[0].change_high or 0)
    high, low = figure_bounds(top), figure_bounds(other)
    return bool(high and low and low[1] >= high[0])


def score_marks(pairs: Sequence[Scored]) -> dict[int, Mark]:
    """Of the figure that decides, by each result's identity.

    A reference's agreement has none, and nor has a score that shows a fault.
    """
    valid = (p for p in pairs if p[0].status == "ok" and figure_bounds(p[1]) and not p[1].fault)
    marks: dict[int, Mark] = {}
    for rivals in grouped(valid, lambda pair: pair[1].figure).values():
        best = max(rivals, key=lambda pair: figure_value(pair[1]) or 0)
        for rival in rivals if len(rivals) > 1 else ():
            is_best = figure_value(rival[1]) == figure_value(best[1])
            marks[id(rival[0])] = "best" if is_best else "tie" if _is_tied(best, rival) else ""
    return marks


def ties_note(marks: Mapping[int, Mark]) -> str:
    """Empty where every score is the best."""
    return _TIES if len(set(marks.values())) > 1 else ""


def _score(column: Measure, result: Result, mark: Mark) -> Cell:
    value, _, bounds = column.cell(result.accuracy).partition(" ")
    bounds = re.sub(r"(?<=\d)-", "–", bounds)
    return Cell(value, mark if column.text is figure_text and value != "-" else "", bounds)


def accuracy_table(run: Run) -> Tabular:
    """Scores are marked over the whole table. So is latency, unless a model has several targets."""
    results, columns, marks = run.results, measures(run.results), score_marks(scored(run.results))
    metered = any(result.energy_j for result in results)
    models = list(grouped(results, lambda result: result.group).values())
    labels = dict(zip(map(id, results), scored_labels(results), strict=True))

    def row(result: Result, latency: Cell) -> list[Cell]:
        costs = [result.memory_mib.peak, *([result.energy_j and result.energy_j * 1e3] * metered)]
        return [
            Cell(model_title(result)),
            Cell(labels[id(result)]),
            *(_score(column, result, marks.get(id(result), "")) for column in columns),
            latency,
            *(Cell(figure(cost)) for cost in costs),
        ]

    rivals = models if len(models) < len(results) else [list(results)]
    groups = [list(map(row, alike, latency_cells(alike))) for alike in rivals]
    titles = (*(c.title for c in columns), "Latency, ms", "Peak, MiB", *["Energy, mJ"] * metered)
    samples = f"Scored on {sizes_text(scored(results))}." if scored(results) else ""
    doubts = (sentence for alike in models for sentence in faults(alike))
    note = " ".join(
        (samples, *pairings(results), *doubts, conditions(run, results), ties_note(marks))
    )
    return Tabular((*_NAMES, *titles), groups, len(_NAMES), note)
