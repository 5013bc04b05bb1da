"""IREE as an inferdyno engine: it compiles an ONNX file for this CPU, and runs it."""

from importlib import metadata

import numpy as np

from inferdyno.spec.errors import UnavailableError, UnsupportedError
from inferdyno.spec.target import Device, EngineInfo, Placement, Traits


class Iree:
    traits = Traits(
        name="iree", module="iree", formats=("onnx",), install="pip install ./examples/iree-engine"
    )

    def describe(self):
        import iree.runtime

        devices = (Device("cpu"),) if "local-task" in iree.runtime.query_available_drivers() else ()
        return EngineInfo(metadata.version("iree-base-runtime"), devices)

    def load(self, artifact, target):
        if target.device != "cpu":
            raise UnavailableError(f"This plugin runs on the CPU, not on '{target.device}'.")
        if target.options:
            raise UnsupportedError(f"iree has no option '{next(iter(target.options))}'.")
        if target.precision != artifact.precision:
            raise UnsupportedError(
                f"iree cannot turn {artifact.precision} into {target.precision}."
            )
        return Module(artifact, target)


class Module:
    def __init__(self, artifact, target):
        import iree.runtime as runtime

        binary, self._input_names, output_names = compile_onnx(artifact)
        wanted = [port.name for port in artifact.outputs] or output_names
        self._output_places = [output_names.index(name) for name in wanted]
        # One thread means the caller's own, which saves a hand-over on every call.
        runtime.flags.parse_flags(f"--task_topology_group_count={target.threads}")
        driver = runtime.get_driver("local-sync" if target.threads == 1 else "local-task")
        self._device = driver.create_default_device()
        config = runtime.Config(device=self._device)
        module = runtime.VmModule.copy_buffer(config.vm_instance, binary)
        self._main = runtime.load_vm_module(module, config)["main"]
        self.actual = Placement("cpu", artifact.precision, target.threads)

    def put(self, arrays):
        import iree.runtime as runtime

        return [runtime.asdevicearray(self._device, arrays[name]) for name in self._input_names]

    def run(self, inputs):
        return self._main(*inputs)

    def get(self, outputs):
        results = outputs if isinstance(outputs, (list, tuple)) else [outputs]
        return [np.array(results[place].to_host()) for place in self._output_places]

    def kernels(self, inputs):
        return None

    def close(self):
        self._main = self._device = None


def compile_onnx(artifact):
    """The compiled module, and the names of its inputs and of its outputs, in its own order."""
    import onnx
    from iree.compiler import CompilerToolError, compile_str, ir
    from iree.compiler.extras import onnx_importer

    model = onnx.load(artifact.path)
    if any(not entry.domain and entry.version < 17 for entry in model.opset_import):
        model = onnx.version_converter.convert_version(model, 17)  # IREE lacks older forms.
    graph, shapes = model.graph, {port.name: port.shape for port in artifact.inputs}
    graph.name = "main"
    for value in list(graph.input):
        if value.name not in shapes:  # A weight that is also listed as an input.
            graph.input.remove(value)
            continue
        for dimension, size in zip(
            value.type.tensor_type.shape.dim, shapes[value.name], strict=True
        ):
            dimension.dim_value = size
    info = onnx_importer.ModelInfo(onnx.shape_inference.infer_shapes(model, data_prop=True))
    operation = info.create_module(context=ir.Context()).operation
    try:
        onnx_importer.NodeImporter.define_function(info.main_graph, operation).import_all()
        binary = compile_str(
            operation.get_asm(),
            target_backends=["llvm-cpu"],
            extra_args=["--iree-llvmcpu-target-cpu=host", "--iree-opt-level=O2"],
        )
    except (CompilerToolError, onnx_importer.OnnxImportError) as error:
        cause = next((line for line in str(error).splitlines() if "error:" in line), str(error))
        raise UnsupportedError(f"IREE refused the model: {cause[:200]}") from error
    return binary, [value.name for value in graph.input], [value.name for value in graph.output]
