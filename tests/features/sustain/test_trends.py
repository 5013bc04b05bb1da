"""Slowdowns and leaks in made-up readings."""

import numpy as np
import pytest

from inferdyno.features.sustain.analysis import _slowing
from inferdyno.features.sustain.trends import Change, keeps_growing, speed_change

STEPS = np.arange(120)


def moments(call_ns, lost_share=0.0):
    return np.column_stack(np.broadcast_arrays(STEPS / 20, STEPS, call_ns, lost_share, 100))


def test_a_neighbours_burst_at_the_end_is_set_aside():
    burst = STEPS > 95
    assert speed_change(moments(1000 + 900 * burst, 0.5 * burst)) == (1000, 1000, True)


def test_bursts_that_the_kernel_cannot_see_do_not_move_the_level():
    assert speed_change(moments(1000 + 900 * (STEPS > 60) * (STEPS % 2))).ratio == 1


@pytest.mark.parametrize("lost_share", [0.5 * (STEPS > 60), np.nan])
def test_an_end_that_was_never_quiet_is_not_vouched_for(lost_share):
    assert speed_change(moments(1000 + 900 * (STEPS > 60), lost_share)) == (1000, 1900, False)


def test_a_few_slices_show_no_change():
    assert speed_change(moments(1000)[:5]) is None


@pytest.mark.parametrize(
    ("quiet", "over_fresh", "own_clock", "warned"),
    [
        (False, [1.5] * 4, False, True),
        (True, [1.0] * 4, False, False),
        (True, [0.7, 0.9, 1.4, 1.6], False, False),
        (True, [1.0] * 4, True, True),
        (False, [1.0] * 4, True, False),
        (True, [], False, True),
        (False, [], False, False),
    ],
)
def test_a_slowdown_must_be_the_process_or_the_heat(quiet, over_fresh, own_clock, warned):
    assert bool(_slowing(Change(1000, 1500, quiet), over_fresh, 60, own_clock)) == warned


def test_small_steps_are_a_leak_only_over_few_calls():
    memory_mib = (100 + STEPS / 60).tolist()
    assert keeps_growing(memory_mib, calls=100)
    assert not keeps_growing(memory_mib, calls=1_000_000)


def test_an_arena_that_fills_in_the_third_quarter_is_no_leak():
    assert not keeps_growing(np.minimum(STEPS, 85).tolist(), calls=400)


def test_a_heap_that_settles_in_a_few_small_steps_is_no_leak():
    assert not keeps_growing((0.5 * ((STEPS + 10) // 30)).tolist(), calls=100)
