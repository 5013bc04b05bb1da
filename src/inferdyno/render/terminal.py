"""What every terminal view is made of. Users' text is never read as markup."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from inferdyno.render.cases import options_text, precision_text, rate_text
from inferdyno.render.wording import distinct_label
from inferdyno.spec.results import Result, Run
from inferdyno.spec.target import Notice
from inferdyno.spec.words import count, rough_time

View = Callable[[Run], Iterable[RenderableType]]
_MAX_NOTES = 12


def plain(words: str, style: str = "") -> Text:
    """Text with no markup and no control characters."""
    return Text("".join(c if c.isprintable() else " " for c in words), style)


def table(*headers: str, text_columns: int = 1) -> Table:
    """Text on the left, which folds when space is short; figures on the right, which never do."""
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0))
    for index, header in enumerate(headers):
        title = Text("\n").join(map(plain, header.split("\n")))
        if index < text_columns:
            grid.add_column(title, overflow="fold")
        else:
            grid.add_column(title, justify="right", no_wrap=True)
    return grid


def warning_lines(notices: Iterable[Notice]) -> list[Text]:
    """One for each."""
    return [plain("warning", "yellow") + plain(f": {n.message}", "default") for n in notices]


def note(kind: str, rest: str, style: str = "yellow") -> Text:
    """The lines of a traceback stay apart."""
    return plain(kind, style) + Text("\n").join(plain(line, "default") for line in rest.split("\n"))


def notes_on(rows: Sequence[Result]) -> list[Text]:
    """Each failure, conversion and warning once, with the rows that it is about."""
    about: dict[tuple[str, str], list[Result]] = {}
    for row in rows:
        notes: list[tuple[str, str]] = (
            [(row.status, row.reason)] if row.reason and row.status != "ok" else []
        )
        notes += [("converted", row.converter)] if row.converter and not row.operator else []
        for one in (*notes, *(("warning", warning.message) for warning in row.warnings)):
            about.setdefault(one, []).append(row)
    lines = []
    for (kind, message), some in about.items():
        labels = dict.fromkeys(distinct_label(row, rows) for row in some)
        who = ", ".join(labels) if len(labels) <= 3 else count(len(some), "case")
        where = f" ({who})" if who and len(some) < len(rows) else ""
        lines.append(note(kind, f"{where}: {message}", "dim" if kind == "converted" else "yellow"))
    if len(lines) > _MAX_NOTES and rows[0].operator:
        return [
            *lines[:_MAX_NOTES],
            plain(f"{len(lines) - _MAX_NOTES} more notes are in the report."),
        ]
    return lines


def target_text(row: Result) -> str:
    """Such as `cpu fp32 2t`, by what really ran."""
    threads = row.actual.threads or row.requested.threads
    device = row.actual.device or row.requested.device
    return " ".join(filter(None, (device, precision_text(row), f"{threads}t")))


def show_plan(run: Run) -> Iterator[RenderableType]:
    """A dry run's cases, and how long they would take."""
    grid = table("model", "engine", "target", "note", text_columns=4)
    for row in run.results:
        varied = (
            options_text(row),
            rate_text(row),
            f"{row.concurrency} in flight" if row.concurrency > 1 else "",
            f"batch {row.batch}" if row.batch > 1 else "",
            f"convert: {row.converter}" if row.converter else "",
        )
        note = ", ".join(filter(None, varied))
        names = (row.scenario or row.model, row.library or row.engine)
        grid.add_row(*map(plain, (*names, target_text(row), row.reason or note)))
    yield from (grid, "")
    yield from warning_lines(run.warnings)
    yield plain(f"{count(len(run.results), 'case')}, in about {rough_time(run.estimate_s or 0)}.")


def run_warnings(run: Run) -> list[Text]:
    """Those that its answer does not give."""
    return warning_lines(notice for notice in run.warnings if notice.message not in run.answer)


def answer_lines(answer: Iterable[str]) -> list[Text]:
    """What every command prints last."""
    return [plain(sentence, "bold") for sentence in answer]
