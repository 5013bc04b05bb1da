"""The TensorRT adapter against a strict fake of each major version."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from support import fake_cuda, fake_tensorrt
from support.conversion import provide, residual_network, workload_of
from support.engine_contract import CHECKS, Subject, arrays, call
from support.engine_models import contract_model, load, noise, write_onnx
from support.profiling import record
from support.scripts import assert_script_keeps_the_contract, load_script

from inferdyno.engines import cache, registry
from inferdyno.engines.tensorrt import build
from inferdyno.engines.tensorrt import cuda as tensorrt_cuda
from inferdyno.engines.tensorrt.layers import read_kernels
from inferdyno.models.conversion.converter import Converter
from inferdyno.spec.errors import UnavailableError, UnsupportedError
from inferdyno.spec.target import Target
from inferdyno.spec.workload import Artifact, Port
from inferdyno.worker.arrays import read_inputs


@pytest.fixture(params=["8.5.3.1", "10.3.0", "11.4.0"])
def trt(request, monkeypatch, tmp_path):
    cuda = fake_cuda.Runtime()
    module = fake_tensorrt.make(request.param, cuda)
    monkeypatch.setenv("INFERDYNO_CACHE", str(tmp_path))
    monkeypatch.setitem(sys.modules, "tensorrt", module)
    monkeypatch.setitem(sys.modules, "cuda.bindings.runtime", None if module.major == 8 else cuda)
    monkeypatch.setitem(sys.modules, "cuda.cudart", cuda if module.major == 8 else None)
    memos = build.logger, tensorrt_cuda.runtime
    for memo in memos:
        memo.cache_clear()
    yield module
    for memo in memos:
        memo.cache_clear()
    assert cuda.leaks() == []


@pytest.fixture
def subject(tiny):
    return Subject("tensorrt", tiny("onnx"), "onnx", "cuda")


def notices(subject, **changes):
    with subject.load(**changes) as loaded:
        return [notice.code for notice in loaded.actual.notices]


@pytest.mark.parametrize("options", [{}, {"cuda_graph": "true"}], ids=["plain", "graph"])
def test_contract(trt, tiny, options):
    for check in CHECKS:
        check(Subject("tensorrt", tiny("onnx"), "onnx", "cuda", options=options))


@pytest.mark.parametrize("options", [{}, {"cuda_graph": "true"}], ids=["plain", "graph"])
def test_the_profiler_gives_each_layer_its_time_and_its_onnx_nodes(trt, subject, options):
    with subject.load(options=options) as loaded:
        recording = record(loaded, arrays())
    copy, product = recording.steps
    assert (copy.count, product.count) == (0, 1)
    assert product.nodes == (("p", "r") if trt.major == 8 else ("MatMul_0", "relu[0]"))
    assert product.shapes in ("fp32[2, 8], fp32[2, 4]", "float[2, 8], float[2, 4]")
    assert recording.ns == [[0, 250_000]] * 3
    assert json.loads(recording.graph[1])["Layers"][2]["Name"] == "p + r"


def test_run_waits_for_the_gpu_and_events_time_it(trt, subject):
    with subject.load() as loaded:
        bound = loaded.put(arrays())
        loaded.run(bound)
        assert trt.cuda.clock_ms == fake_cuda.KERNEL_MS
        assert loaded.device_ns(bound) == 250_000
        kernels = loaded.kernels(bound)
    assert [(k.name, k.precision, k.duration_ns) for k in kernels] == [
        ("copy", None, None),
        ("p + r", "fp32", 250_000),
    ]


def test_tf32_is_off_unless_asked_for(trt, subject):
    notices(subject)
    notices(subject, options={"tf32": "true"})
    assert [[flag.name for flag in build.flags] for build in trt.builds] == [[], ["TF32"]]


def test_fp16_comes_from_a_flag_until_version_11(trt, subject):
    (device,) = registry.find("tensorrt").describe().devices
    assert device.casts == {8: ("fp16",), 10: ("bf16", "fp16"), 11: ()}[trt.major]
    if trt.major == 11:
        with pytest.raises(UnsupportedError, match="fp16"):
            subject.load(precision="fp16")
        return
    with subject.load(precision="fp16") as loaded:
        assert loaded.kernels(loaded.put(arrays()))[-1].precision == "fp16"


def test_engines_and_timings_are_cached(trt, subject, tmp_path):
    assert (notices(subject), notices(subject)) == ([], ["engine-cached"])
    assert notices(subject, options={"workspace_mib": "64"}) == []
    assert notices(subject, options={"cache": "false"}) == []
    assert [build.timings.given for build in trt.builds] == [b"", b"timings", b""]
    assert trt.builds[1].workspace == 64 << 20
    kept = sorted(path.suffix for path in (tmp_path / "engines").iterdir())
    assert kept == [".plan", ".plan", ".timings"]
    trt.cuda.gpus[0].name = b"Another GPU"
    assert notices(subject) == []


def test_a_damaged_cache_is_rebuilt(trt, subject, tmp_path):
    notices(subject)
    for path in (tmp_path / "engines").iterdir():
        path.write_bytes(b"junk")
    assert (notices(subject), notices(subject)) == ([], ["engine-cached"])


def test_int64_inputs_and_data_dependent_outputs(trt, tmp_path):
    path = write_onnx(tmp_path / "m.onnx", "g (int64[3] x) => (int64[1,K] y) {y = NonZero(x)}")
    inputs = {"x": np.array([0, 0, 0])}
    with load("tensorrt", path, inputs, device="cuda") as loaded:
        assert call(loaded, inputs)[0].shape == (1, 0)
        assert call(loaded, {"x": np.array([0, 4, 5])})[0].tolist() == [[1, 2]]
    graphed = load("tensorrt", path, inputs, device="cuda", options={"cuda_graph": "true"})
    with graphed as loaded, pytest.raises(UnsupportedError, match="cuda_graph"):
        loaded.put(inputs)


def test_refusals_give_the_cause(trt, subject, tmp_path):
    path = write_onnx(tmp_path / "m.onnx", "g (float[2] x) => (float[2] y) {y = acme.Odd(x)}")
    with pytest.raises(UnsupportedError, match="Odd"):
        load("tensorrt", path, {"x": noise(2)}, device="cuda")
    with pytest.raises(UnsupportedError, match="implementation for node p"):
        subject.load(options={"workspace_mib": "0"})
    if trt.major == 8:
        with pytest.raises(UnsupportedError, match="optimization_level"):
            subject.load(options={"optimization_level": "5"})
    else:
        notices(subject, options={"optimization_level": "5"})
        assert trt.builds[-1].builder_optimization_level == 5


@pytest.mark.parametrize("options", [{}, {"cuda_graph": "true"}], ids=["plain", "graph"])
def test_a_second_gpu_is_selected_in_each_thread(trt, subject, options):
    trt.cuda.gpus.append(SimpleNamespace(name=b"Second", major=8, minor=6))
    with subject.load(device="cuda:1", options=options) as loaded, ThreadPoolExecutor(1) as pool:
        outputs = pool.submit(loaded.run, loaded.put(arrays())).result()
        subject.assert_outputs(loaded.get(outputs), **arrays())


@pytest.fixture(scope="module")
def quantized(tmp_path_factory):
    """A network, its usual int8 file, and those for TensorRT."""
    workload = workload_of(residual_network(), tmp_path_factory.mktemp("int8"))
    ways = ({}, {"symmetric": True}, {"symmetric": True, "recipe": "mixed"})
    with Converter() as converter:
        return workload, *(provide(converter, workload, "tensorrt", "int8", **way) for way in ways)


def test_it_takes_the_symmetric_int8_file_and_not_the_usual_one(trt, quantized):
    workload, usual, *symmetric = quantized
    inputs = read_inputs(workload.input_files, usual.inputs, usual.inputs)

    def logits(artifact):
        with load("tensorrt", artifact.path, inputs, stored=artifact.precision, device="cuda") as m:
            return call(m, inputs)[0]

    with pytest.raises(UnsupportedError, match="only symmetric INT8"):
        logits(usual)
    wanted = logits(workload.source)
    for artifact in symmetric:
        assert "QuantizeLinear" in {node.op_type for node in onnx.load(artifact.path).graph.node}
        assert np.linalg.norm(logits(artifact) - wanted) < 0.1 * np.linalg.norm(wanted)


def test_no_gpu(trt, subject):
    trt.cuda.gpus.clear()
    for attempt in (registry.find("tensorrt").describe, subject.load):
        with pytest.raises(UnavailableError, match="cudaErrorNoDevice"):
            attempt()


@pytest.fixture
def scripted(trt, monkeypatch, tmp_path):
    """The contract's subject, where a script can import CUDA and keep what it allocates."""
    monkeypatch.setitem(sys.modules, "cuda", SimpleNamespace())
    bindings = None if trt.major == 8 else SimpleNamespace(runtime=trt.cuda)
    monkeypatch.setitem(sys.modules, "cuda.bindings", bindings)
    if trt.major == 8:
        sys.modules["cuda"].cudart = trt.cuda
    yield Subject("tensorrt", contract_model(tmp_path, "onnx"), "onnx", "cuda")
    for held in (trt.cuda.memory, trt.cuda.streams, trt.cuda.alive):
        held.clear()


