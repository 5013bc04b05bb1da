"""Made-up runs for the report's tests and its benchmark. Their times follow a roofline."""

import math
import random
from dataclasses import replace
from itertools import product

from inferdyno.spec.accuracy import Accuracy
from inferdyno.spec.machine import Machine
from inferdyno.spec.results import (
    Actual,
    Ceiling,
    Comparison,
    Gate,
    Histogram,
    Latency,
    Memory,
    Relative,
    Requested,
    Result,
    Run,
    Tensor,
)
from inferdyno.spec.target import Notice

STARTED = "2026-03-01T09:30:00+00:00"
HEADER = (
    "system,timestamp,engine,device,operator,flops,mean_time_ms,std_time_ms,min_time_ms,"
    "max_time_ms,config"
)
_ELEMENTWISE = ("relu", "gelu", "sigmoid", "tanh", "softmax", "layernorm", "batchnorm")


def machine(system):
    return Machine(
        system, "Linux 6.8", "Example CPU 9000", ("avx2", "avx512f"), 4, 2, 16000, 32.0,
        "performance", None, (), "3.11.9", "0.1.0",
    )  # fmt: skip


def latency(time_ms, spread=0.03):
    return Latency(
        time_ms, time_ms / (1 + spread), time_ms * (1 + spread), time_ms * 1.04, time_ms * 0.1,
        time_ms * 0.95, time_ms * 2, time_ms, time_ms * 1.1, time_ms * 1.2, None,
    )  # fmt: skip


def operator_result(engine="onnxruntime", operator="matmul", size=64, time_ms=1.0, **changes):
    flops = 2 * size**3
    result = Result(
        "lab", operator, engine, Requested("cpu", "fp32", 2), timestamp=STARTED, operator=operator,
        config={"name": operator, "size": size}, flops=flops, gflops=flops / time_ms / 1e6,
        bytes_moved=12 * size**2, latency_ms=latency(time_ms),
    )  # fmt: skip
    return replace(result, **changes)


def sweep_of(*results, **changes):
    return replace(Run(results, command="ops", started=STARTED), **changes)


def shapes(batches=(1, 4)):
    """Operator, configuration, FLOPs and bytes: 55 for each batch size."""
    for batch in batches:
        for (cin, cout), side, k in product(((3, 32), (64, 128), (256, 512)), (14, 56), (1, 3)):
            config = {"batch": batch, "channels_in": cin, "channels_out": cout, "kernel_size": k}
            config |= {"height": side, "width": side}
            values = batch * side**2 * (cin + cout) + cin * cout * k**2
            yield "conv2d", config, 2 * batch * cout * side**2 * cin * k**2, 4 * values
        for n in (32, 64, 256, 512, 1024):
            yield (
                "matmul",
                {"batch": batch, "m": n, "n": n, "k": n},
                2 * batch * n**3,
                12 * batch * n**2,
            )
        for n in (64, 128, 512, 1024):
            yield "attention", {"batch": batch, "tokens": n}, 3072 * batch * n**2, 12288 * batch * n
        for name, side in product(("max_pool", "avg_pool"), (16, 64, 224)):
            values = batch * 128 * side**2
            yield name, {"batch": batch, "channels": 128, "height": side}, values, 5 * values
        for name, size in product(_ELEMENTWISE, (1 << 10, 1 << 15, 1 << 19, 1 << 23)):
            yield name, {"batch": batch, "size": size}, batch * size, 8 * batch * size


def sweep(
    system="lab",
    targets=(("onnxruntime", "fp32"), ("openvino", "fp32")),
    *,
    batches=(1, 4),
    started=STARTED,
):
    """A run of `ops`, with 55 results for each target and batch size."""
    speed = random.Random(system).uniform(0.5, 3)
    noise = random.Random(system + started)
    bandwidth = 20 * speed
    peaks = {precision: (150 if precision == "fp32" else 420) * speed for _, precision in targets}
    results = []
    for (operator, config, flops, size), (engine, precision) in product(shapes(batches), targets):
        cached = size < 8 << 20
        roof_ms = max(flops / peaks[precision], size / bandwidth) / 1e6
        best_ms = max(flops / peaks[precision], size / bandwidth / (3 if cached else 1)) / 1e6
        skill = random.Random(engine + operator).uniform(0.4, 0.85)
        overhead_ms = random.Random(engine).uniform(0.001, 0.009)
        time_ms = (best_ms / skill + overhead_ms) * noise.lognormvariate(0, 0.07)
        results.append(
            Result(
                system, operator, engine, Requested("cpu", precision, 2), timestamp=started,
                engine_version="1.2", operator=operator, config={"name": operator, **config},
                actual=Actual("cpu", precision, 2), flops=flops, gflops=flops / time_ms / 1e6,
                bytes_moved=size, roofline_share=roof_ms / time_ms, cache_resident=cached,
                latency_ms=latency(time_ms, noise.uniform(0.02, 0.08)), output_error=1e-7,
            )
        )  # fmt: skip
    return Run(
        tuple(results), f"inferdyno-runs/{system}", "ops", ("inferdyno", "ops"), started, 0,
        machine(system),
        ceilings=tuple(Ceiling("cpu", p, 2, peak, bandwidth) for p, peak in peaks.items()),
    )  # fmt: skip


