"""What an evaluation leaves in its run folder's `results/`."""

import re
from pathlib import Path

from inferdyno.features.eval.render.sheets import engine_sheets, sample_columns, sample_rows
from inferdyno.features.eval.render.spreadsheet import workbook
from inferdyno.features.eval.render.table import accuracy_table
from inferdyno.features.eval.render.wording import pairings
from inferdyno.render.cases import grouped, precision_asked
from inferdyno.render.latex import latex_table
from inferdyno.render.wording import markdown_text
from inferdyno.render.writing import write_csv, write_whole
from inferdyno.spec.catalog import WORKBOOK_SPELLINGS
from inferdyno.spec.results import Run

_TARGET_COLUMNS = ("model", "engine", "device", "precision", "threads", "env")
_NOTE = "Brackets hold 95% intervals. A dash is a figure that was not measured."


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
    write_whole(folder / "table.tex", latex_table(accuracy_table(run)))


def markdown_table(run: Run) -> str:
    """A row for each result."""
    table = accuracy_table(run)
    header = list(map(markdown_text, table.header))
    rule = ["---"] * table.names + ["--:"] * (len(header) - table.names)
    rows = (
        [markdown_text(f"{cell.text} {cell.after}") for cell in row]
        for group in table.groups
        for row in group
    )
    note = markdown_text(" ".join((_NOTE, *pairings(run.results))))
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows)) + f"\n{note}\n"