@pytest.mark.parametrize("graphed", [False, True], ids=["plain", "graph"])
def test_the_script_gives_the_models_outputs(trt, scripted, graphed):
    predict = assert_script_keeps_the_contract(
        replace(scripted, options={"cuda_graph": str(graphed)})
    )
    assert any(hasattr(thing, "launch") for thing in trt.cuda.alive) == graphed
    with pytest.raises(ValueError, match=r"takes 'a' as \(2, 8\)"):
        predict({**arrays(), "a": noise(3, 8)})


def test_the_script_builds_what_the_adapter_built(trt, scripted):
    options = {"workspace_mib": "64", **({"optimization_level": "5"} if trt.major > 8 else {})}
    half = replace(scripted, precision="fp16", stored="fp16" if trt.major == 11 else "fp32")
    for subject in (scripted, replace(half, options={"tf32": "true", **options})):
        notices(subject)
        assert_script_keeps_the_contract(subject)
        for setting in ("flags", "profiles", "workspace", "builder_optimization_level"):
            measured, shipped = (getattr(build, setting, None) for build in trt.builds[-2:])
            assert shipped == measured
    assert len(trt.builds) == 4


def test_the_script_builds_again_only_when_its_engine_will_not_do(trt, scripted, tmp_path):
    def builds():
        assert_script_keeps_the_contract(scripted)
        return len(trt.builds)

    assert (builds(), builds()) == (1, 1)
    (kept,) = tmp_path.glob("*.plan")
    kept.write_bytes(b"junk")
    assert (builds(), builds()) == (2, 2)
    trt.cuda.gpus[0].name = b"Another GPU"
    assert builds() == 3
    model = onnx.load(scripted.path)
    model.doc_string = "Trained again."
    onnx.save(model, scripted.path)
    assert builds() == 4


