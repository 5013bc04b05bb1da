"""Builds an engine with the measured settings, keeps it beside the model, and runs it.

An engine suits only the GPU and the TensorRT that built it, so the ONNX file is what is shipped.
"""

from __future__ import annotations

from pathlib import Path

from inferdyno.engines import settings
from inferdyno.engines.tensorrt.adapter import DTYPES
from inferdyno.engines.tensorrt.build import Recipe
from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.side_files import side_files
from inferdyno.spec.target import Target
from inferdyno.spec.workload import Artifact

_BODY = """\
import contextlib
import hashlib

import tensorrt as trt

try:
    from cuda.bindings import runtime as cudart
except ImportError:  # Before cuda-python 12.6.
    from cuda import cudart

def cuda(name, *arguments):
    status, *results = getattr(cudart, name)(*arguments)
    if status != 0:
        raise RuntimeError(f"{{name}} failed with {{status.name}}.")
    return results[0] if results else None

def checked(result, step):
    if result is None or result is False:
        raise RuntimeError(f"TensorRT could not {{step}}. Its log says why.")
    return result

cuda("cudaSetDevice", {gpu})
logger = trt.Logger(trt.Logger.WARNING)
trt.init_libnvinfer_plugins(logger, "")
inputs = {inputs!r}

def build():
    builder = trt.Builder(logger)
    explicit = getattr(trt.NetworkDefinitionCreationFlag, "EXPLICIT_BATCH", None)
    network = builder.create_network(0 if explicit is None else 1 << int(explicit))
    parser = trt.OnnxParser(network, logger)
    checked(parser.parse_from_file(MODEL), "read the model")
    config = builder.create_builder_config()
{configuration}
    tensors = [network.get_input(index) for index in range(network.num_inputs)]
    free = [tensor.name for tensor in tensors if -1 in tuple(tensor.shape)]
    if free:
        profile = builder.create_optimization_profile()
        for name in free:
            profile.set_shape(name, inputs[name], inputs[name], inputs[name])
        config.add_optimization_profile(profile)
    return bytes(checked(builder.build_serialized_network(network, config), "build the model"))

# A build can take minutes, so it is kept, under a name that follows from all that decides it.
gpu = cuda("cudaGetDeviceProperties", {gpu}).name
key = hashlib.sha256(repr((trt.__version__, gpu, inputs, {recipe!r})).encode())
for file in {files!r}:
    key.update((Path(MODEL).parent / file).read_bytes())
kept = Path(MODEL).with_name(key.hexdigest()[:16] + ".plan")
runtime = trt.Runtime(logger)
engine = runtime.deserialize_cuda_engine(kept.read_bytes()) if kept.exists() else None
if engine is None:
    plan = build()
    with contextlib.suppress(OSError):
        kept.write_bytes(plan)
    engine = checked(runtime.deserialize_cuda_engine(plan), "load the engine")

context = checked(engine.create_execution_context(), "make a context")
for name, shape in inputs.items():
    checked(context.set_input_shape(name, shape), "take an input's shape")
names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
outputs = {outputs!r} or [name for name in names if name not in inputs]
types = {dtypes!r}
dtypes = {{name: np.dtype(types[engine.get_tensor_dtype(name).name]) for name in names}}
shapes = {{name: tuple(context.get_tensor_shape(name)) for name in names}}
stream, addresses, sizes = cuda("cudaStreamCreate"), {{}}, {{}}

def reserve(name, size):
    if name not in sizes or size > sizes[name]:
        if name in addresses:
            cuda("cudaFree", addresses[name])
        addresses[name], sizes[name] = int(cuda("cudaMalloc", max(size, 1))), size
    return addresses[name]

class Allocator(trt.IOutputAllocator):
    # For outputs whose shapes depend on the data.
    def reallocate_output(self, name, memory, size, *_):
        return reserve(name, size)

    reallocate_output_async = reallocate_output

    def notify_shape(self, name, shape):
        shapes[name] = tuple(shape)

allocator = Allocator()
for name, shape in shapes.items():
    if -1 in shape:
        context.set_output_allocator(name, allocator)
    else:
        context.set_tensor_address(name, reserve(name, int(np.prod(shape)) * dtypes[name].itemsize))

def enqueue():
    checked(context.execute_async_v3(int(stream)), "run")
{capture}
def copy(to, source, size, kind):
    if size:
        cuda("cudaMemcpyAsync", to, source, size, kind, stream)

def run(feeds):
    kinds = cudart.cudaMemcpyKind
    feeds = [np.asarray(array, dtypes[name], order="C") for name, array in zip(inputs, feeds)]
    for name, array in zip(inputs, feeds):
        if array.shape != inputs[name]:
            raise ValueError(f"The engine takes {{name!r}} as {{inputs[name]}} alone.")
    for name, array in zip(inputs, feeds):
        copy(addresses[name], array.ctypes.data, array.nbytes, kinds.cudaMemcpyHostToDevice)
    {launch}
    cuda("cudaStreamSynchronize", stream)
    results = [np.empty(shapes[name], dtypes[name]) for name in outputs]
    for name, array in zip(outputs, results):
        copy(array.ctypes.data, addresses.get(name), array.nbytes, kinds.cudaMemcpyDeviceToHost)
    cuda("cudaStreamSynchronize", stream)
    return results

run.owners = (logger, runtime, engine, allocator, context)  # Each must outlive the calls.
return run"""

_CAPTURE = """
for name in inputs:
    cuda("cudaMemsetAsync", addresses[name], 0, sizes[name], stream)
enqueue()  # The first call sets things up in ways that cannot be captured.
cuda("cudaStreamSynchronize", stream)
mode = cudart.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
cuda("cudaStreamBeginCapture", stream, mode)
enqueue()
graph = cuda("cudaGraphInstantiateWithFlags", cuda("cudaStreamEndCapture", stream), 0)
"""


def loader(artifact: Artifact, target: Target) -> str:
    if any(port.dtype == "bfloat16" for port in (*artifact.inputs, *artifact.outputs)):
        raise UnsupportedError("There is no script for TensorRT with bfloat16 inputs or outputs.")
    model, recipe = Path(artifact.path), Recipe.of(target)
    graphed = settings.flag(target, "cuda_graph")
    return _BODY.format(
        gpu=settings.split_device(target, ("cuda",))[1],
        inputs={port.name: port.shape for port in artifact.inputs},
        outputs=[port.name for port in artifact.outputs],
        configuration="\n".join(f"    {line}" for line in _configuration(recipe)),
        recipe=repr(recipe),
        files=[file.relative_to(model.parent).as_posix() for file in (model, *side_files(model))],
        dtypes={kind: dtype for kind, dtype in DTYPES.items() if kind != "BF16"},
        capture=_CAPTURE if graphed else "",
        launch='cuda("cudaGraphLaunch", graph, stream)' if graphed else "enqueue()",
    )


def _configuration(recipe: Recipe) -> list[str]:
    import tensorrt as trt

    lines = [] if recipe.tf32 else ["config.clear_flag(trt.BuilderFlag.TF32)"]
    flag = recipe.precision.upper()
    if recipe.precision != "fp32" and hasattr(trt.BuilderFlag, flag):
        lines.append(f"config.set_flag(trt.BuilderFlag.{flag})")
    if recipe.workspace_mib is not None:
        pool = "trt.MemoryPoolType.WORKSPACE"
        lines.append(f"config.set_memory_pool_limit({pool}, {recipe.workspace_mib} << 20)")
    if recipe.optimization_level is not None:
        lines.append(f"config.builder_optimization_level = {recipe.optimization_level}")
    return lines
