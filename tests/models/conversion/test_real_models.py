"""Published models with their real weights, from one ONNX file to every CPU engine."""

import pytest
from support.conversion import provide, run_on, workload_of

from inferdyno.features.admin.api import env_add
from inferdyno.models.conversion.converter import Converter
from inferdyno.models.conversion.exports import export_architecture
from inferdyno.models.sources import open_model

pytestmark = pytest.mark.large

ENGINES = ["onnxruntime", "openvino", "torch", "litert"]


@pytest.fixture(scope="module")
def converter(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INFERDYNO_ENVS", str(tmp_path_factory.mktemp("converters")))
        env_add("timm")
        env_add("litert-torch")
        with Converter() as shared:
            yield shared


@pytest.fixture(scope="module")
def resnet(converter, tmp_path_factory):
    folder = tmp_path_factory.mktemp("resnet")
    options = {"weights": None, "random_weights": False, "seed": 0, "shapes": {}}
    program = workload_of(export_architecture("timm:resnet18.a1_in1k", **options), folder)
    return workload_of(provide(converter, program, "onnxruntime").path, folder)


@pytest.fixture(scope="module")
def minilm(tmp_path_factory):
    path = open_model("hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx").path
    return workload_of(path, tmp_path_factory.mktemp("minilm"))


@pytest.fixture(scope="module")
def yolox(shared_data, tmp_path_factory):
    return workload_of(shared_data / "models" / "yolox_nano.onnx", tmp_path_factory.mktemp("yolox"))


@pytest.mark.parametrize("engine", ENGINES[1:])
@pytest.mark.parametrize(
    "model", ["resnet", "minilm", pytest.param("yolox", marks=pytest.mark.real_data)]
)
def test_outputs_match(converter, request, model, engine):
    workload = request.getfixturevalue(model)
    artifact = provide(converter, workload, engine)
    reference = run_on("onnxruntime", workload)
    assert run_on(engine, workload, artifact).error_against(reference) < 1e-3
    with Converter() as second_run:
        assert provide(second_run, workload, engine, announce=pytest.fail) == artifact


@pytest.mark.parametrize("engine", ENGINES)
def test_all_of_resnets_convolutions_run_in_int8(converter, resnet, engine):
    outcome = run_on(engine, resnet, provide(converter, resnet, engine, "int8"))
    assert outcome.convolutions("int8") == 20
    assert outcome.error_against(run_on("onnxruntime", resnet)) < 0.25
