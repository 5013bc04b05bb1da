"""The grids of shapes, their costs, and their graphs against NumPy."""

import json
import math
import re
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import erf, softmax
from support.model_files import arrays_of, notices_of, run_onnx, workload_of

from inferdyno.models.operators.cases import GROUPS, ceiling_cases
from inferdyno.models.operators.grids import select_operators
from inferdyno.models.operators.workloads import operator_workloads
from inferdyno.spec.errors import UsageError

DEFAULT = select_operators(["all"], "default")
FULL = select_operators(["all"], "full")


def grid(tmp_path, *entries):
    path = tmp_path / "mine.json"
    path.write_text(json.dumps({"format": 1, "shapes": entries}))
    return path


def windows(x, config):
    size, stride = config["kernel_size"], config["stride"]
    return sliding_window_view(x, (size, size), (2, 3))[:, :, ::stride, ::stride]


def conv(config, x, weight, bias):
    edge, groups = (config["padding"],) * 2, config.get("groups", 1)
    patches = windows(np.pad(x, [(0, 0), (0, 0), edge, edge]), config)
    pairs = zip(np.split(patches, groups, 1), np.split(weight, groups), strict=True)
    parts = [np.einsum("bchwij,ocij->bohw", *pair, optimize=True) for pair in pairs]
    return np.concatenate(parts, 1) + bias[:, None, None]


def normalize(x, scale, bias, mean, variance):
    return (x - mean) / np.sqrt(variance + 1e-5) * scale + bias


REFERENCES = {
    "conv2d": conv,
    "matmul": lambda _, x, weight: x @ weight,
    "max_pool": lambda config, x: windows(x, config).max((4, 5)),
    "avg_pool": lambda config, x: windows(x, config).mean((4, 5)),
    "relu": lambda _, x: np.maximum(x, 0),
    "gelu": lambda _, x: x * (1 + erf(x / math.sqrt(2))) / 2,
    "sigmoid": lambda _, x: 1 / (1 + np.exp(-x)),
    "tanh": lambda _, x: np.tanh(x),
    "batchnorm": lambda _, x, *parts: normalize(x, *(part[:, None, None] for part in parts)),
    "layernorm": lambda _, x, *parts: normalize(
        x, *parts, x.mean(-1)[..., None], x.var(-1)[..., None]
    ),
    "softmax": lambda _, x: softmax(x, -1),
    "attention": lambda _, q, k, v, __: softmax(q @ k.swapaxes(2, 3) / q.shape[3] ** 0.5, -1) @ v,
}


@pytest.mark.parametrize("operator", REFERENCES)
def test_graphs_match_numpy_and_their_stated_costs(tmp_path, operator):
    cases = select_operators([operator], "default")
    cases = [case for case in cases if case.flops < 3e8 and case.bytes_moved < 5e6]
    assert len(cases) >= 3
    for case, workload in zip(
        cases, operator_workloads(cases, seed=3, folder=tmp_path), strict=True
    ):
        model = onnx.load(workload.source.path)
        onnx.checker.check_model(model, full_check=True)
        assert (model.ir_version, model.opset_import[0].version) == (10, 20)
        tensors = [
            *arrays_of(workload).values(),
            *map(onnx.numpy_helper.to_array, model.graph.initializer),
        ]
        (output,) = run_onnx(workload)
        np.testing.assert_allclose(output, REFERENCES[operator](case.config, *tensors), atol=1e-4)
        assert output.shape == workload.source.outputs[0].shape
        assert 0.05 < (output.sum(-1).mean() if operator == "softmax" else output.std()) < 2
        assert workload.bytes_moved == sum(each.nbytes for each in (*tensors, output) if each.ndim)
        if operator in ("conv2d", "matmul"):
            assert workload.flops == workload_of(workload.source.path).flops


def test_the_full_grid_is_the_162_with_their_keys_and_formulas():
    assert Counter(case.operator for case in FULL) == {
        "conv2d": 18, "matmul": 9, "max_pool": 36, "avg_pool": 36, "relu": 9, "gelu": 9,
        "sigmoid": 9, "tanh": 9, "batchnorm": 27,
    }  # fmt: skip
    last = {case.operator: (repr(case.config), case.flops) for case in FULL}
    assert last["conv2d"] == (
        "{'name': 'conv2d', 'batch': 4, 'channels_in': 256, 'channels_out': 512, 'kernel_size': 3, "
        "'height': 512, 'width': 512, 'stride': 1, 'padding': 1}",
        2 * 4 * 512 * 512 * 512 * 256 * 9,
    )
    assert last["matmul"] == (
        "{'name': 'matmul', 'batch': 8, 'm': 1024, 'n': 1024, 'k': 1024}",
        2**34,
    )
    assert last["avg_pool"] == (
        "{'name': 'avg_pool', 'batch': 4, 'channels': 512, 'height': 224, 'width': 224, "
        "'kernel_size': 3, 'stride': 2}",
        4 * 512 * 111 * 111 * 9,
    )
    assert last["gelu"] == ("{'name': 'gelu', 'batch': 16, 'size': 65536}", 2**20)
    assert last["batchnorm"] == (
        "{'name': 'batchnorm', 'batch': 16, 'channels': 512, 'height': 224, 'width': 224}",
        2 * 16 * 512 * 224 * 224,
    )


