"""Strict stand-ins for TensorRT 8.5, 10 and 11. ONNX Runtime does their arithmetic.

Each has only the names of its version, and no class accepts an attribute that it does not declare.
"""

import enum
import json
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
from support.fake_cuda import KERNEL_MS

Mode = enum.Enum("TensorIOMode", "INPUT OUTPUT")
Location = enum.Enum("TensorLocation", "DEVICE HOST")
DataType = enum.Enum("DataType", {"FLOAT": "float32", "INT32": "int32", "INT64": "int64"})
Verbosity = enum.Enum("ProfilingVerbosity", "LAYER_NAMES_ONLY DETAILED")
Format = enum.Enum("LayerInformationFormat", "ONELINE JSON")
Pool = enum.Enum("MemoryPoolType", "WORKSPACE")
_BUILDER_FLAGS = {8: "TF32 FP16 INT8", 10: "TF32 FP16 BF16 INT8", 11: "TF32"}
_NETWORK_FLAGS = {
    8: ["EXPLICIT_BATCH"],
    10: ["EXPLICIT_BATCH", "STRONGLY_TYPED"],
    11: ["STRONGLY_TYPED"],
}


class Overridable:
    """A C++ base class, which works only if its constructor was called."""

    def __init__(self):
        self.constructed = True


class ILogger(Overridable):
    Severity = enum.Enum("Severity", "INTERNAL_ERROR ERROR WARNING")


class Logger(ILogger):
    """The ready-made one, which prints."""

    WARNING = ILogger.Severity.WARNING

    def __init__(self, min_severity):
        super().__init__()
        assert isinstance(min_severity, ILogger.Severity)

    def log(self, severity, message):
        print(message)


def make(version, cuda):
    """The module. Its `builds` lists what each build was given."""
    major = int(version.partition(".")[0])
    trt = SimpleNamespace(
        __version__=version,
        major=major,
        cuda=cuda,
        builds=[],
        BuilderFlag=enum.Enum("BuilderFlag", _BUILDER_FLAGS[major]),
        NetworkDefinitionCreationFlag=enum.IntEnum("Flag", _NETWORK_FLAGS[major], start=0),
        ProfilingVerbosity=Verbosity,
        LayerInformationFormat=Format,
        MemoryPoolType=Pool,
        ILogger=ILogger,
        Logger=Logger,
        IProfiler=Overridable,
        IOutputAllocator=Overridable,
        IExecutionContext=Context,
        OnnxParser=Parser,
        init_libnvinfer_plugins=lambda logger, namespace: logger.constructed,
    )
    trt.Builder = lambda logger: Builder(trt, logger)
    trt.Runtime = lambda logger: Runtime(trt)
    return trt


def _shape(tensor):
    return tuple(size if isinstance(size, int) else -1 for size in tensor.shape)


def _check_quantization(path):
    """Anything else is for the DLA alone, and a bias is never quantized."""
    graph = onnx.load(path).graph
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            zero = stored[node.input[2]]
            if zero.dtype != np.int8 or zero.any():
                raise ValueError(f"{node.name} is {zero.dtype}; only symmetric INT8 is supported.")


class Parser:
    def __init__(self, network, logger):
        self._network, self._errors = network, []

    num_errors = property(lambda self: len(self._errors))

    def get_error(self, index):
        return self._errors[index]

    def parse_from_file(self, path):
        try:
            _check_quantization(path)
            tensors = onnxruntime.InferenceSession(path).get_inputs()
        except Exception as error:
            self._errors.append(f"In node 0 (importFallbackPluginImporter):\n{error}")
            return False
        inputs = [
            SimpleNamespace(name=t.name, shape=_shape(t), is_shape_tensor=False) for t in tensors
        ]
        vars(self._network).update(path=path, num_inputs=len(inputs), get_input=inputs.__getitem__)
        return True


