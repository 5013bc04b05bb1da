"""Files that the real tools wrote: other people's, and fresh ones from the engines here."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest

from inferdyno.features.profile.readers import read_profile


def figures(profile, expected):
    """The profile's own answer to each question that `expected.json` may ask."""
    kernels = profile.kernels
    column = expected.get("first_numeric_column")
    offloaded = [kernel for kernel in kernels if kernel.device != "cpu"]
    readings = sum(len(kernel.counters) for kernel in kernels)
    column_sum = sum(kernel.counters.get(column, 0) for kernel in kernels)
    return {
        "total_ms": profile.total_ms,
        "no_time": profile.total_ms is None,
        "failed": profile.status == "failed" and profile.reason,
        "kernels": len(kernels),
        "kernels_only_ms": sum(kernel.ms or 0 for kernel in kernels if not kernel.added),
        "rows": len(kernels) if column else readings,
        "metric_rows": readings,
        "metrics": len({key for kernel in kernels for key in kernel.counters}),
        "delegated_ms": sum(kernel.ms or 0 for kernel in offloaded),
        "offloaded_ms": sum(part.ms or 0 for d, part in profile.devices.items() if d != "cpu"),
        "offloaded_subgraphs": sum(p.subgraphs for d, p in profile.devices.items() if d != "cpu"),
        "offloaded_rows": len(offloaded),
        "offloaded_sum": sum(kernel.counters.get(column, 0) for kernel in offloaded),
        "n": profile.inferences,
        "mean_latencyMs": profile.latency_ms.get("mean"),
        "median_latencyMs": profile.latency_ms.get("p50"),
        "mean_computeMs": profile.latency_ms.get("compute_mean"),
        "functions": len(profile.subgraphs),
        "by_compiler": Counter(s.compiler for s in profile.subgraphs if s.compiler),
        "first_numeric_column": next(iter(kernels[0].counters), None) if kernels else None,
        "row_sum": column_sum,
        "printed_sum": column_sum,
        "printed_total": profile.counters.get(column),
    }


def test_every_real_file_gives_its_known_answer(shared_data):
    answers = json.loads((shared_data / "expected.json").read_text())["profiles"]
    folder = shared_data / "profiles"
    names = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    assert names == answers.keys() != set()
    for name, expected in answers.items():
        found = figures(read_profile(folder / name), expected)
        for key, value in expected.items():
            close = pytest.approx(value, abs=6e-5) if isinstance(value, float) else value
            assert found[key] == close, (name, key)


LOOPING = """
<ir_version: 9, opset_import: ["": 18]>
looping (float[64, 64] x) => (float[64, 64] y) <int64 n = {5}, bool go = {1}> {
    [squash] first = Tanh(x)
    [loop] y = Loop(n, go, first) <body = body (int64 i, bool on, float[64, 64] a)
        => (bool still, float[64, 64] b) {
        still = Identity(on)
        [square] b = MatMul(a, a)
    }>
}
"""


def test_onnx_runtimes_own_trace_of_several_inferences_with_a_loop(tmp_path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    model = onnx.parser.parse_model(LOOPING).SerializeToString()
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    for _ in range(6):
        session.run(None, {"x": np.zeros((64, 64), np.float32)})
    path = Path(session.end_profiling())
    profile = read_profile(path)
    kernels = {kernel.name: kernel for kernel in profile.kernels}
    square = kernels["square"]
    assert (square.count, square.flops, square.precision) == (5, 5 * 2 * 64**3, "fp32")
    events = json.loads(path.read_text())
    last = max(event["ts"] for event in events if event["name"] == "model_run")
    events = [event for event in events if event["ts"] >= last]
    path.write_text(json.dumps(events))
    outer_us = [e["dur"] for e in events if e["name"] in ("squash_kernel_time", "loop_kernel_time")]
    assert read_profile(path).total_ms == pytest.approx(sum(outer_us) / 1e3)


@pytest.mark.parametrize(
    "flags",
    [
        ("-report_type", "detailed_counters", "-pc"),
        pytest.param(("-report_type", "detailed_counters", "-json_stats"), marks=pytest.mark.large),
        pytest.param(("-pcsort", "sort", "-report_type", "no_counters"), marks=pytest.mark.large),
    ],
)
def test_the_reports_and_the_log_of_openvinos_own_benchmark_app(tmp_path, flags):
    model = tmp_path / "model.onnx"
    header = '<ir_version: 9, opset_import: ["": 18]> m (float[256, 256] x) => (float[256, 256] y)'
    onnx.save(onnx.parser.parse_model(header + "{ [square] y = MatMul(x, x) }"), model)
    program = "from openvino.tools.benchmark.main import main; main()"
    command = [sys.executable, "-c", program, "-m", model, "-niter", "4", "-hint", "latency"]
    done = subprocess.run([*command, *flags], cwd=tmp_path, capture_output=True, check=True)
    (tmp_path / "log").write_bytes(done.stdout)
    (report,) = tmp_path.glob("benchmark_*_report.*")
    profile, log = read_profile(report), read_profile(tmp_path / "log")
    slowest = max(profile.kernels, key=lambda kernel: kernel.ms)
    assert (slowest.device, slowest.ms > 0, log.latency_ms["p50"] > 0) == ("cpu", True, True)
    assert log.total_ms == (None if "-json_stats" in flags else pytest.approx(profile.total_ms))
