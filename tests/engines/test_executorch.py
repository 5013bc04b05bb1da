"""ExecuTorch, in the managed environment that `env add` makes for it."""

import pytest
from support.conversion import residual_network
from support.engine_contract import CHECKS
from support.engine_models import run_in

import inferdyno
from inferdyno.models.sources import open_model
from inferdyno.spec.errors import UsageError

pytestmark = pytest.mark.route

# One process, since importing the converter takes longer than all the rest.
WRITE_AND_CHECK = """
import json, sys, torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from support.engine_contract import *
from inferdyno.spec.messages import WriteLoader
from inferdyno.worker.discovery import write_loader

def write(name, module, inputs, delegates):
    program = torch.export.export(module.eval(), inputs)
    lowered = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()] * delegates)
    with open(f"{sys.argv[1]}/{name}.pte", "wb") as file:
        lowered.to_executorch().write_to_file(file)
    return file.name

class Tiny(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.from_numpy(WEIGHTS))

    def forward(self, a, b):
        return torch.relu(a @ self.weights) - b, a + a

class Images(torch.nn.Sequential):
    def forward(self, x, times):
        return super().forward(x) * times

torch.manual_seed(0)
nn, example = torch.nn, tuple(map(torch.from_numpy, arrays().values()))
images = Images(nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 3, groups=8), nn.ConvTranspose2d(8, 4, 2, 2))
x = torch.randn(1, 3, 8, 8)
for name, delegates in (("portable", 0), ("delegated", 1)):
    subject = Subject("executorch", write(f"模型 {name}", Tiny(), example, delegates), "pte")
    for check in CHECKS:
        check(subject)
        print("passed", check.__name__)
    laid_out = x.contiguous(memory_format=torch.channels_last) if delegates else x
    path = write(name, images, (laid_out, 2), delegates)
    artifact = Artifact(path, "pte", "fp32", (Port("input_0", tuple(x.shape), "float32"),))
    loaded = registry.find("executorch").load(artifact, Target("executorch"))
    lines = write_loader(WriteLoader(artifact, Target("executorch")))
    exec("def script(MODEL):\\n" + "".join(f"    {line}\\n" for line in lines))
    for (y,) in (call(loaded, {"input_0": x.numpy()}), script(path)([x.numpy()])):
        np.testing.assert_allclose(y, images(x, 2).detach(), atol=1e-5)
"""
MACS = 36 * 8 * 27 + 16 * 8 * 9 + 16 * 8 * 16


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """A folder of files with and without XNNPACK, and what checking them printed."""
    folder = tmp_path_factory.mktemp("pte")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INFERDYNO_ENVS", str(tmp_path_factory.mktemp("executorch")))
        yield folder, run_in(inferdyno.env_add("executorch").python, "-c", WRITE_AND_CHECK, folder)


def only_row(model, folder, **flags):
    (row,) = inferdyno.run(model, time=0.01, threads=1, run_dir=folder / "run", **flags).results
    assert (row.engine, row.status, row.reason) == ("executorch", "ok", None)
    return row


def test_the_contract_holds_with_and_without_xnnpack(written):
    assert written[1].count("passed ") == 2 * len(CHECKS)


@pytest.mark.parametrize("name", ["portable", "delegated"])
def test_a_files_signature_and_work_are_read_without_the_engine(written, name):
    graph = open_model(written[0] / f"{name}.pte").graph
    assert [(x.name, x.dims, x.dtype) for x in graph.inputs] == [
        ("input_0", (1, 3, 8, 8), "float32")
    ]
    assert (graph.outputs[0].shape, graph.trace({}, {}).macs) == ((1, 4, 8, 8), MACS)


def test_the_row_says_what_was_not_delegated(written, tmp_path):
    row = only_row(written[0] / "portable.pte", tmp_path)
    (message,) = (notice.message for notice in row.warnings if notice.code == "not-delegated")
    assert message.startswith("XNNPACK has 0% of the multiply-accumulates and 0 of ")
    assert "run 3 convolution, " in message
    assert row.actual.delegated_share == 0
    assert (row.flops, row.actual.threads, row.actual.precision) == (2 * MACS, 1, "fp32")


def test_an_onnx_file_is_converted_and_wholly_delegated(written, tmp_path):
    (model := tmp_path / "m.onnx").write_bytes(residual_network().SerializeToString())
    row = only_row(model, tmp_path, engine="executorch")
    assert "torch-to-executorch (executorch 1." in row.converter
    assert row.output_error < 1e-5
    assert row.actual.delegated_share == 1
    assert "not-delegated" not in [notice.code for notice in row.warnings]


def test_a_damaged_file_is_refused_in_one_sentence(written, tmp_path):
    whole = (written[0] / "delegated.pte").read_bytes()
    for size in (3, 20, 200, len(whole) // 2, len(whole) - 1):
        (tmp_path / "cut.pte").write_bytes(whole[:size])
        with pytest.raises(UsageError, match="not a whole ExecuTorch model"):
            open_model(tmp_path / "cut.pte")
    (tmp_path / "other.pte").write_bytes(whole.replace(b"forward", b"encoder"))
    with pytest.raises(UsageError, match="no method called forward"):
        open_model(tmp_path / "other.pte")