class Config:
    __slots__ = ("flags", "profiles", "profiling_verbosity", "timings", "workspace")

    def __init__(self, trt):
        self.flags, self.profiles = {trt.BuilderFlag.TF32}, []
        self.profiling_verbosity = Verbosity.LAYER_NAMES_ONLY
        self.timings = self.workspace = None

    def set_flag(self, flag):
        self.flags.add(flag)

    def clear_flag(self, flag):
        self.flags.discard(flag)

    def set_memory_pool_limit(self, pool, size):
        assert pool is Pool.WORKSPACE
        self.workspace = size

    def add_optimization_profile(self, profile):
        self.profiles.append(profile.shapes)

    def create_timing_cache(self, content):
        return SimpleNamespace(given=content, serialize=lambda: memoryview(b"timings"))

    def set_timing_cache(self, cache, ignore_mismatch):
        self.timings = cache if cache.given in (b"", b"timings") else None
        return self.timings is not None

    def get_timing_cache(self):
        return self.timings


class NewerConfig(Config):
    __slots__ = ("builder_optimization_level",)

    def __init__(self, trt):
        super().__init__(trt)
        self.builder_optimization_level = 3


class Builder:
    def __init__(self, trt, logger):
        assert trt.cuda.current, "no device was selected"
        self._trt, self._logger = trt, logger

    def create_network(self, flags):
        assert flags == 1 or self._trt.major > 8, "the ONNX parser needs EXPLICIT_BATCH"
        return SimpleNamespace()

    def create_builder_config(self):
        return (Config if self._trt.major == 8 else NewerConfig)(self._trt)

    def create_optimization_profile(self):
        shapes = {}
        return SimpleNamespace(
            shapes=shapes, set_shape=lambda name, min, opt, max: shapes.update({name: opt})
        )

    def build_serialized_network(self, network, config):
        self._trt.builds.append(config)
        shapes = config.profiles[0] if config.profiles else {}
        inputs = map(network.get_input, range(network.num_inputs))
        assert all(tensor.name in shapes for tensor in inputs if -1 in tensor.shape)
        if config.workspace == 0:
            self._logger.log(ILogger.Severity.WARNING, "Skipping a tactic.")
            self._logger.log(
                ILogger.Severity.ERROR, "Could not find any implementation for node p."
            )
            return None
        half = any(flag.name == "FP16" for flag in config.flags)
        detailed = config.profiling_verbosity is Verbosity.DETAILED
        plan = {"path": network.path, "shapes": shapes, "half": half, "detailed": detailed}
        return memoryview(json.dumps(plan).encode())


class Runtime:
    def __init__(self, trt):
        self._trt = trt

    def deserialize_cuda_engine(self, plan):
        try:
            return Engine(self._trt, json.loads(bytes(plan)))
        except ValueError:
            return None


class Engine:
    def __init__(self, trt, plan):
        self.trt, self.plan = trt, plan
        self.session = onnxruntime.InferenceSession(plan["path"])
        self.inputs = {tensor.name: tensor for tensor in self.session.get_inputs()}
        self.outputs = {tensor.name: tensor for tensor in self.session.get_outputs()}
        self.tensors = {**self.inputs, **self.outputs}
        self.num_io_tensors = len(self.tensors)

    def get_tensor_name(self, index):
        return list(self.tensors)[index]

    def get_tensor_mode(self, name):
        return Mode.INPUT if name in self.inputs else Mode.OUTPUT

    def get_tensor_location(self, name):
        return Location.DEVICE

    def get_tensor_dtype(self, name):
        if self.tensors[name].type == "tensor(float)":
            return DataType.FLOAT
        return DataType.INT32 if self.trt.major == 8 else DataType.INT64

    def create_execution_context(self):
        return Context(self)

    def create_engine_inspector(self):
        return Inspector(self)


