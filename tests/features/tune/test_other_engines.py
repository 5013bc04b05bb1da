"""Concurrent requests, shapes in turn and the written script, on LiteRT and PyTorch."""

import subprocess
import sys

import numpy as np
import pytest
from support.engine_models import WEIGHTS, contract_model

import inferdyno


@pytest.mark.parametrize(("format", "engine"), [("tflite", "litert"), ("pt2", "torch")])
def test_a_search_under_concurrent_load_writes_a_script_that_is_right(tmp_path, format, engine):
    model, ship = contract_model(tmp_path, format), tmp_path / "run/ship"
    flags = {"engine": engine, "precision": "fp32", "concurrency": 2, "time": 0.01}
    run = inferdyno.tune(model, run_dir=tmp_path / "run", **flags)
    best = run.results[run.best]
    assert (best.engine, best.concurrency, best.throughput > 0) == (engine, 2, True)
    files = (ship / name for name in ("run_model.py", "inputs.npz", "y.npz"))
    subprocess.run([sys.executable, "-I", *files], check=True)
    inputs, outputs = np.load(ship / "inputs.npz"), np.load(ship / "y.npz")
    expected = np.maximum(inputs["a"] @ WEIGHTS, 0) - inputs["b"]
    np.testing.assert_allclose(outputs["arr_0"], expected, atol=1e-5)


def test_litert_takes_shapes_in_turn(tmp_path):
    flags = {"engine": "litert", "dim": {"batch": [1, 3]}, "time": 0.01}
    run = inferdyno.run(contract_model(tmp_path, "tflite"), run_dir=tmp_path / "run", **flags)
    assert [(row.inputs["a"].shape, row.status) for row in run.results] == [
        ((1, 8), "ok"),
        ((3, 8), "ok"),
    ]
