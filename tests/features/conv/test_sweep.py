"""Sweeps of real libraries."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from support.devices import go_without
from support.places import SAVED_RUNS

import inferdyno
from inferdyno import UsageError
from inferdyno.features.conv.analysis.contests import contests
from inferdyno.features.conv.render.terminal import show_convolutions
from inferdyno.features.conv.render.wording import run_answers
from inferdyno.host.provenance import describe_machine
from inferdyno.spec.results import Latency
from inferdyno.spec.target import Notice

SHAPES = ("8_12_8_3", "8_20_8_3_s2_p1_g8")
HUGE = "4096_65536_8_3"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    tree = {"feature": "HW", "threshold": 16, "le": "litert", "gt": "onnxruntime"}
    (folder / "s.json").write_text(json.dumps(tree))
    return inferdyno.conv_sweep(
        *SHAPES, HUGE, library=["onnxruntime", "litert"], selector=folder / "s.json",
        metrics=["ipc", "cycles", "sm_efficiency"], threads=1, time=0.01, run_dir=folder / "run",
    )  # fmt: skip


def test_libraries_and_the_selector_are_checked_and_timed_side_by_side(run):
    rows = run.results[:6]
    assert [row.library for row in rows] == ["onnxruntime", "litert", "selector"] * 2
    assert [row.engine for row in rows[2::3]] == ["litert", "onnxruntime"]
    assert all(row.status == "ok" and row.output_error < 1e-5 and row.relative for row in rows)
    assert {row.converter for row in rows} == {None}
    assert (run.exit_status, run.repeat[:4]) == (0, ("inferdyno", "conv", "sweep", SHAPES[0]))
    assert inferdyno.read_run(run.run_dir) == run


def test_the_selector_is_held_against_the_rows_of_its_own_picks(run):
    times = (9, 2, 2.2, 3, 9, 3.3)
    rows = (
        replace(row, latency_ms=Latency(ms), warnings=())
        for row, ms in zip(run.results, times, strict=False)
    )
    (contest,) = contests(replace(run, results=tuple(rows)))
    assert contest.selector_noise() == pytest.approx(1.1)


def test_the_selector_sets_the_best_possible_only_where_its_pick_was_not_timed(run):
    """It picks litert, which is left out, and then onnxruntime."""
    rows = (
        replace(run.results[index], latency_ms=Latency(ms), warnings=())
        for index, ms in ((0, 9), (2, 2), (3, 3), (5, 2.9))
    )
    (contest,) = contests(replace(run, results=tuple(rows)))
    assert [contest.fastest(shape) for shape in contest.costs] == ["selector", "onnxruntime"]
    over_best = {score.name: score.over_best for score in contest.standings()[1]}
    assert over_best == pytest.approx({"selector": 4.9 / 5, "onnxruntime": 12 / 5})
    (answer,) = run_answers(replace(run, results=run.results[2:3]))
    assert answer.endswith("only the selector has valid times.")


def test_a_shape_that_does_not_fit_is_skipped(run):
    assert [(row.status, "GiB" in row.reason) for row in run.results[6:]] == [("skipped", True)] * 3


def test_a_counter_has_a_value_or_a_reason(run):
    for row in run.results[:6]:
        assert set(row.counters) == {"ipc", "cycles", "sm_efficiency"}
        said = " ".join(w.message for w in row.warnings if w.code == "counter-missing")
        assert "sm_efficiency. A CPU has no such counter." in said
        assert all(v > 0 if v is not None else name in said for name, v in row.counters.items())


def test_the_csv_files_and_the_page_are_written(run):
    folder = Path(run.run_dir)
    with (folder / "csv/mbnet_method_sum.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["Configuration"] for row in rows] == [f"({name})" for name in (*SHAPES, HUGE)]
    assert float(rows[0]["Kernel_time"]) == run.results[2].latency_ms.typical
    page = (folder / "report.html").read_text()
    assert "The selector takes" in page
    assert 'id="operators"' not in page
    assert len(list(show_convolutions(run))) > 4


def test_a_mismatch_is_never_learned_and_a_disturbed_shape_goes_by_fastest_calls(run):
    def timed(row, typical, least, **changes):
        return replace(
            row, **{"latency_ms": Latency(typical, min=least), "warnings": (), **changes}
        )

    first, second, _, third, fourth = run.results[:5]
    rows = (
        timed(first, 2, 1),
        timed(second, 1, 1, status="mismatch"),
        timed(third, 9, 3, warnings=(Notice("disturbed", ""),)),
        timed(fourth, 5, 4),
    )
    (contest,) = contests(replace(run, results=rows))
    assert list(contest.costs.values()) == [{"onnxruntime": 2}, {"onnxruntime": 3, "litert": 4}]
    assert [notice.code for notice in contest.notices] == ["fastest-calls"]


def test_several_targets_need_a_choice_to_train(run, monkeypatch):
    other = tuple(replace(r, requested=replace(r.requested, threads=4)) for r in run.results)
    both = replace(run, results=(*run.results, *other))
    monkeypatch.setattr("inferdyno.features.conv.selecting.read_run", lambda _: both)
    with pytest.raises(UsageError, match="cpu, 1 thread; cpu, 4 threads"):
        inferdyno.conv_train(run.run_dir)
    with pytest.raises(UsageError, match="this has 2"):
        inferdyno.conv_train(run.run_dir, threads=4)


def test_a_fleets_machines_are_never_learned_as_one(run):
    shutil.copytree(SAVED_RUNS / "fleet", "lab")
    for name in ("one", "two"):
        shutil.rmtree(folder := Path("lab/machines", name))
        manifest = shutil.copytree(run.run_dir, folder) / "manifest.json"
        fields = json.loads(manifest.read_text())
        fields["machine"]["system"] = name
        manifest.write_text(json.dumps(fields))
    with pytest.raises(UsageError, match=r"has: one, two\. Choose with --system"):
        inferdyno.conv_train("lab")
    with pytest.raises(UsageError, match="this has 2"):
        inferdyno.conv_train("lab", system="two")
    shutil.rmtree("lab/machines/two")
    with pytest.raises(UsageError, match=r"has: one\. Choose with --system"):
        inferdyno.conv_train("lab", system="two")


@pytest.mark.large
def test_a_fleets_shards_are_one_sweep_in_the_terminal_on_the_page_and_in_training(cli):
    status, out, err = cli(
        "fleet", "run", "--local", 2, "--shard", "--run-dir", "lab", "--", "conv", "sweep",
        "--C", *range(1, 11), "--HW", 8, "--K", 4, "--RS", 3, "--library", "onnxruntime", "litert",
        "--threads", 1, "--time", 0.01,
    )  # fmt: skip
    assert status == 0, err
    assert "On 10 shapes" in out
    assert "On 10 shapes" in Path("lab/report.html").read_text()
    figures = inferdyno.conv_train("lab").selector
    assert (figures.shapes, figures.selector.machine.cpu) == (10, describe_machine().cpu)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--library", "cudn"], "no library 'cudn'"),
        (["--metrics", "flops"], "no metric 'flops'"),
        (["--precision", "int8"], "compared in fp32"),
        (["--device", "npu"], "No library runs on 'npu'"),
        (["--device", "cpu", "--library", "cudnn"], "cudnn runs on cuda"),
        (["--library", "mbnet"], "--selector"),
        (["--selector", "absent.json"], "Cannot read absent.json"),
        (["--batch", "1", "vgg16"], "before the flags"),
    ],
)
def test_bad_flags_are_refused_and_leave_nothing(cli, flags, message):
    status, _, said = cli("conv", "sweep", SHAPES[0], *flags)
    assert (status, message in said, list(Path().iterdir())) == (2, True, [])


@pytest.mark.large
def test_by_default_every_cpu_library_is_measured(cli):
    status, out, _ = cli("conv", "sweep", *SHAPES, "--device", "cpu", "--time", 0.01, "--json")
    rows = json.loads(out)["results"]
    assert (status, len(rows), {row["status"] for row in rows}) == (0, 12, {"ok"})


@pytest.mark.large
@pytest.mark.gpu
def test_every_gpu_library_agrees_with_the_reference():
    import torch

    if not torch.cuda.is_available():
        go_without("torch", "cuda", "PyTorch finds no GPU.")
    run = inferdyno.conv_sweep(*SHAPES, library=["cublas", "cudnn", "cudnn_opt"], time=1)
    assert [(row.status, bool(row.device_ms)) for row in run.results] == [("ok", True)] * 6
