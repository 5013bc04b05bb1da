"""From shared inputs to an artifact's tensors, and back."""

import numpy as np
import pytest

from inferdyno.spec.workload import Port
from inferdyno.worker.arrays import comparable_outputs, read_inputs
from inferdyno.worker.timing import time_calls


def read(tmp_path, values, source, port):
    np.save(tmp_path / "x.npy", values)
    return read_inputs([str(tmp_path / "x.npy")], [source], [port])[port.name]


def test_an_int8_port_with_a_zero_point_is_quantized_in_and_dequantized_out(tmp_path):
    port = Port("q", (4,), "int8", scale=0.5, zero_point=-10)
    stored = read(tmp_path, np.float32([0, 1.1, -2, 500]), Port("x", (4,), "float32"), port)
    assert (stored.dtype, stored.tolist()) == (np.int8, [-10, -8, -14, 127])
    assert comparable_outputs([stored], [port])["0"] == pytest.approx([0, 1, -2, 68.5])


def test_a_converters_layout_is_applied_and_undone(tmp_path):
    values = np.arange(30, dtype=np.float32)
    port = Port("t", (1, 3, 4, 2), "float32", axes=(0, 2, 3, 1))
    moved = read(tmp_path, values, Port("x", (1, 2, 3, 4), "float32"), port)
    assert (moved.flags.c_contiguous, moved.ctypes.data % 64, moved[0, 0, 0, 1]) == (True, 0, 12)
    assert np.array_equal(comparable_outputs([moved], [port])["0"], values[:24].reshape(1, 2, 3, 4))


def test_nested_outputs_keep_their_keys_whatever_order_they_come_in():
    one, same, other = (
        comparable_outputs([[item]], [])
        for item in ({"a": 1.0, "b": 2.0}, {"b": 2.0, "a": 1.0}, {"a": 1.0, "c": 2.0})
    )
    assert all(np.array_equal(one[name], same[name]) for name in one)
    assert not all(np.array_equal(one[name], other[name]) for name in one)


def test_the_stopwatch_spans_the_whole_call_and_stops_at_the_budget(monkeypatch):
    now = [0]
    monkeypatch.setattr("inferdyno.worker.timing.perf_counter_ns", lambda: now[0])

    def enqueue_and_wait(duration):
        now[0] += duration

    assert time_calls(enqueue_and_wait, 7, calls=3, budget_ns=1000) == [7, 7, 7]
    assert time_calls(enqueue_and_wait, 7, calls=99, budget_ns=10) == [7, 7]
