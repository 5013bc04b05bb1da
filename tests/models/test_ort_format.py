"""Files in ONNX Runtime's own format, as the engine itself writes them."""

import onnxruntime
import pytest
from support.model_files import arrays_of, noise, save_onnx, shapes_of, workload_of

import inferdyno
from inferdyno.models.sources import open_model
from inferdyno.models.weights import weight_bytes


def as_ort(source):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(source.with_suffix(".ort"))
    onnxruntime.InferenceSession(source, options)
    return source.with_suffix(".ort")


@pytest.fixture
def source(tmp_path):
    text = """g (float[batch, 3, 8, 8] x) => (float[batch, 5, 4, 4] y) {
        a = Conv(x, w)  b = Relu(a)  y = Conv(b, v) }"""
    return save_onnx(tmp_path / "net.onnx", text, w=noise(4, 3, 3, 3), v=noise(5, 4, 3, 3))


def test_fused_layers_are_counted_and_give_the_sources_outputs(tmp_path, source):
    path = as_ort(source)
    quick = {"engine": "onnxruntime", "threads": 1, "time": 0.01, "run_dir": tmp_path / "r"}
    rows = inferdyno.run(source, path, **quick).results
    flops = 2 * (4 * 6 * 6 * 27 + 5 * 4 * 4 * 36)
    assert [(row.status, row.flops) for row in rows] == [("ok", flops)] * 2
    assert weight_bytes(open_model(path)) == 4 * (4 * 27 + 5 * 36)


def test_its_kernels_are_tied_to_its_nodes(tmp_path, source):
    run = inferdyno.profile(as_ort(source), threads=1, time=0.01, run_dir=tmp_path / "r")
    (profile,) = run.profiles
    assert [kernel.flops for kernel in profile.kernels if kernel.nodes] == [7776, 5760]


def test_made_up_inputs_follow_its_graph(tmp_path):
    text = """g (int64[batch, tokens] ids, int64 sr) => (float[] y) {
        x = Gather(table, ids)  c = Equal(sr, rate)
        y = If(c)<then_branch = a () => (float[] u) { u = Abs(x) },
                  else_branch = b () => (float[] v) { v = Neg(x) }> }"""
    source = save_onnx(tmp_path / "m.onnx", text, table=noise(7, 4), rate=16000)
    workload = workload_of(as_ort(source))
    assert shapes_of(workload) == {"ids": (1, 128), "sr": ()}
    arrays = arrays_of(workload)
    assert (arrays["ids"].max(), arrays["sr"]) == (6, 16000)


@pytest.mark.parametrize("share", [0.01, 0.1, 0.5, 0.9])
def test_a_truncated_file_is_refused(source, share):
    path = as_ort(source)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(inferdyno.UsageError, match="not a whole ORT format model"):
        open_model(path)
