"""Long use in words, and the table of it that a measuring command prints."""

from collections.abc import Iterator

from rich.console import RenderableType

from inferdyno.features.sustain.trends import SLOWER
from inferdyno.render.cases import options_text
from inferdyno.render.terminal import plain, table
from inferdyno.render.wording import change, distinct_label, figure
from inferdyno.spec.codes import Code
from inferdyno.spec.results import Result, Run
from inferdyno.spec.sustain import Sustained

_FINDINGS = (Code.SLOWS_DOWN, Code.MEMORY_GROWS)


def sustained_rows(run: Run) -> list[tuple[str, Result, Sustained]]:
    """Each with what tells it from the others, and its part in a comparison or a search."""
    parts = {pair.base: "base" for pair in run.comparisons}
    parts |= {pair.candidate: "candidate" for pair in run.comparisons}
    if run.tuning:
        parts[run.tuning.defaults] = "defaults"
    if run.best is not None:
        parts[run.best] = "pick"
    found = []
    for number, row in enumerate(run.results):
        if row.sustained:
            name = distinct_label(row, run.results) or row.engine
            if run.tuning:
                name += f" {options_text(row)}" + (f" batch {row.batch}" if row.batch > 1 else "")
            name = " ".join(name.split())
            found.append(
                (f"{parts[number]}: {name}" if number in parts else name, row, row.sustained)
            )
    return found


def faults(row: Result) -> list[str]:
    """The status that long use led to, and its warnings' codes."""
    status = [] if row.status == "ok" else [row.status]
    return [*status, *(notice.code for notice in row.warnings if notice.code in _FINDINGS)]


def finding(row: Result, sustained: Sustained) -> str:
    """In a few words."""
    if found := faults(row):
        return ", ".join(found)
    if sustained.last_over_first is None:
        return "too few calls"
    if sustained.last_over_first < SLOWER:
        return "steady"
    return "machine slowed" if (sustained.last_over_fresh or SLOWER) < SLOWER else "unsure"


def long_use_answers(run: Run) -> list[str]:
    """One sentence for each case that long use found fault with."""
    return [
        f"In long use, {label}: {finding(row, sustained)}."
        for label, row, sustained in sustained_rows(run)
        if faults(row)
    ]


def growth(mib: float | None) -> str:
    """With its sign."""
    return "-" if mib is None else f"{mib:+z,.1f}"


def show_long_use(run: Run) -> Iterator[RenderableType]:
    """Nothing where the run has none."""
    rows = sustained_rows(run)
    if not rows:
        return
    headers = ("long use of", "finding", "seconds", "calls", "change in\nlatency", "growth\nMiB")
    grid = table(*headers, text_columns=2)
    for label, row, sustained in rows:
        ratio = sustained.last_over_first
        cells = (
            figure(sustained.seconds),
            f"{sustained.calls:,}",
            change(ratio) if ratio else "-",
            growth(sustained.memory_growth_mib),
        )
        found = plain(finding(row, sustained), "red" if faults(row) else "")
        grid.add_row(plain(label), found, *map(plain, cells))
    yield from (grid, "")
