"""A strict stand-in for coremltools on a Mac, which holds the contract's model."""

import enum
from pathlib import Path
from types import SimpleNamespace as Fields

import numpy as np
from support.engine_contract import WEIGHTS

ComputeUnit = enum.Enum("ComputeUnit", "ALL CPU_AND_GPU CPU_ONLY CPU_AND_NE")
Strategy = enum.Enum("SpecializationStrategy", "Default FastPrediction")
CPU, GPU, ANE = (
    type(f"ML{kind}ComputeDevice", (), {})() for kind in ("CPU", "GPU", "NeuralEngine")
)
_PREFERRED = {ComputeUnit.CPU_ONLY: CPU, ComputeUnit.CPU_AND_GPU: GPU, ComputeUnit.CPU_AND_NE: ANE}
_STEPS = (
    ("const", "w", (8, 4), {}),
    ("matmul", "p", (2, 4), {"x": "a", "y": "w"}),
    ("relu", "r", (2, 4), {"x": "p"}),
    ("sub", "y", (2, 4), {"x": "r", "y": "b"}),
    ("add", "z", (2, 8), {"x": "a", "y": "a"}),
)


class Mac:
    """`cpu_only` names the operations that no accelerator takes."""

    def __init__(self):
        self.devices, self.cpu_only = [CPU, GPU, ANE], set()
        self.compiled, self.hints, self.units = [], [], []
        self.costs = {"matmul": 0.7, "relu": 0.1, "sub": 0.2}

    def modules(self):
        devices = Fields(get_all_compute_devices=lambda: self.devices)
        return {
            "coremltools": Fields(
                __version__="9.0",
                ComputeUnit=ComputeUnit,
                SpecializationStrategy=Strategy,
                utils=Fields(compile_model=self._compile, load_spec=_spec),
                models=Fields(CompiledMLModel=self._load),
            ),
            "coremltools.models.compute_device": Fields(MLComputeDevice=devices),
            "coremltools.models.compute_plan": Fields(
                MLComputePlan=Fields(load_from_path=self._plan)
            ),
        }

    def _compile(self, model, destination_path=None):
        assert model.endswith(".mlpackage")
        assert destination_path.endswith(".mlmodelc")
        Path(destination_path).mkdir()
        (Path(destination_path) / "model.mil").write_text("")
        self.compiled.append(model)

    def _load(self, path, compute_units, function_name=None, optimization_hints=None):
        assert isinstance(path, str)
        assert (Path(path) / "model.mil").exists()
        self.hints.append(optimization_hints)
        self.units.append(compute_units)
        return Fields(compute_unit=compute_units, predict=_predict)

    def _plan(self, path, compute_units):
        assert path.endswith(".mlmodelc")

        def usage(operation):
            op = operation.operator_name.partition(".")[2]
            device = CPU if op in self.cpu_only else _PREFERRED[compute_units]
            return None if op == "const" else Fields(preferred_compute_device=device)

        def cost(operation):
            weight = self.costs.get(operation.operator_name.partition(".")[2])
            return None if weight is None else Fields(weight=weight)

        steps = [
            Fields(operator_name=f"ios16.{op}", outputs=[Fields(name=n)]) for op, n, *_ in _STEPS
        ]
        program = Fields(functions={"main": Fields(block=Fields(operations=steps))})
        return Fields(
            model_structure=Fields(program=program),
            get_compute_device_usage_for_mlprogram_operation=usage,
            get_estimated_cost_for_mlprogram_operation=cost,
        )


def _predict(data):
    assert {name: (x.shape, x.dtype) for name, x in data.items()} == {
        "a": ((2, 8), np.float32),
        "b": ((2, 4), np.float32),
    }
    return {"z": data["a"] * 2, "y": np.maximum(data["a"] @ WEIGHTS, 0) - data["b"]}


def _spec(path):
    """The package's one file holds the code of its data type."""
    code = int((Path(path) / "type").read_text())

    def value(name, shape):
        sizes = [Fields(constant=Fields(size=size)) for size in shape]
        return Fields(name=name, type=Fields(tensorType=Fields(dataType=code, dimensions=sizes)))

    def features(names):
        kind = Fields(
            multiArrayType=Fields(dataType=65568), WhichOneof={"Type": "multiArrayType"}.get
        )
        return [Fields(name=name, type=kind) for name in names]

    steps = [
        Fields(
            type=op,
            outputs=[value(name, shape)],
            inputs={role: Fields(arguments=[Fields(name=read)]) for role, read in reads.items()},
        )
        for op, name, shape, reads in _STEPS
    ]
    main = Fields(
        opset="CoreML6",
        inputs=[value("a", (2, 8)), value("b", (2, 4))],
        block_specializations={"CoreML6": Fields(operations=steps)},
    )
    description = Fields(input=features("ab"), output=features("yz"), state=[])
    return Fields(description=description, mlProgram=Fields(functions={"main": main}))
