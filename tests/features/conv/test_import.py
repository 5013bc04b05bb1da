"""Trees of nvprof logs."""

import csv
import itertools
import json
import shutil
from pathlib import Path

import pytest

import inferdyno
from inferdyno import UsageError

TIMING = """==1== NVPROF is profiling process 1, command: ./mbnet
==1== Profiling result:
            Type  Time(%)      Time     Calls       Avg       Min       Max  Name
 GPU activities:   60.00%  3.00000s     10000  300.00us  290.00us  310.00us  void gemm<float, int=8>(int, float*)
                   20.00%  1.00000s     10000  100.00us  90.000us  110.00us  unroll(float*)
                   12.00%  600.00ms     10000  60.000us  50.000us  70.000us  [CUDA memcpy HtoD]
                    8.00%  400.00ms     10000  40.000us  30.000us  50.000us  [CUDA memcpy DtoD]
      API calls:  100.00%  9.00000s     10000  900.00us  1.0000us  2.0000ms  cudaFree
"""  # noqa: E501
COUNTER = """==1== Profiling result:
==1== Metric result:
Invocations  Metric Name  Metric Description  Min  Max  Avg
Device "Example GPU (0)"
    Kernel: void gemm<float, int=8>(int, float*)
      10000  {0}  Words  {1}  {1}  {1}
    Kernel: unroll(float*)
      10000  {0}  Words  {2}  {2}  {2}
"""
LOGS = {
    "unroll_cublass/nvprof_comp_8_16_8_3.txt": TIMING,
    "unroll_cublass/nvprof_comp_8_32_8_3.txt": "======== Error: Application received signal 9\n",
    "cudnn/nvprof_comp_8_16_8_3.txt": TIMING[:260],
    "metrics/sm_efficiency/unroll_cublass/nvprof_comp_8_16_8_3.txt": COUNTER.format(
        "sm_efficiency", "80.00%", "40.00%"
    ),
    "metrics/inst_executed/unroll_cublass/nvprof_comp_8_16_8_3.txt": COUNTER.format(
        "inst_executed", 500, 200
    ),
    "metrics/l2_utilization/tensorrt/nvprof_comp_8_16_8_3.txt": COUNTER.format(
        "l2_utilization", "Low (2)", "Mid (4)"
    ),
}


def write_logs(folder, logs):
    for name, text in logs.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def table(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("import")
    return inferdyno.conv_import(write_logs(folder / "logs", LOGS), run_dir=folder / "run")


def test_a_time_is_the_kernels_for_one_call_and_a_failure_has_none(run):
    rows = [(row.model, row.library, row.status, row.latency_ms.mean) for row in run.results]
    assert rows == [
        ("8_16_8_3", "cublas", "ok", pytest.approx(0.4)),
        ("8_16_8_3", "cudnn", "failed", None),
        ("8_16_8_3", "tensorrt", "skipped", None),
        ("8_32_8_3", "cublas", "failed", None),
    ]
    assert "cut-off" in run.results[1].reason
    assert "signal 9" in run.results[3].reason
    assert (run.exit_status, run.machine) == (0, None)
    assert inferdyno.read_run(run.run_dir) == run


def test_counts_add_up_and_ratios_are_weighted_by_time(run):
    assert run.results[0].counters == {"inst_executed": 700, "sm_efficiency": pytest.approx(70)}
    assert run.results[2].counters == {"l2_utilization": 3}


def test_the_logs_are_kept_and_the_csv_files_have_the_inherited_layout(run):
    folder = Path(run.run_dir)
    assert all((folder / "logs" / name).read_text() == text for name, text in LOGS.items())
    good, failed = table(folder / "csv/unroll_cublass_sum.csv")
    assert list(good.items())[:7] == [
        ("Configuration", "(8_16_8_3)"),
        ("gemm<float, int=8>", "3000.0"),
        ("unroll", "1000.0"),
        ("HtoD", "600.0"),
        ("DtoD", "400.0"),
        ("Total_time", "5000.0"),
        ("Kernel_time", "4400.0"),
    ]
    assert (failed["Total_time"], failed["Status"]) == ("", "failed")
    assert table(folder / "csv/metrics/sm_efficiency/unroll_cublass_sum.csv")[0]["unroll"] == "40.0"
    assert [row["Fastest"] for row in table(folder / "csv/labels.csv")] == ["cublas"]


def test_only_failures_are_no_result_and_another_loop_length_is_noticed(tmp_path, cli):
    write_logs(tmp_path / "bad", {"cudnn/nvprof_comp_8_8_8_1.txt": ""})
    assert cli("conv", "import", "bad")[0] == 4
    write_logs(tmp_path / "short", {"cudnn/nvprof_comp_8_8_8_1.txt": TIMING})
    status, out, _ = cli("conv", "import", "short", "--iterations", 20000)
    assert (status, "No kernel ran 20,000 times" in " ".join(out.split())) == (0, True)


def test_an_earlier_import_inside_the_tree_is_not_read_again(tmp_path):
    write_logs(tmp_path, {"cudnn/nvprof_comp_8_8_8_1.txt": TIMING})
    assert [len(inferdyno.conv_import(".").results) for _ in range(2)] == [1, 1]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "not a folder"),
        (["cudnn/notes.txt"], "holds no logs"),
        (["cudnn/nvprof_comp_8_8.txt"], "Cannot place"),
        (["a/cudnn/nvprof_comp_8_8_8_1.txt", "b/cudnn/nvprof_comp_8_8_8_1.txt"], "the same run"),
    ],
)
def test_a_bad_tree_is_refused(tmp_path, names, message):
    with pytest.raises(UsageError, match=message):
        inferdyno.conv_import(write_logs(tmp_path / "logs", dict.fromkeys(names, TIMING)))
    assert not Path("inferdyno-runs").exists()


