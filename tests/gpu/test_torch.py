"""PyTorch's adapter on a real device: the contract, CUDA's own events, and NVML's evidence."""

import statistics

import numpy as np
import pytest
from support.devices import go_without
from support.engine_contract import CHECKS, Subject
from support.engine_models import contract_model, load, noise, write_torch

from inferdyno.spec.messages import CpuLimits
from inferdyno.worker import gpu_state
from inferdyno.worker.disturbance import NoiseMonitor
from inferdyno.worker.timing import FOREVER_NS, time_calls

on_cuda = pytest.mark.parametrize(
    "device", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True
)
SIDE = 4096


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_contract(device, precision, tmp_path):
    for check in CHECKS:
        check(Subject("torch", contract_model(tmp_path, "pt2"), "pt2", device, precision))


@pytest.fixture
def product(device, tmp_path):
    """A loaded product that takes milliseconds on any GPU, its inputs, and its right first row."""
    import torch

    side = SIDE if device == "cuda" else 256
    layer, x = torch.nn.Linear(side, side, bias=False), noise(side, side)
    expected = x[0].astype(np.float64) @ layer.weight.detach().numpy().T
    path = write_torch(tmp_path / "product.pt2", layer, x)
    with load("torch", path, {"x": x}, device=device) as loaded:
        yield loaded, loaded.put({"x": x}), expected


def test_fp32_is_not_tf32(product):
    loaded, inputs, expected = product
    row = loaded.get(loaded.run(inputs))[0][0]
    assert np.linalg.norm(row - expected) < 2e-5 * np.linalg.norm(expected)


@on_cuda
def test_our_loop_and_the_adapters_clock_agree_with_cuda_events(product):
    """Events that the test places itself, around the adapter's own call."""
    import torch

    loaded, inputs, _ = product
    time_calls(loaded.run, inputs, 1000, 300_000_000)
    over_events, over_own = [], []
    for _ in range(25):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        (host_ns,) = time_calls(loaded.run, inputs, 1, FOREVER_NS)
        assert torch.cuda.current_stream().query(), "the call returned before its work was done"
        end.record()
        end.synchronize()
        over_events.append(host_ns / (start.elapsed_time(end) * 1e6))
        over_own.append(host_ns / loaded.device_ns(inputs))
    assert statistics.median(over_events) == pytest.approx(1, abs=0.05)
    assert statistics.median(over_own) == pytest.approx(1, abs=0.05)


@on_cuda
def test_nvml_answers_for_the_card_in_use(product):
    import torch

    if torch.version.hip:
        go_without("nvml", "rocm", "AMD's cards give no such evidence.")
    loaded, inputs, _ = product
    assert len(gpu_state.cards_in_use()) == 1
    monitor = NoiseMonitor(CpuLimits(1))
    time_calls(loaded.run, inputs, 1000, 300_000_000)
    before = monitor.read()
    time_calls(loaded.run, inputs, 1000, 40_000_000)
    after = monitor.read()
    assert len(after.gpus) == 1
    assert monitor.lost_share(before, after) is not None
