"""`run` on the real engines."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.engine_models import contract_model, make_environment, noise, write_onnx
from support.mocks import codes

import inferdyno
from inferdyno.host.environments_uv import installed_pythons

BRIEF = {"time": 0.3}
ONNX_ENGINES = ["onnxruntime", "openvino"]
pytestmark = pytest.mark.usefixtures("model")


def by_engine(run):
    return {row.engine: row for row in run.results}


def test_with_no_model_it_runs_resnet18_in_true_fp32_on_each_engine_that_reads_it():
    run = inferdyno.run(**BRIEF)
    assert list(by_engine(run)) == ONNX_ENGINES
    for row in run.results:
        assert (row.status, row.actual.precision, row.actual.precision_share) == ("ok", "fp32", 1)
        assert row.actual.threads == run.machine.usable_cores
        assert row.output_error < 1e-4
        assert row.flops == pytest.approx(3.63e9, rel=0.01)
        assert row.memory_mib.idle + 40 < row.memory_mib.peak
        assert min(row.load_ms, row.first_call_ms, row.gflops) > 0


@pytest.mark.parametrize(
    ("model_format", "engines"),
    [("tflite", {"litert", "openvino"}), ("ir", {"openvino"}), ("pt2", {"torch"})],
)
def test_each_format_runs_on_the_engines_that_read_it(tmp_path, model_format, engines):
    run = inferdyno.run(contract_model(tmp_path, model_format), **BRIEF)
    assert {row.engine: row.status for row in run.results} == dict.fromkeys(engines, "ok")
    assert not any("outputs-unchecked" in codes(row) for row in run.results)


def test_one_name_gives_each_engine_its_own_file_and_checks_it_against_the_first(tmp_path, model):
    files = ",".join(contract_model(tmp_path, name) for name in ("onnx", "tflite"))
    rows = by_engine(inferdyno.run(f"tiny={files}", **BRIEF))
    assert {(row.model, row.status, row.converter) for row in rows.values()} == {
        ("tiny", "ok", None)
    }
    assert [name for name, row in rows.items() if "native-file" in codes(row)] == ["litert"]
    with pytest.raises(inferdyno.UsageError, match="must take the same inputs"):
        inferdyno.run(f"tiny={files},{model}")


def test_naming_an_engine_converts_once_and_says_so(tmp_path):
    path = write_onnx(
        tmp_path / "m.onnx",
        "g (float[2,8] x) => (float[2,8] y) { y = MatMul(x, w) }",
        w=noise(8, 8),
    )
    said = []
    for _ in range(2):
        (row,) = inferdyno.run(path, engine="torch", progress=said.append, **BRIEF).results
        assert (row.status, bool(row.converter)) == ("ok", True)
    assert sum(progress.message.startswith("Converting") for progress in said) == 1


def test_importing_the_reader_of_pt2_files_does_not_count_as_loading(tmp_path):
    code = """if True:
        import sys
        from inferdyno.engines import registry
        from inferdyno.spec.target import Target
        from inferdyno.spec.workload import Artifact, Port
        engine = registry.find("torch")
        artifact = Artifact(sys.argv[1], "pt2", "fp32", (Port("a"), Port("b")))
        engine.describe()
        engine.prepare_for(artifact)
        before = set(sys.modules)
        engine.load(artifact, Target("torch"))
        print(*set(sys.modules) - before)"""
    command = [sys.executable, "-c", code, contract_model(tmp_path, "pt2")]
    assert len(subprocess.check_output(command).split()) < 50


def test_a_torch_module_runs_on_its_example_inputs():
    import torch

    run = inferdyno.run(torch.nn.Embedding(5, 4), example_inputs=torch.tensor([[4, 0, 2]]), **BRIEF)
    (row,) = run.results
    assert (row.model, row.engine, row.status) == ("Embedding", "torch", "ok")
    assert [np.load(path).tolist() for path in Path(run.run_dir).glob("arrays/input*")] == [
        [[4, 0, 2]]
    ]


def test_cuda_on_a_cpu_only_install_gets_no_time(model):
    run = inferdyno.run(model, engine="onnxruntime", device="cuda")
    (row,) = run.results
    assert (row.status, row.latency_ms.typical, run.exit_status) == ("unavailable", None, 4)
    assert "cuda" in row.reason.lower()


def test_awkward_inputs_and_nested_outputs_run_with_no_options(tmp_path):
    graphs = {
        "kinds": """g (bool[2] on, float k, float16[2] h) => (float[2] y)
            { f = Cast<to=1>(h)  m = Mul(f, k)  y = Where(on, m, f) }""",
        "text": "g (string[2] s) => (string[2] y) { y = Identity(s) }",
        "maps": """g (float[1,3] x) => (seq(map(int64, float)) y)
            { y = ai.onnx.ml.ZipMap<classlabels_int64s=[1,2,3]>(x) }""",
    }
    paths = [write_onnx(tmp_path / f"{name}.onnx", graph) for name, graph in graphs.items()]
    run = inferdyno.run(*paths, **BRIEF)
    statuses = {(row.model, row.engine): row.status for row in run.results}
    expected = {(name, engine): "ok" for name in graphs for engine in ONNX_ENGINES}
    assert statuses == expected | {(name, "openvino"): "unsupported" for name in ("text", "maps")}
    assert max(row.output_error for row in run.results if row.status == "ok") < 1e-2
    assert run.exit_status == 0


def test_a_mistyped_option_fails_the_run_although_another_engine_works(model):
    run = inferdyno.run(model, option={"onnxruntime": {"nope": 1}}, **BRIEF)
    assert ([row.status for row in run.results], run.exit_status) == (["unsupported", "ok"], 4)


def test_a_random_model_is_ranked_with_a_warning_rather_than_called_wrong(tmp_path):
    graph = "g (float[64] x) => (float[64] y) { r = RandomUniformLike(x)  y = Add(x, r) }"
    run = inferdyno.run(write_onnx(tmp_path / "m.onnx", graph), **BRIEF)
    found = [(row.status, "outputs-unchecked" in codes(row)) for row in run.results]
    assert found == [("ok", True)] * 2


def test_copies_of_a_64_mb_tensor_are_shown_apart_on_every_engine(tmp_path):
    graph = "g (float[4096,4096] x) => (float[4096,4096] y) { y = Add(x, x) }"
    run = inferdyno.run(write_onnx(tmp_path / "add.onnx", graph), **BRIEF)
    assert list(by_engine(run)) == ONNX_ENGINES
    for row in run.results:
        assert row.copy_ms.outputs > 0
        assert row.memory_mib.peak - row.memory_mib.idle < 64 * 4
    assert not (Path(run.run_dir) / ".scratch").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="uses taskset")
def test_a_one_core_mask_makes_one_thread_the_default(model):
    command = ["taskset", "-c", "0", sys.executable, "-m", "inferdyno", "run", model, "--dry-run"]
    assert "cpu fp32 1t" in subprocess.check_output(command, text=True)


@pytest.mark.parametrize(
    "name", ["yolox_nano.onnx", "mobilenet_v2_1.0_224_quant.tflite", "deimv2_atto_coco_int8.onnx"]
)
def test_real_models_have_no_false_mismatch(shared_data, name):
    run = inferdyno.run(shared_data / "models" / name, **BRIEF)
    assert [row.status for row in run.results] == ["ok", "ok"], [row.reason for row in run.results]


def test_a_worker_under_python_3_8_runs_an_old_onnxruntime_beside_ours(tmp_path, model):
    if (python := installed_pythons().get((3, 8))) is None:
        pytest.skip("Python 3.8 is not installed")
    old = make_environment(tmp_path / "old", python, "onnxruntime==1.19.2")
    base, candidate = inferdyno.compare(
        model, env=[old, sys.executable], same_outputs=True, **BRIEF
    ).results
    assert (base.status, base.engine_version) == ("ok", "1.19.2")
    assert (candidate.status, candidate.engine_version != "1.19.2") == ("ok", True)
