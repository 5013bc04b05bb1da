"""An evaluation of detectors as one table, for a paper."""

from collections.abc import Sequence

from inferdyno.features.detection.render import map_change_text, map_of, near_zero_answers
from inferdyno.features.eval.render.table import score_marks, ties_note
from inferdyno.features.eval.render.wording import figure_bounds, sizes_text
from inferdyno.features.pipeline.render.wording import frame_rate, is_timed, pipeline_results
from inferdyno.render.cases import grouped, target_labels
from inferdyno.render.latex import Cell, Mark, Tabular, conditions, figure_cell, speed_mark
from inferdyno.render.leads import rate_bounds
from inferdyno.spec.results import Result, Run

_HEADER = ("Model", "Target", "mAP", "mAP50", "Change", "FPS")


def _scores(row: Result, mark: Mark) -> list[Cell]:
    if (accuracy := map_of(row)) is None:
        return [Cell("-")] * 3
    bounds = figure_bounds(accuracy)
    return [
        Cell(f"{accuracy.map:.3f}", mark, "({:.3f}–{:.3f})".format(*bounds) if bounds else ""),
        Cell(f"{accuracy.map50:.3f}"),
        Cell(map_change_text(accuracy)),
    ]


def _speed(row: Result, rivals: Sequence[Result]) -> Cell:
    if not is_timed(row):
        return Cell(row.status)
    best = max(rivals, key=lambda rival: frame_rate(rival)[0] or 0)
    mark = speed_mark(row, best, rivals, lambda each: rate_bounds(*frame_rate(each)[1:]))
    return figure_cell(*frame_rate(row), mark)


def detector_tables(run: Run) -> list[Tabular]:
    """One for a finished `eval` that has an mAP. Both figures are marked over the whole table."""
    rows = pipeline_results(run)
    pairs = [(row, accuracy) for row in rows if (accuracy := map_of(row))]
    if run.command != "eval" or not run.finished or not pairs:
        return []
    marks, timed = score_marks(pairs), list(filter(is_timed, rows))
    groups = [
        [
            [Cell(model), Cell(label), *_scores(row, marks.get(id(row), "")), _speed(row, timed)]
            for row, label in zip(members, target_labels(members), strict=True)
        ]
        for model, members in grouped(rows, lambda row: row.model).items()
    ]
    sentences = (
        f"Scored on {sizes_text(pairs)}. A change is from the reference, image by image.",
        *near_zero_answers(run),
        conditions(run, rows),
        ties_note(marks),
    )
    return [Tabular(_HEADER, groups, 2, " ".join(sentences))]
