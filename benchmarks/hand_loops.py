"""Timing loops as a careful person writes them by hand. Nothing here comes from inferdyno.

`python hand_loops.py ENGINE MODEL THREADS INPUTS.npz SECONDS` prints, as JSON, the median
milliseconds of each way to call that engine. With SECONDS as `plain`, it makes 5 warm-up calls and
50 timed ones in the obvious way.
"""

import contextlib
import json
import statistics
import sys
from time import perf_counter_ns

import numpy as np

WARM_UP_S = 0.1
INSIDE = contextlib.ExitStack()
"""Contexts that stay open for as long as the process runs."""


def onnxruntime_calls(path, threads, inputs):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    feed = {port.name: array for port, array in zip(session.get_inputs(), inputs, strict=True)}
    binding, run_options = session.io_binding(), onnxruntime.RunOptions()
    for name, array in feed.items():
        binding.bind_cpu_input(name, array)
    for port in session.get_outputs():
        binding.bind_output(port.name)
    native, handle = session._sess, binding._iobinding
    return {
        "obvious": lambda: session.run(None, feed),
        "bound": lambda: session.run_with_iobinding(binding, run_options),
        "unwrapped": lambda: native.run_with_iobinding(handle, run_options),
    }


def openvino_calls(path, threads, inputs):
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({index: list(array.shape) for index, array in enumerate(inputs)})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
    }
    compiled = core.compile_model(model, "CPU", settings)
    request = compiled.create_infer_request()
    for index, array in enumerate(inputs):
        request.get_input_tensor(index).data[...] = array
    return {
        "obvious": lambda: compiled(inputs),
        "bound": lambda: request.infer(share_outputs=True),
        "unwrapped": lambda infer=openvino._pyopenvino.InferRequest.infer: infer(
            request, {}, True, False
        ),
    }


def litert_calls(path, threads, inputs):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_path=path, num_threads=threads)
    interpreter.allocate_tensors()
    sources = [port["index"] for port in interpreter.get_input_details()]
    sinks = [port["index"] for port in interpreter.get_output_details()]

    def obvious():
        for index, array in zip(sources, inputs, strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in sinks]

    obvious()
    return {"obvious": obvious, "bound": interpreter.invoke}


def own_network():
    import torch
    from torch import nn

    torch.manual_seed(0)
    layers = []
    for narrow, wide in ((3, 32), (32, 64), (64, 128), (128, 128)):
        layers += [nn.Conv2d(narrow, wide, 3, padding=1), nn.BatchNorm2d(wide), nn.ReLU()]
        layers += [nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)).eval()


def torch_calls(path, threads, inputs):
    import torch

    torch.set_num_threads(threads)
    eager, exported = own_network(), torch.export.load(path).module()
    tensors = [torch.tensor(array) for array in inputs]
    INSIDE.enter_context(torch.inference_mode())
    return {"obvious": lambda: eager(*tensors), "exported": lambda: exported(*tensors)}


def executorch_calls(path, threads, inputs):
    import torch
    from executorch.extension.pybindings import portable_lib
    from executorch.runtime import Runtime

    portable_lib._unsafe_reset_threadpool(threads)
    program = Runtime.get().load_program(path)
    method, tensors = program.load_method("forward"), [torch.tensor(array) for array in inputs]
    INSIDE.callback(id, program)  # The method does not keep it alive.
    return {
        "obvious": lambda: method.execute(tensors),
        "uncopied": lambda: method._method(tensors, clone_outputs=False),
    }


def durations_ns(call, seconds=float("inf"), count=sys.maxsize):
    durations, deadline = [], perf_counter_ns() + seconds * 1e9
    for _ in range(count):
        start = perf_counter_ns()
        call()
        end = perf_counter_ns()
        durations.append(end - start)
        if end > deadline:
            break
    return durations


def calls_of(engine, path, threads, inputs_file):
    with np.load(inputs_file) as archive:
        inputs = list(archive.values())
    return globals()[f"{engine}_calls"](path, int(threads), inputs)


def main():
    *model, seconds = sys.argv[1:]
    calls, medians = calls_of(*model), {}
    if seconds == "plain":
        durations_ns(calls["obvious"], count=5)
        medians["obvious"] = statistics.fmean(durations_ns(calls["obvious"], count=50)) / 1e6
    else:
        for name, call in calls.items():
            durations_ns(call, WARM_UP_S)
            medians[name] = statistics.median(durations_ns(call, float(seconds))) / 1e6
    print(json.dumps(medians))


if __name__ == "__main__":
    main()