def test_the_default_grid_is_wide_and_cheap():
    assert 100 <= len(DEFAULT) <= 115
    assert {case.operator for case in DEFAULT} == set(REFERENCES)
    convs = [case.config for case in DEFAULT if case.operator == "conv2d"]
    assert {config["kernel_size"] for config in convs} == set(range(1, 8))
    assert any(config["stride"] > 1 for config in convs)
    assert any(config.get("groups") == config["channels_in"] for config in convs)
    for group in GROUPS:
        assert len({case.config["batch"] for case in select_operators([group], "default")}) > 1
    flops = sorted(case.flops for case in DEFAULT)
    assert flops[0] < 1e4 < flops[-4] < 1e10 < flops[-2] <= flops[-1]
    assert sum(case.flops / 150e9 + case.bytes_moved / 15e9 for case in DEFAULT) < 1.5


def test_selection_by_group_or_operator():
    cases = select_operators(["pool", "max_pool", "gelu"], "default")
    assert Counter(case.operator for case in cases) == {"max_pool": 6, "avg_pool": 6, "gelu": 6}
    with pytest.raises(UsageError, match=r"no operator 'cnov'.*conv, matmul"):
        select_operators(["cnov"], "default")
    with pytest.raises(UsageError, match="full has no attention shapes"):
        select_operators(["attention"], "full")


def test_the_documented_file_is_read(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "ops.md").read_text(encoding="utf-8")
    (tmp_path / "mine.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.S)[1])
    assert len(select_operators(["all"], tmp_path / "mine.toml")) == 10
    assert [case.name for case in select_operators(["stem"], str(tmp_path / "mine.toml"))] == [
        "conv2d 1x3x224x224 to 64 k7 s2",
        "conv2d 8x3x224x224 to 64 k7 s2",
    ]


CONV = {"operator": "conv2d", "channels_in": 4, "channels_out": 6, "height": 8, "kernel_size": 3}


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"size": 4}, "'operator' is missing"),
        ({"operator": "conv3d"}, "'operator' is 'conv3d'"),
        ({"operator": "relu"}, "needs the key 'size'"),
        ({"operator": "relu", "size": 4, "depth": 1}, "no key 'depth'"),
        ({"operator": "relu", "size": 0}, "'size' is 0"),
        *(({"operator": "relu", "size": bad}, "'size' is") for bad in (1.5, "4", True, [], 2**40)),
        ({"operator": "relu", "each": [4]}, "'each'"),
        ({"operator": "relu", "size": 4, "group": 3}, "'group'"),
        ({"operator": "relu", "size": [1] * 200, "batch": [1] * 200}, "40,000 shapes"),
        ({**CONV, "groups": 4}, "'groups' must divide"),
        ({**CONV, "kernel_size": 9, "padding": 0}, "'kernel_size' is larger"),
    ],
)
def test_a_bad_entry_is_named_by_file_number_and_key(tmp_path, entry, words):
    with pytest.raises(UsageError, match=rf"mine\.json, entry 2 .*{words}"):
        select_operators(["all"], grid(tmp_path, CONV, entry))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "Cannot read the grid"),
        (b"format = ", "not valid TOML"),
        (b"\xff\xfe", "not valid TOML"),
        (b"shapes = []", "needs the key 'format'"),
        (b"format = 2", "Upgrade"),
        (b"format = 1", "no entries"),
        (b"format = 1\nshape = 3", "unknown key 'shape'"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, content, words):
    if content:
        (tmp_path / "mine.toml").write_bytes(content)
    with pytest.raises(UsageError, match=words):
        select_operators(["all"], tmp_path / "mine.toml")


def test_files_are_shared_and_depend_only_on_the_seed(tmp_path):
    cases = [case for case in DEFAULT if case.bytes_moved < 2e5]
    workloads = operator_workloads(cases, seed=1, folder=tmp_path)
    assert len({file for workload in workloads for file in workload.input_files}) == 3
    assert len({workload.source.path for workload in workloads}) == len(cases)
    same, other = (operator_workloads(cases[:1], seed=n, folder=tmp_path)[0] for n in (1, 2))
    assert workloads[0].sha256 == same.sha256 != other.sha256
    np.testing.assert_equal(arrays_of(same), arrays_of(workloads[0]))


def test_a_case_too_large_gets_a_reason_and_no_files(tmp_path):
    path = grid(
        tmp_path,
        {"operator": "relu", "batch": 2**20, "size": [4, 2**30]},
        {"operator": "matmul", "m": 1, "n": 2**15, "k": 2**15},
        {"operator": "attention", "heads": 1, "length": 2**22, "head_size": 1},
    )
    fine, *refused = operator_workloads(select_operators([], path), seed=0, folder=tmp_path)
    assert np.load(fine.input_files[0], mmap_mode="r").size == 2**22
    assert [list(notices_of(workload)) for workload in refused] == [["too-large"]] * 3
    assert not any(Path(workload.source.path).exists() for workload in refused)


@pytest.mark.parametrize("cache_bytes", [0, 33 * 2**20, 384 * 2**20])
def test_ceiling_cases(cache_bytes):
    product, convolution, stream = ceiling_cases(cache_bytes)
    assert min(case.flops / case.bytes_moved for case in (product, convolution)) > 100
    assert stream.flops < stream.bytes_moved
    assert stream.bytes_moved >= max(4 * cache_bytes, 2**27)