def test_the_script_takes_int64_and_gives_data_dependent_outputs(trt, scripted, tmp_path):
    path = write_onnx(tmp_path / "m.onnx", "g (int64[3] x) => (int64[1,K] y) {y = NonZero(x)}")
    artifact = Artifact(str(path), "onnx", "fp32", (Port("x", (3,), "int64"),))
    predict = load_script(artifact, Target("tensorrt", "cuda"))
    for x, places in (([0, 0, 0], []), ([0, 4, 5], [1, 2]), ([7, 0, 0], [0])):
        assert predict({"x": np.array(x)})[0].tolist() == [places]
    assert len(trt.cuda.memory) == 2


def test_an_int8_convolution_that_writes_floats():
    layer = {
        "Name": "conv",
        "LayerType": "CaskConvolution",
        "Inputs": [{"Dimensions": [1, 32, 7, 7], "Format/Datatype": "Row major Int8 format."}],
        "Outputs": [{"Dimensions": [1, 8, 7, 7], "Format/Datatype": "Row major linear FP32"}],
        "OutMaps": 8,
        "Weights": {"Type": "Int8", "Count": 8 * 32},
    }
    (kernel,) = read_kernels(json.dumps({"Layers": [layer]}), {}, "cuda")
    assert (kernel.precision, kernel.macs) == ("int8", 8 * 49 * 32)


def test_a_convolution_as_version_11_lists_it():
    def tensors(*shapes):
        return [{"Dimensions": shape, "Datatype": "Int8"} for shape in shapes]

    layer = {
        "Name": "conv_myl0_2",
        "LayerType": "correlation",
        "Inputs": tensors([1, 32, 7, 7]),
        "Constants": tensors([1, 8, 1, 1], [8, 32, 3, 3]),
        "Outputs": tensors([1, 8, 7, 7]),
    }
    (kernel,) = read_kernels(json.dumps({"Layers": [layer]}), {}, "cuda")
    assert (kernel.precision, kernel.macs) == ("int8", 8 * 49 * 32 * 9)


@pytest.mark.parametrize("name", ["w.bin", "w" * 200])
def test_the_cache_key_covers_external_weights(tmp_path, name):
    path = tmp_path / "m.onnx"
    write_onnx(path, "g (float[512] x) => (float[512] y) {y = Add(x, w)}", w=noise(512))
    onnx.save(onnx.load(path), path, save_as_external_data=True, location=name)
    before = cache.fingerprint(str(path))
    (tmp_path / name).write_bytes(bytes(2048))
    assert cache.fingerprint(str(path)) != before


def test_an_interrupted_write_leaves_nothing(tmp_path):
    def interrupted():
        with cache.publishing(tmp_path / "x.plan") as draft:
            draft.write_bytes(b"half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert list(tmp_path.iterdir()) == []
