"""What an evaluation leaves in its run folder's `results/`."""

import re
from pathlib import Path

from inferdyno.features.eval.render.paper import latex_table, markdown_table
from inferdyno.features.eval.render.sheets import SAMPLE_COLUMNS, engine_sheets, sample_rows
from inferdyno.features.eval.render.spreadsheet import workbook
from inferdyno.render.cases import grouped, precision_of
from inferdyno.render.writing import write_csv, write_whole
from inferdyno.spec.catalog import WORKBOOK_SPELLINGS
from inferdyno.spec.results import Run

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
