"""Builds a TensorRT engine from ONNX, or takes it from the cache. Covers TensorRT 8.5 to 11."""

from __future__ import annotations

import functools
from dataclasses import asdict, dataclass
from typing import Any

from inferdyno.engines import cache, settings
from inferdyno.engines.tensors import match_ports
from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.target import Target
from inferdyno.spec.workload import Artifact


@dataclass(frozen=True)
class Recipe:
    """Everything about a target that changes the built engine."""

    precision: str
    tf32: bool
    workspace_mib: int | None
    optimization_level: int | None

    @classmethod
    def of(cls, target: Target) -> Recipe:
        level = settings.count(target, "optimization_level")
        if level is not None and level > 5:
            raise UnsupportedError(f"Option 'optimization_level' takes 0 to 5, not '{level}'.")
        workspace = settings.count(target, "workspace_mib")
        return cls(target.precision, settings.flag(target, "tf32"), workspace, level)


@functools.lru_cache(maxsize=None)
def logger() -> Any:
    """The one logger that TensorRT allows a process. Causes of failure reach only its `errors`."""
    import tensorrt as trt

    class Collector(trt.ILogger):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            if severity in (trt.ILogger.Severity.INTERNAL_ERROR, trt.ILogger.Severity.ERROR):
                self.errors.append(message)

    collector = Collector()
    trt.init_libnvinfer_plugins(collector, "")
    return collector


def logged_cause() -> str:
    """The first error since the last time this was asked; later ones follow from it."""
    cause = settings.one_line(logger().errors[0]) if logger().errors else "it gave no reason."
    logger().errors.clear()
    return cause


def obtain(runtime: Any, artifact: Artifact, target: Target, gpu: object) -> tuple[Any, bool]:
    """The deserialized engine, and whether it came from the cache."""
    import tensorrt as trt

    recipe, cached = Recipe.of(target), settings.flag(target, "cache", True)
    shapes = [(port.name, port.shape) for port in artifact.inputs]
    model = cache.fingerprint(artifact.path)
    path = cache.entry(".plan", trt.__version__, gpu, model, shapes, asdict(recipe))
    if cached and path.exists():
        engine = runtime.deserialize_cuda_engine(path.read_bytes())
        if engine is not None:
            return engine, True
    logger().errors.clear()
    plan = _build(artifact, recipe, gpu, cached)
    engine = runtime.deserialize_cuda_engine(plan)
    if engine is None:
        raise RuntimeError(f"TensorRT cannot load the engine that it built: {logged_cause()}")
    if cached:
        with cache.publishing(path) as draft:
            draft.write_bytes(plan)
    return engine, False


def _build(artifact: Artifact, recipe: Recipe, gpu: object, cached: bool) -> bytes:
    import tensorrt as trt

    builder = trt.Builder(logger())
    explicit_batch = getattr(trt.NetworkDefinitionCreationFlag, "EXPLICIT_BATCH", None)
    network = builder.create_network(0 if explicit_batch is None else 1 << int(explicit_batch))
    parser = trt.OnnxParser(network, logger())  # It owns the weights until the build has ended.
    if not parser.parse_from_file(artifact.path):
        cause = settings.one_line(str(parser.get_error(0))) if parser.num_errors else logged_cause()
        raise UnsupportedError(f"TensorRT refused the model: {cause}")
    config = _configure(builder.create_builder_config(), recipe)
    _fix_shapes(builder, network, config, artifact)
    timings_path = cache.entry(".timings", trt.__version__, gpu)
    known = timings_path.read_bytes() if cached and timings_path.exists() else b""
    timings = config.create_timing_cache(known)
    if timings is None or not config.set_timing_cache(timings, ignore_mismatch=False):
        timings = config.create_timing_cache(b"")
        config.set_timing_cache(timings, ignore_mismatch=False)
        logger().errors.clear()
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise UnsupportedError(f"TensorRT could not build the model: {logged_cause()}")
    if cached:
        with cache.publishing(timings_path) as draft:
            draft.write_bytes(bytes(config.get_timing_cache().serialize()))
    return bytes(plan)


def _configure(config: Any, recipe: Recipe) -> Any:
    import tensorrt as trt

    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    if not recipe.tf32:
        config.clear_flag(trt.BuilderFlag.TF32)
    # Before 11, even a file's own fp16 or int8 needs the flag. In 11 the file alone decides.
    flag = getattr(trt.BuilderFlag, recipe.precision.upper(), None)
    if flag is not None:
        config.set_flag(flag)
    if recipe.workspace_mib is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, recipe.workspace_mib << 20)
    if recipe.optimization_level is not None:
        if not hasattr(config, "builder_optimization_level"):
            raise UnsupportedError("Option 'optimization_level' needs TensorRT 8.6 or newer.")
        config.builder_optimization_level = recipe.optimization_level
    return config


def _fix_shapes(builder: Any, network: Any, config: Any, artifact: Artifact) -> None:
    tensors = [network.get_input(index) for index in range(network.num_inputs)]
    order = match_ports(artifact.inputs, [(tensor.name,) for tensor in tensors])
    free = []
    for port, index in zip(artifact.inputs, order):
        tensor = tensors[index]
        if tensor.is_shape_tensor:
            raise UnsupportedError(
                f"The values of input '{port.name}' set a shape, and TensorRT would need them "
                "before it builds. Make that input a constant."
            )
        if -1 in tuple(tensor.shape):
            free.append((tensor.name, port.shape))
    if free:
        profile = builder.create_optimization_profile()
        for name, shape in free:
            profile.set_shape(name, shape, shape, shape)
        config.add_optimization_profile(profile)
