"""Tables for a paper. They need the `booktabs` package."""

import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from inferdyno.render.cases import grouped, interval_ms, valid_time_ms
from inferdyno.render.leads import Bounds, rank_against
from inferdyno.render.wording import figure, listed, printable_in_xml
from inferdyno.render.writing import write_whole
from inferdyno.spec.results import Result, Run

Mark = Literal["best", "tie", ""]

MARKS = "Bold is the best; underlined is as good, or could not be told from it."
_WORDS = {
    "\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater",
    "|": "bar", "`": "asciigrave",
}  # fmt: skip
_COMMANDS = {"best": r"\textbf", "tie": r"\underline"}
_SHORTEST_NOTE_LINE = 50


class Cell(NamedTuple):
    """A figure that may be marked, and what follows it in plain type."""

    text: str
    mark: Mark = ""
    after: str = ""


class Tabular(NamedTuple):
    """Groups of rows, whose first `names` columns are text. The note goes under the last rule."""

    header: Sequence[str]
    groups: Sequence[Sequence[Sequence[Cell]]]
    names: int
    note: str


def latex_text(words: str) -> str:
    """On one line, with nothing that LaTeX would run or join."""

    def spell(match: re.Match[str]) -> str:
        mark = match[0]
        if mark in _WORDS:
            return f"\\text{_WORDS[mark]}{{}}"
        # At the start of a row `[` and `*` would be an argument of the line break before it.
        return {"[": "{[}", "*": "{*}", "-": "-{}", "\ufffd": "?", "\x7f": "?"}.get(
            mark, f"\\{mark}"
        )

    line = printable_in_xml(" ".join(words.split()))
    return re.sub(r"[\\~^<>|`#$%&_{}\[*\ufffd\x7f]|-(?=-)", spell, line)


def _cell(cell: Cell) -> str:
    text = latex_text(cell.text)
    marked = f"{_COMMANDS[cell.mark]}{{{text}}}" if cell.mark else text
    return f"{marked} {latex_text(cell.after)}".rstrip()


def _headings(groups: Sequence[Sequence[Sequence[Cell]]]) -> list[str]:
    """A first column that repeats within each group takes less width above the group."""
    firsts = [{row[0].text for row in group} for group in groups]
    repeats = max(map(len, firsts)) == 1 and max(map(len, groups)) > 1
    return [first.pop() for first in firsts] if repeats else []


def latex_table(table: Tabular, rename: Callable[[str], str] = str) -> str:
    """A `tabular`. `rename` is applied to all but its figures."""
    header, names, note = list(map(rename, table.header)), table.names, rename(table.note)
    groups = [
        [[*(Cell(rename(cell.text)) for cell in row[:names]), *row[names:]] for row in group]
        for group in table.groups
    ]
    headings = _headings(groups) if names > 1 else []
    if headings:
        header, names = header[1:], names - 1
        groups = [[row[1:] for row in group] for group in groups]
    rows = [[Cell(title) for title in header], *(row for group in groups for row in group)]
    letters = sum(max(len(c.text + c.after) + 2 for c in col) for col in zip(*rows, strict=True))

    def line(row: Sequence[Cell]) -> str:
        return " & ".join(map(_cell, row)) + r" \\"

    blocks = ["\n".join(map(line, group)) for group in groups]
    for number, heading in enumerate(headings):
        across = rf"\multicolumn{{{len(header)}}}{{l}}{{\textit{{{latex_text(heading)}}}}} \\"
        blocks[number] = f"{across}\n{blocks[number]}"
    space = "\n\\addlinespace\n" if any(len(group) > 1 for group in groups) else "\n"
    lines = (
        r"% Needs \usepackage{booktabs}.",
        rf"\begin{{tabular}}{{{'l' * names}{'r' * (len(header) - names)}}}",
        r"\toprule",
        line(rows[0]),
        r"\midrule",
        space.join(blocks),
        r"\bottomrule",
        *(
            rf"\multicolumn{{{len(header)}}}{{l}}{{\footnotesize {latex_text(part)}}} \\"
            for part in textwrap.wrap(note, max(letters, _SHORTEST_NOTE_LINE))
        ),
        r"\end{tabular}",
    )
    return "\n".join(lines) + "\n"


def write_run_tables(run: Run, tables: Iterable[Tabular]) -> None:
    """Into `results/table.tex` of the run's folder, if it has a folder and any table."""
    if run.run_dir and (text := "\n".join(map(latex_table, tables))):
        write_whole(Path(run.run_dir, "results", "table.tex"), text)


def figure_cell(value: float | None, low: float | None, high: float | None, mark: Mark) -> Cell:
    """With its interval, where it has one."""
    return Cell(figure(value), mark, f"({figure(low)}–{figure(high)})" if low and high else "")


def speed_mark(
    result: Result, best: Result, rivals: Sequence[Result], bounds: Callable[[Result], Bounds]
) -> Mark:
    """The best is marked only among several `rivals`. `bounds` are on a result's time."""
    if result is best:
        return "best" if len(rivals) > 1 else ""
    return "tie" if rank_against(best, result, bounds) in ("tied", "unsure", "fastest") else ""


def latency_cells(rivals: Sequence[Result]) -> list[Cell]:
    """Milliseconds, with intervals. The fastest of several is marked, and its ties."""
    valid = [result for result in rivals if valid_time_ms(result)]
    best = min(valid, key=lambda result: valid_time_ms(result) or 0, default=None)

    def cell(result: Result) -> Cell:
        if best is None or not (ms := valid_time_ms(result)):
            return Cell(result.status)
        mark = speed_mark(result, best, valid, interval_ms)
        return figure_cell(ms, result.latency_ms.low, result.latency_ms.high, mark)

    return list(map(cell, rivals))


def _span(values: Iterable[int | None], one: str, many: str) -> str:
    ends = sorted(filter(None, values))
    amount = "–".join(dict.fromkeys(f"{end:,}" for end in ends[:1] + ends[-1:]))
    return amount and f"{amount} {one if amount == '1' else many}"


def conditions(run: Run, results: Sequence[Result]) -> str:
    """Sentences on the machine, the threads, the engines and how much was timed."""
    valid = [result for result in results if valid_time_ms(result)]
    threads = _span((r.actual.threads or r.requested.threads for r in valid), "thread", "threads")
    calls = _span((result.calls for result in valid), "call", "calls")
    processes = _span((result.processes for result in valid), "process", "processes")
    machine = listed(sorted({result.system for result in results}))
    if run.machine:
        board = run.machine.board
        mode = board and board.state.power_mode and f"power mode {board.state.power_mode}"
        parts = (board and board.model, run.machine.cpu, *run.machine.accelerators, mode)
        machine = ", ".join(part for part in parts if isinstance(part, str))
    causes = sorted({cause for r in valid if r.board for cause in r.board.throttling or ()})
    versions = grouped(
        (r for r in valid if r.engine_version), lambda r: (r.engine, r.engine_version)
    )
    bounded = [result.latency_ms.low is not None for result in valid]
    sentences = (
        f"Machine: {machine}; {threads or 'threads not recorded'}",
        causes and f"The board was throttled for {listed(causes)}",
        versions and f"Engines: {listed([f'{engine} {version}' for engine, version in versions])}",
        f"Each time is of {calls} in {processes}" if calls else "Numbers of calls not recorded",
        any(bounded) and "Brackets hold 95% intervals",
        not all(bounded) and "A time with no interval is only a reading, and shows no tie",
    )
    return "".join(f"{sentence}. " for sentence in sentences if sentence) + MARKS
