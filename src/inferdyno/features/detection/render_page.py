"""The page's section on detectors' accuracy."""

from __future__ import annotations

from collections.abc import Sequence

from inferdyno.features.detection.render import map_of, signed
from inferdyno.render.blocks import (
    Column,
    Section,
    Table,
    change_column,
    if_varied,
    number_column,
    text_column,
)
from inferdyno.render.references import are_references, scored_labels
from inferdyno.render.tables import date_columns
from inferdyno.spec.accuracy import Accuracy
from inferdyno.spec.results import Result, Run

_Scored = tuple[Result, str, Accuracy]
_SCORE = "{:.3f}".format


def _who(scored: Sequence[_Scored]) -> list[Column]:
    rows = [row for row, _, _ in scored]
    return [
        text_column("Model", (row.scenario or row.model for row in rows), "name", menu=True),
        text_column("Target", (target for _, target, _ in scored), menu=True),
        *if_varied(text_column("Machine", (row.system for row in rows), menu=True)),
        *date_columns(rows),
    ]


def _scores_table(scored: Sequence[_Scored]) -> Table:
    scores = [accuracy for _, _, accuracy in scored]
    references = are_references([row for row, _, _ in scored])
    maps = (None if a.map_low is None else (a.map_low, a.map_high) for a in scores)
    changes = (None if a.change_low is None else (a.change_low, a.change_high) for a in scores)
    columns = [
        *_who(scored),
        *if_varied(text_column("Status", (row.status for row, _, _ in scored), "status")),
        number_column("mAP", (a.map for a in scores), _SCORE),
        number_column("95% interval", maps, lambda ends: "–".join(map(_SCORE, ends))),
        number_column("mAP50", (a.map50 for a in scores), _SCORE),
        *change_column("Change", (a.change for a in scores), signed, references),
        *change_column(
            "Change's interval", changes, lambda e: " to ".join(map(signed, e)), references
        ),
        number_column("Images", (a.samples for a in scores), "{:,}".format),
    ]
    note = (
        "An interval is for a far larger set of such images, which tends to score lower. A change "
        "is from the reference: the unconverted model on its own engine, or your fp32 file of it."
    )
    return Table("mAP", columns, note)


def _classes_table(scored: Sequence[_Scored]) -> Table:
    pairs = [(entry, one) for entry in scored for one in entry[2].by_class]
    classes = [one for _, one in pairs]
    references = are_references([entry[0] for entry, _ in pairs])
    columns = [
        *_who([entry for entry, _ in pairs]),
        text_column("Class", (one.name for one in classes), "name"),
        number_column("AP", (one.map for one in classes), _SCORE),
        number_column("AP50", (one.map50 for one in classes), _SCORE),
        number_column("Boxes", (one.boxes for one in classes), "{:,}".format),
        *change_column("Change", (one.change for one in classes), signed, references),
    ]
    return Table("By class", columns, "The figures of a class with few boxes are mostly chance.")


def section(runs: Sequence[Run]) -> Section:
    """Empty where no run has any."""
    scored: list[_Scored] = []
    for run in runs:
        pairs = [(row, accuracy) for row in run.results if (accuracy := map_of(row))]
        if run.tuning:  # Candidates that differ only in threads or options share one score.
            firsts = {(r.engine, r.requested.device, a.by_class): (r, a) for r, a in pairs[::-1]}
            pairs = list(firsts.values())[::-1]
        labels = scored_labels([row for row, _ in pairs])
        scored += ((row, label, a) for (row, a), label in zip(pairs, labels, strict=True))
    return Section("Detectors", (_scores_table(scored), _classes_table(scored)) if scored else ())
