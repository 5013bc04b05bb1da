"""The output check: no missed mismatch, and no false one."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferdyno.analysis.outputs import LIMITS, Standard, check_outputs

RIGHT = np.random.default_rng(0).normal(size=(1, 500)).astype(np.float32)


def check(ours, theirs, limit=1e-3, **standard):
    ours, theirs = (side if isinstance(side, list) else [side] for side in (ours, theirs))
    named = ({str(i): np.asarray(a) for i, a in enumerate(side)} for side in (ours, theirs))
    return check_outputs(*named, Standard(limit, **standard))


def test_the_error_is_the_worst_outputs_relative_l2():
    result = check([RIGHT * 1000, RIGHT * 1.0005], [RIGHT * 1000, RIGHT])
    assert (result.passed, result.error) == (True, pytest.approx(5e-4, rel=0.01))
    assert check([RIGHT * 1000, RIGHT * 1.01], [RIGHT * 1000, RIGHT]).passed is False


@given(
    seed=st.integers(0, 1000),
    offset=st.sampled_from([0, 100]),
    precision=st.sampled_from(list(LIMITS)),
    selects=st.booleans(),
)
def test_nan_zeros_and_shuffles_never_pass(seed, offset, precision, selects):
    rng = np.random.default_rng(seed)
    right = rng.normal(offset, size=(40, 6))
    lenient = {"made_up_inputs": True, "selects": selects, "coarse": precision == "int8"}
    for wrong in (right * np.nan, right * 0, rng.permutation(right.ravel()).reshape(right.shape)):
        assert check(wrong, right, LIMITS[precision], **lenient).passed is False


@pytest.mark.parametrize(
    "wrong",
    [RIGHT[:, :-1], RIGHT.reshape(2, 250), [RIGHT, RIGHT], RIGHT.astype(str), RIGHT * np.inf],
)
def test_another_shape_number_or_kind_of_output_is_a_mismatch(wrong):
    assert check(wrong, RIGHT).passed is False


def detections(seed, count=100):
    rng = np.random.default_rng(seed)
    return [
        rng.integers(0, 80, (1, count)),
        rng.uniform(0, 640, (1, count, 4)),
        rng.random((1, count)),
    ]


def test_a_list_of_detections_matches_in_any_order_but_only_row_by_row():
    right, order = detections(1), np.random.default_rng(2).permutation(100)
    assert check([part[:, order] for part in right], right, selects=True).passed is True
    assert check([part[:, :97] for part in right], right, selects=True).passed is True
    assert check([part[:, order] for part in right], right).passed is False
    assert (
        check([right[0][:, order], right[1][:, ::-1], right[2]], right, selects=True).passed
        is False
    )


def test_where_made_up_inputs_cannot_decide_it_asks_for_real_ones():
    other = check(detections(1), detections(2), selects=True, made_up_inputs=True)
    assert (other.passed, "--input-data" in other.reason) == (None, True)
    assert check(detections(1), detections(2), selects=True).passed is False

    rough = RIGHT + np.random.default_rng(1).normal(0, 0.4, RIGHT.shape)
    assert check(rough, RIGHT, 0.25, coarse=True, made_up_inputs=True).passed is None
    assert check(rough, RIGHT, 0.25, coarse=True).passed is False


@pytest.mark.parametrize("empty", [np.zeros(5), np.zeros((0, 4)), np.full(5, np.nan)])
def test_a_reference_that_shows_nothing_confirms_nothing(empty):
    assert check(empty, empty).passed is None


def test_equal_infinities_booleans_and_text_agree():
    masked = np.array([-np.inf, 1.0, 2.0])
    outputs = [masked, np.array([True, False]), np.array(["cat"])]
    assert check(outputs, outputs).passed is True
    assert check([*outputs[:2], np.array(["dog"])], outputs).passed is False
