"""Small model files written by the tests, and short ways to open, feed and run them."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

from inferdyno.models.sources import open_model
from inferdyno.models.workloads import make_workloads


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def onnx_model(text, opset=20, **weights):
    """A model from ONNX's text syntax, with the keyword arrays as initializers."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "own": 1]>'
    model = onnx.parser.parse_model(f"{header}\n{text}")
    for name, values in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
    return model


def save_onnx(path, text, opset=20, **weights):
    onnx.save(onnx_model(text, opset, **weights), path)
    return path


def workloads_of(paths, *, shapes=None, dims=None, data=None, seed=0, folder=None):
    """`data` is a path, or arrays by name. Files go beside the first model unless `folder` says."""
    folder = Path(tempfile.mkdtemp(dir=folder or Path(paths[0]).parent))
    if isinstance(data, dict):
        np.savez(folder / "data.npz", **data)
        data = folder / "data.npz"
    models = [open_model(path) for path in paths]
    return make_workloads(
        models, shapes=shapes or {}, dims=dims or {}, input_data=data, seed=seed, folder=folder
    )


def workload_of(path, **options):
    return workloads_of([path], **options)[0]


def arrays_of(workload):
    ports = zip(workload.source.inputs, workload.input_files, strict=True)
    return {
        port.name: np.load(file, mmap_mode="r")
        .reshape(-1)[: int(np.prod(port.shape))]
        .reshape(port.shape)
        .copy()
        for port, file in ports
    }


def shapes_of(workload):
    return {port.name: port.shape for port in workload.source.inputs}


def notices_of(workload):
    return {notice.code: notice.message for notice in workload.notices}


def run_onnx(workload):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(workload.source.path, options)
    return session.run(None, arrays_of(workload))
