"""Compiles the ONNX file for the CPU that the script runs on, with the adapter's passes."""

from __future__ import annotations

from inferdyno.engines.tvm.adapter import port_places
from inferdyno.spec.target import Target
from inferdyno.spec.workload import Artifact

_BODY = """\
import os

os.environ["TVM_NUM_THREADS"] = "{threads}"
import onnx
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

module = from_onnx(onnx.load(MODEL), {shapes!r})
module = relax.transform.FoldConstant()(relax.transform.DecomposeOpsForInference()(module))
host = tvm.target.Target({{"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()}})
with host:
    module = relax.get_pipeline("zero")(module)
machine = relax.VirtualMachine(tvm.compile(module, target=host), tvm.cpu())
main = machine["main"]

def copied(value):
    if hasattr(value, "numpy"):
        return value.numpy()
    if isinstance(value, (int, float)) or all(isinstance(item, int) for item in value):
        return np.array(value)  # A shape, or one of its sizes.
    return [copied(item) for item in value]

def run(feeds):
    outputs = main(*(tvm.runtime.tensor(feeds[index]) for index in {order!r}))
    return {results}

run.machine = machine  # `main` does not keep it alive.
return run"""


def loader(artifact: Artifact, target: Target) -> str:
    import onnx

    graph = onnx.load(artifact.path, load_external_data=False).graph
    shapes, inputs, outputs = port_places(graph, artifact)
    several = f"[copied(outputs[index]) for index in {outputs!r}]"
    return _BODY.format(
        threads=target.threads,
        shapes=shapes,
        order=sorted(range(len(inputs)), key=inputs.__getitem__),
        results="[copied(outputs)]" if outputs is None else several,
    )
