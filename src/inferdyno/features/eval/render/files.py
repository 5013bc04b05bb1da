"""What an evaluation leaves in its run folder's `results/`."""

import re
from pathlib import Path

from inferdyno.features.eval.render.sheets import SAMPLE_COLUMNS, engine_sheets, sample_rows
from inferdyno.features.eval.render.spreadsheet import workbook
from inferdyno.features.eval.render.wording import change_text, top1_text, top5_text
from inferdyno.render.cases import grouped, precision_of, target_labels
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
    rows = (
        [*row, r.model, r.engine, r.requested.device, precision_of(r), r.requested.threads, r.env]
        for r in run.results
        for row in sample_rows(r)
    )
    write_csv(folder / "samples.csv", (*SAMPLE_COLUMNS, *_TARGET_COLUMNS), rows)
    write_whole(folder / "table.md", markdown_table(run))
    write_whole(folder / "table.tex", latex_table(run))


_HEADER = (
    "Model", "Target", "Top-1 %", "Top-5 %", "Change, points", "Latency, ms", "Peak, MiB",
    "Energy, mJ",
)  # fmt: skip
_NAMES = 2
_NOTE = "Brackets hold 95% intervals. A dash is a figure that was not measured."
_LATEX_WORDS = {
    "\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater",
    "|": "bar",
}  # fmt: skip


def _latency(result: Result) -> str:
    latency = result.latency_ms
    if result.status != "ok":
        return result.status
    bounds = f" ({figure(latency.low)}-{figure(latency.high)})" if latency.low else ""
    return figure(latency.typical) + bounds


def _rows(run: Run) -> list[list[str]]:
    rows = [list(_HEADER)]
    for result, label in zip(run.results, target_labels(run.results), strict=True):
        scores = (
            text(result.accuracy) if result.accuracy else "-"
            for text in (top1_text, top5_text, change_text)
        )
        costs = (result.memory_mib.peak, result.energy_j and result.energy_j * 1000)
        rows.append([result.model, label, *scores, _latency(result), *map(figure, costs)])
    return rows if any(result.energy_j for result in run.results) else [row[:-1] for row in rows]


def markdown_table(run: Run) -> str:
    """A row for each result."""
    header, *rows = ([*map(markdown_text, row)] for row in _rows(run))
    rule = ["---"] * _NAMES + ["--:"] * (len(header) - _NAMES)
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows)) + f"\n{_NOTE}\n"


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
    lines = (f"% {_NOTE}", rf"\begin{{tabular}}{{{layout}}}", r"\hline", header, r"\hline", *rows)
    return "\n".join((*lines, r"\hline", r"\end{tabular}", ""))
