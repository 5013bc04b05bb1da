"""What an evaluation leaves in its run folder's `results/`."""

import re
from pathlib import Path

from inferdyno.features.eval.render.sheets import engine_sheets, sample_columns, sample_rows
from inferdyno.features.eval.render.spreadsheet import workbook
from inferdyno.features.eval.render.wording import measures, model_title, pairings
from inferdyno.render.cases import grouped, precision_asked, target_labels
from inferdyno.render.wording import figure, markdown_text
from inferdyno.render.writing import write_csv, write_whole
from inferdyno.spec.catalog import WORKBOOK_SPELLINGS
from inferdyno.spec.results import Result, Run

_TARGET_COLUMNS = ("model", "engine", "device", "precision", "threads", "env")


def write_evaluation(run: Run) -> None:
    """A workbook for each engine, every sample as CSV, and the table. Nothing until it is whole."""
    if not run.finished or run.run_dir is None:
        return
    folder = Path(run.run_dir, "results")
    for engine, results in grouped(run.results, lambda result: result.engine).items():
        name = re.sub(r"\W", "_", WORKBOOK_SPELLINGS.get(engine, engine))
        write_whole(folder / f"frm_{name}_results.ods", workbook(engine_sheets(run, results)))
    columns = sample_columns(run.results)
    rows = (
        [
            *row,
            r.model,
            r.engine,
            r.requested.device,
            precision_asked(r),
            r.requested.threads,
            r.env,
        ]
        for r in run.results
        for row in sample_rows(r, columns)
    )
    write_csv(folder / "samples.csv", (*columns, *_TARGET_COLUMNS), rows)
    write_whole(folder / "table.md", markdown_table(run))
    write_whole(folder / "table.tex", latex_table(run))


_COSTS = ("Latency, ms", "Peak, MiB", "Energy, mJ")
_NAMES = 2
_NOTE = "Brackets hold 95% intervals. A dash is a figure that was not measured."
_LATEX_WORDS = {
    "\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater",
    "|": "bar",
}  # fmt: skip


def _note(run: Run) -> str:
    return " ".join(" ".join((_NOTE, *pairings(run.results))).split())


def _latency(result: Result) -> str:
    latency = result.latency_ms
    if result.status != "ok":
        return result.status
    bounds = f" ({figure(latency.low)}-{figure(latency.high)})" if latency.low else ""
    return figure(latency.typical) + bounds


def _rows(run: Run) -> list[list[str]]:
    columns = measures(run.results)
    rows = [["Model", "Target", *(column.title for column in columns), *_COSTS]]
    for result, label in zip(run.results, target_labels(run.results), strict=True):
        scores = (column.cell(result.accuracy) for column in columns)
        costs = (result.memory_mib.peak, result.energy_j and result.energy_j * 1000)
        rows.append([model_title(result), label, *scores, _latency(result), *map(figure, costs)])
    return rows if any(result.energy_j for result in run.results) else [row[:-1] for row in rows]


def markdown_table(run: Run) -> str:
    """A row for each result."""
    header, *rows = ([*map(markdown_text, row)] for row in _rows(run))
    rule = ["---"] * _NAMES + ["--:"] * (len(header) - _NAMES)
    note = markdown_text(_note(run))
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows)) + f"\n{note}\n"


def _latex(words: str) -> str:
    def spell(match: re.Match[str]) -> str:
        mark = match[0]
        if mark in _LATEX_WORDS:
            return f"\\text{_LATEX_WORDS[mark]}{{}}"
        # At the start of a row these would be read as an argument of the line break before it.
        return f"{{{mark}}}" if mark in "[*" else f"\\{mark}"

    return re.sub(r"[\\~^<>|#$%&_{}\[*]", spell, " ".join(words.split()))


def latex_table(run: Run) -> str:
    """A `tabular` that needs no package."""
    cells = _rows(run)
    header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in cells)
    layout = "l" * _NAMES + "r" * (len(cells[0]) - _NAMES)
    top = (f"% {_note(run)}", rf"\begin{{tabular}}{{{layout}}}")
    lines = (*top, r"\hline", header, r"\hline", *rows)
    return "\n".join((*lines, r"\hline", r"\end{tabular}", ""))