class Inspector:
    __slots__ = ("_engine", "execution_context")

    def __init__(self, engine):
        self._engine, self.execution_context = engine, None

    def get_engine_information(self, format):
        """The layers of the contract's model, as each version spells them."""
        assert format is Format.JSON
        plan, major = self._engine.plan, self._engine.trt.major
        if not plan["detailed"]:
            return json.dumps({"Layers": ["copy", "p + r"]})
        rows, half = 2 if self.execution_context else -1, plan["half"]
        kind = {
            8: {"Format/Datatype": f"Row major linear {'FP16' if half else 'FP32'} format"},
            10: {"Format/Datatype": "Half" if half else "Float"},
            11: {"Format": "Row major linear format", "Datatype": "Float"},
        }[major]
        a, r = ({"Dimensions": [rows, columns], **kind} for columns in (8, 4))
        layers = [
            {"Name": "w", "LayerType": "Constant", "Inputs": [], "Outputs": [a]},
            {"Name": "copy", "LayerType": "Reformat", "Inputs": [a], "Outputs": [a]},
            {"Name": "p + r", "LayerType": "CaskGemmMatrixMultiply", "Inputs": [a], "Outputs": [r]},
        ]
        if major > 8:
            layers[1]["Metadata"] = ""
            layers[2]["Metadata"] = "[ONNX Layer: MatMul_0]\x1e[ONNX Layer: relu[0]]"
        return json.dumps({"Layers": layers})


class Context:
    __slots__ = ("_addresses", "_allocators", "_cuda", "_engine", "_ran", "_shapes", "profiler")

    def __init__(self, engine):
        self._engine, self._cuda, self._ran, self.profiler = engine, engine.trt.cuda, False, None
        self._addresses, self._allocators = {}, {}
        self._shapes = {name: _shape(tensor) for name, tensor in engine.inputs.items()}

    def set_input_shape(self, name, shape):
        if list(shape) != list(self._engine.plan["shapes"].get(name, self._shapes[name])):
            return False
        self._shapes[name] = tuple(shape)
        return True

    def get_tensor_shape(self, name):
        """A size named N is the batch; any other name depends on the data."""
        if name in self._shapes:
            return self._shapes[name]
        batch = next(iter(self._shapes.values()))[0]
        sizes = self._engine.outputs[name].shape
        return tuple(s if isinstance(s, int) else batch if s == "N" else -1 for s in sizes)

    def set_tensor_address(self, name, address):
        assert address in self._cuda.memory
        self._addresses[name] = address
        return True

    def set_output_allocator(self, name, allocator):
        assert allocator.constructed
        self._allocators[name] = allocator
        return True

    def execute_async_v3(self, stream_handle):
        stream = self._cuda.streams[stream_handle]
        self._cuda.launch_on(stream)
        assert {*self._addresses, *self._allocators} == set(self._engine.tensors)
        if stream.captured is not None:
            assert self._ran, "the first call cannot be captured"
            stream.spoiled = bool(self._allocators)
        self._ran = True
        stream.submit(self._compute)
        if self.profiler is not None and self.profiler.constructed:
            self.profiler.report_layer_time("p + r", KERNEL_MS)
        return not stream.spoiled

    def _compute(self):
        engine, feed = self._engine, {}
        for name, shape in self._shapes.items():
            dtype = np.dtype(engine.get_tensor_dtype(name).value)
            raw = self._cuda.view(self._addresses[name], int(np.prod(shape)) * dtype.itemsize)
            array = raw.view(dtype).reshape(shape)
            feed[name] = array.astype(np.int64) if dtype.kind == "i" else array
        for name, result in zip(engine.outputs, engine.session.run(None, feed), strict=True):
            stored = result.astype(engine.get_tensor_dtype(name).value).reshape(-1).view(np.uint8)
            address, allocator = self._addresses.get(name), self._allocators.get(name)
            if allocator is not None:
                if engine.trt.major == 8:
                    address = allocator.reallocate_output(name, 0, stored.size, 256)
                else:
                    address = allocator.reallocate_output_async(name, 0, stored.size, 256, 1)
                allocator.notify_shape(name, result.shape)
            self._cuda.view(address, stored.size)[:] = stored
        self._cuda.clock_ms += KERNEL_MS
