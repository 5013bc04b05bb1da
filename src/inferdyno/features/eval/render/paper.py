"""An evaluation's table, for LaTeX and for Markdown."""

import re

from inferdyno.features.eval.render.wording import change_text, top1_text, top5_text
from inferdyno.render.cases import target_labels
from inferdyno.render.wording import figure, markdown_text
from inferdyno.spec.results import Result, Run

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