def model_result(engine, time_ms, fastest_ms, model="resnet18.onnx", **changes):
    edges = tuple(time_ms * 0.94 * 1.02**step for step in range(31))
    counts = tuple(round(300 * math.exp(-(math.log((n + 0.5) / 4) ** 2) * 2.2)) for n in range(30))
    ratio = time_ms / fastest_ms
    result = Result(
        "lab", model, engine, Requested("cpu", "fp32", 2), timestamp=STARTED, group=0,
        model_sha256="5e" * 32, engine_version="1.2", actual=Actual("cpu", "fp32", 2),
        inputs={"x": Tensor((1, 3, 224, 224), "float32")}, flops=3_600_000_000,
        gflops=3600 / time_ms, latency_ms=latency(time_ms), processes=5, calls=sum(counts),
        relative=Relative(ratio, ratio * 0.98, ratio * 1.02, "slower" if ratio > 1 else "fastest"),
        output_error=1e-6, load_ms=80.0, first_call_ms=time_ms * 2, memory_mib=Memory(40, 120, 150),
        histogram=Histogram(edges, counts),
    )  # fmt: skip
    return replace(result, **changes)


def model_run(model="resnet18.onnx", system="lab", started=STARTED, scale=1.0):
    """A run of `run`: three valid results, a faster mismatch, and a missing device."""
    wrong = {"status": "mismatch", "reason": "Its output is all zeros.", "relative": None}
    noisy = (Notice("disturbed", "Other work disturbed 40% of the slices."),)
    results = (
        model_result("openvino", 18.0 * scale, 18.0 * scale),
        model_result("onnxruntime", 23.0, 18.0 * scale, warnings=noisy),
        model_result("torch", 41.0, 18.0 * scale),
        model_result("litert", 2.0, 2.0, **wrong),
        Result("lab", model, "onnxruntime", Requested("cuda"), "unavailable", "No CUDA device."),
    )
    results = tuple(replace(r, model=model, system=system, timestamp=started) for r in results)
    repeat = ("inferdyno", "run", model, "--seed", "0")
    return Run(results, "inferdyno-runs/a", "run", repeat, started, 0, machine(system))


def compare_run():
    results = (
        model_result("onnxruntime", 10.0, 10.0, "old.onnx"),
        model_result("onnxruntime", 10.5, 10.0, "new.onnx"),
    )
    return Run(
        results, "inferdyno-runs/b", "compare", ("inferdyno", "compare", "old.onnx", "new.onnx"),
        STARTED, 0, machine("lab"),
        comparisons=(Comparison(0, 1, 1.05, 1.04, 1.06, "slower", 2.0, 1.0),),
        gates=(Gate("max-latency", 1, False, "10.5 ms is over the limit of 10.2 ms."),),
    )  # fmt: skip


def scored_result(model, engine, time_ms, top1, precision="fp32", change=None, **changes):
    """A classifier's result on 1,000 images. With a `change` it is not its model's reference."""
    paired = {} if change is None else {"change_low": change - 0.005, "change_high": change + 0.005}
    accuracy = Accuracy(
        1000, top1, top1_low=top1 - 0.025, top1_high=top1 + 0.025, change=change, **paired
    )
    own = {"requested": Requested("cpu", precision, 2), "actual": Actual("cpu", precision, 2)}
    own |= {"accuracy": accuracy, "relative": None}
    return model_result(engine, time_ms, time_ms, model, **own | changes)


def eval_run(models=4):
    """A run of `eval`: each model on two engines, and in int8, which the last ran in fp32."""
    names = "resnet18 mobilenetv3_small_100 efficientnet_b0 convnext_tiny resnet50 levit_128s"
    names += " vit_base_patch16_224 regnety_008 deit_tiny_patch16_224 swin_tiny mobilenetv2_100"
    results = []
    for group, name in enumerate(names.split()[:models]):
        ms = 3 * 20 ** random.Random(name).random()
        top1 = 0.62 + 0.04 * math.log(ms) + random.Random(name * 2).uniform(0, 0.05)
        ran = Actual("cpu", "fp32" if group == models - 1 else "int8", 2)
        results += [
            scored_result(name, "onnxruntime", ms, top1, group=group),
            scored_result(name, "openvino", ms * 0.99, top1, change=0.0, group=group),
            scored_result(
                name, "openvino", ms * 0.6, top1 - 0.012, "int8", -0.012, group=group, actual=ran
            ),
        ]
    return Run(
        tuple(results),
        "inferdyno-runs/c",
        "eval",
        ("inferdyno", "eval"),
        STARTED,
        0,
        machine("lab"),
    )