def test_logs_become_a_selector_that_picks_the_faster_library_and_beats_a_rival(cli):
    """cuBLAS takes 0.4 ms everywhere. cuDNN takes 0.8 ms on small images, and 0.2 ms on large."""
    logs = {}
    for channels, side in itertools.product(range(8, 72, 8), (8, 12, 16, 64, 96, 128)):
        gemm = "7.00000s     10000  700.00us" if side < 40 else "1.00000s     10000  100.00us"
        name = f"nvprof_comp_{channels}_{side}_8_3.txt"
        logs[f"unroll_cublass/{name}"] = TIMING
        logs[f"cudnn/{name}"] = TIMING.replace("3.00000s     10000  300.00us", gemm)
    assert cli("conv", "import", write_logs(Path("logs"), logs), "--run-dir", "imported")[0] == 0

    backwards = {"feature": "HW", "threshold": 40, "le": "cudnn", "gt": "unroll_cublass"}
    Path("rivals.json").write_text(json.dumps({"backwards": backwards}))
    flags = ("--against", "rivals.json", "-o", "mine.json", "--run-dir", "trained")
    status, out, _ = cli("conv", "train", "imported", *flags)
    figures = inferdyno.read_run("trained").selector
    assert (status, figures.shapes, figures.best_single) == (0, 48, "cublas")
    assert figures.best_single_over_best == pytest.approx(0.8 / 0.6)
    assert [rival.total_ms for rival in figures.rivals] == pytest.approx([24 * (0.8 + 0.4)])
    for text in (" ".join(out.split()), Path("trained/report.html").read_text("utf-8")):
        assert "backwards is 100% over" in text

    status, out, _ = cli("conv", "pick", "mine.json", "20_10_8_3", "20_100_8_3", "--json")
    picks = [pick["library"] for pick in json.loads(out)["picks"]]
    assert (status, picks) == (0, ["cublas", "cudnn"])


def test_the_real_logs_give_the_published_times(shared_data, tmp_path):
    logs = shutil.copytree(shared_data / "tx2/logs", tmp_path / "logs")
    counters = (shared_data / "profiles/nvprof/tx2_achieved_occupancy.metrics.txt").read_text()
    name = "metrics/achieved_occupancy/unroll_cublass/nvprof_comp_128_69_256_3.txt"
    run = inferdyno.conv_import(write_logs(logs, {name: counters}), system="TX2")
    published = {"{C}_{HW}_{K}_{RS}".format(**r): r for r in table(shared_data / "tx2/times.csv")}
    valid = [row for row in run.results if row.status == "ok"]
    assert len(valid) == 80
    for row in valid:
        expected = float(published[row.model][f"{row.library}_ms"])
        assert row.latency_ms.mean == pytest.approx(expected, rel=0.001)
    (failed,) = (row for row in run.results if row.status != "ok")
    assert (failed.model, failed.status, failed.latency_ms.mean) == ("6_8_16_5", "failed", None)
    (counted,) = (row for row in valid if row.counters)
    assert 0.2 < counted.counters["achieved_occupancy"] < 0.87
    selector = inferdyno.conv_train(run.run_dir).selector
    assert (selector.shapes, selector.selector.machine.system) == (20, "TX2")
