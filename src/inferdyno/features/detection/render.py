"""A detector's accuracy in words, and as a terminal shows it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table

from inferdyno.render.terminal import plain, table
from inferdyno.render.wording import distinct_label
from inferdyno.spec.accuracy import Accuracy
from inferdyno.spec.pipeline import is_near_zero
from inferdyno.spec.results import Result, Run

_MOST_CLASSES = 8
_MOST_COLUMNS = 8
_MOST_NAMED = 3


def map_of(row: Result) -> Accuracy | None:
    """Its accuracy, if that is a detector's."""
    return row.accuracy if row.accuracy and row.accuracy.map is not None else None


def is_hopeless(row: Result) -> bool:
    """Whether it has an mAP, and that is near zero."""
    return row.accuracy is not None and is_near_zero(row.accuracy.map, row.accuracy.map50)


def signed(change: float) -> str:
    """What rounds to nothing has a plus."""
    return f"{change:+z.3f}"


def map_text(accuracy: Accuracy) -> str:
    """With any interval."""
    low, high = accuracy.map_low, accuracy.map_high
    return f"{accuracy.map:.3f}" + ("" if low is None else f" ({low:.3f} to {high:.3f})")


def map_change_text(accuracy: Accuracy) -> str:
    """With any interval."""
    change, low, high = accuracy.change, accuracy.change_low, accuracy.change_high
    if change is None:
        return "-"
    interval = "" if low is None or high is None else f" ({signed(low)} to {signed(high)})"
    other = f" from {accuracy.paired_with}" if accuracy.paired_with else ""
    return signed(change) + interval + other


def _scores_table(scored: Sequence[tuple[str, Accuracy]]) -> Table:
    changes = ["change from\nthe reference"] if any(a.change is not None for _, a in scored) else []
    numbers = [""] if len(scored) > 1 else []
    headers = (*numbers, "accuracy", "mAP\n(95% interval)", "mAP50", *changes)
    grid = table(*headers, text_columns=len(numbers) + 1)
    for number, (label, accuracy) in enumerate(scored, start=1):
        cells = (
            *(str(number) for _ in numbers),
            label,
            map_text(accuracy),
            f"{accuracy.map50:.3f}",
        )
        grid.add_row(*map(plain, (*cells, *(map_change_text(accuracy) for _ in changes))))
    return grid


def _classes_table(scores: Sequence[Accuracy]) -> Table:
    classes = max((accuracy.by_class for accuracy in scores), key=len)
    shown = sorted(classes, key=lambda one: -one.boxes)[:_MOST_CLASSES]
    title = f"the {len(shown)} commonest of\n{len(classes)} classes"
    headers = [f"AP of\nrow {number}" for number in range(1, len(scores) + 1)]
    grid = table(
        title if len(shown) < len(classes) else "class",
        "boxes",
        *(headers if len(scores) > 1 else ["AP"]),
    )
    by_name = [{one.name: f"{one.map:.3f}" for one in accuracy.by_class} for accuracy in scores]
    for one in shown:
        cells = (one.name, f"{one.boxes:,}", *(each.get(one.name, "-") for each in by_name))
        grid.add_row(*map(plain, cells))
    return grid


def show_maps(named: Sequence[tuple[str, Result]]) -> Iterator[RenderableType]:
    """Of the results that have an mAP, under these labels: that, and the commonest classes'."""
    scored = [(label, accuracy) for label, row in named if (accuracy := map_of(row))]
    if scored:
        yield from (_scores_table(scored), "")
    if any(len(accuracy.by_class) > 1 for _, accuracy in scored):
        yield from (_classes_table([accuracy for _, accuracy in scored[:_MOST_COLUMNS]]), "")


def near_zero_answers(run: Run) -> list[str]:
    """Why the run has no valid result. A search may try such candidates, if it picks another."""
    scored = [row for row in run.results if map_of(row)]
    rows = list(filter(is_hopeless, scored if run.best is None else [run.results[run.best]]))
    if not rows or (run.tuning and run.best is None and len(rows) < len(scored)):
        return []
    labels = list(dict.fromkeys(distinct_label(row, run.results) for row in rows))
    few = len(labels) <= _MOST_NAMED and len(rows) < len(scored)
    whose = f" for {', '.join(labels)}" if few and all(labels) else ""
    if not whose and len(rows) < len(scored):
        whose = f" in {len(rows)} of {len(scored)} results"
    causes = (n.message for n in rows[0].warnings if n.message.startswith("mAP is near zero"))
    return [next(causes, "mAP is near zero.").replace("zero", f"zero{whose}", 1)]
