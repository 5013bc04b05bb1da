"""The files beside run folders, as format 1 saved them. A release may only add to them."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import pytest
from python_calamine import CalamineWorkbook

import inferdyno
from inferdyno.features.eval.render.files import write_evaluation
from inferdyno.features.ops.render.files import write_operator_csv, write_statistics
from inferdyno.features.ops.render.points import sweep_points
from inferdyno.features.pipeline.render.exports import write_exports
from inferdyno.reading.operator_csv import read_operator_csv
from inferdyno.render.cases import operator_results
from inferdyno.store.journal import read_journal

RUNS = Path(__file__).parent / "samples/format-1"
FILES = Path(__file__).parent / "samples/files/format-1"


def test_a_saved_operator_csv_gives_its_runs_figures():
    def figures(run):
        return [(row.engine, row.status, row.latency_ms.typical) for row in run.results]

    expected = figures(inferdyno.read_run(RUNS / "ops"))
    assert figures(read_operator_csv(FILES / "operators.csv")) == list(map(pytest.approx, expected))


def test_a_saved_archive_gives_its_runs_results():
    archived = inferdyno.read_run(FILES / "results.tar.gz")
    assert archived.results == inferdyno.read_run(RUNS / "eval").results


def test_a_saved_shape_file_gives_its_cases():
    run = inferdyno.ops(grid=FILES / "shapes.toml", engine="onnxruntime", dry_run=True)
    assert [row.operator for row in run.results] == ["conv2d"] * 2 + ["softmax"] * 2


def key_paths(value):
    items = value.items() if isinstance(value, dict) else ()
    items = [("[]", item) for item in value] if isinstance(value, list) else items
    return {(key, *rest) for key, item in items for rest in ((), *key_paths(item))}


def layout(path):
    """Its keys, its columns with their places, or each sheet's."""
    if path.suffix == ".json":
        return key_paths(json.loads(path.read_bytes()))
    if path.suffix == ".csv":
        return set(enumerate(next(csv.reader(path.read_text("utf-8-sig").splitlines()))))
    book = CalamineWorkbook.from_path(str(path))
    return {
        (name, *column)
        for name in book.sheet_names
        for row in book.get_sheet_by_name(name).to_python()[:1]
        for column in enumerate(row)
    }


def export_everything(folder):
    sweep = inferdyno.read_run(RUNS / "ops")
    write_operator_csv([sweep], folder / "operators.csv")
    write_statistics(sweep_points(operator_results([sweep])), folder)
    write_exports(inferdyno.read_run(RUNS / "pipeline"), read_journal(RUNS / "pipeline"), folder)
    write_evaluation(replace(inferdyno.read_run(RUNS / "eval"), run_dir=str(folder)))


@pytest.mark.parametrize(
    "pattern",
    [
        "operators.csv",
        "summary_statistics.json",
        "benchmark_results_*",
        "benchmark_summary_*",
        "*.ods",
    ],
)
def test_an_export_keeps_the_keys_and_columns_of_its_saved_sample(tmp_path, pattern):
    export_everything(tmp_path)
    (saved,) = FILES.glob(pattern)
    assert set() < layout(saved) <= layout(min(tmp_path.rglob(pattern)))
