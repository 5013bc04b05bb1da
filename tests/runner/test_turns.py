"""Scheduling, against seats that share a fake clock."""

import itertools
import math
import random
from types import SimpleNamespace

import pytest

from inferdyno.runner.turns import CaseState, rounds_wanted, take_turns
from inferdyno.runner.warmup import watch_warm_up
from inferdyno.spec.events import WarmUp
from inferdyno.spec.messages import Turn
from inferdyno.spec.plan import Method


class Bench:
    def __init__(self, disturbed=lambda now: False):
        self.now, self.disturbed, self.order = 0.0, disturbed, []

    def state(self, name, call_s=0.001, warm_calls=0, slow_calls=0):
        return CaseState(
            FakeSeat(self, name, call_s, slow_calls), WarmUp(warm_calls, int(call_s * 1e9), True)
        )

    def take_turns(self, states, method=Method(), patience_s=2.0, deadline=math.inf, **more):  # noqa: B008
        take_turns(
            states,
            method,
            random.Random(0),
            patience_s=patience_s,
            deadline=deadline,
            clock=lambda: self.now,
            **more,
        )


class FakeSeat:
    def __init__(self, bench, name, call_s, slow_calls):
        self.bench, self.name, self.call_s, self.made = bench, name, call_s, 0
        self.slow_calls = slow_calls

    def turn(self, rewarm_s, calls, budget_s, *, stay_awake):
        rewarming = math.ceil(rewarm_s / self.call_s)
        calls = min(calls, math.ceil(budget_s / self.call_s))
        lost = 0.5 if self.bench.disturbed(self.bench.now) else 0.0
        self.made += rewarming + calls
        self.bench.now += (rewarming + calls) * self.call_s
        self.bench.order.append((self.name, stay_awake))
        slowness = 2 if self.made - calls < self.slow_calls else 1
        return Turn(self.made - calls, calls, int(slowness * self.call_s * 1e9), lost, False)


def test_every_round_has_every_player_in_a_random_order_and_none_stays_awake():
    bench = Bench()
    bench.take_turns([bench.state(name) for name in "abc"])
    names, awake = zip(*bench.order[3:], strict=True)
    rounds = [names[start : start + 3] for start in range(0, len(names), 3)]
    assert len(rounds) == Method.rounds
    assert all(sorted(turns) == ["a", "b", "c"] for turns in rounds)
    assert len(set(rounds)) > 2
    assert not any(awake)


def test_disturbed_rounds_are_measured_again():
    bench = Bench(disturbed=lambda now: 0.1 < now < 1.0)
    a, b = bench.state("a"), bench.state("b")
    bench.take_turns([a, b])
    quiet = [x.lost_share == y.lost_share == 0 for x, y in zip(a.slices, b.slices, strict=True)]
    assert sum(quiet) == Method.rounds < len(quiet)


def test_rounds_on_a_busy_host_count_for_less_and_nothing_stays_awake():
    bench = Bench()
    a = bench.state("a")
    bench.take_turns(
        [a], speed_probe=SimpleNamespace(lost_share=lambda: 0.4 * (0.05 < bench.now < 0.5))
    )
    assert 0 < sum(piece.host_share == 0 for piece in a.slices) < Method.rounds < len(a.slices)
    assert not any(awake for _, awake in bench.order)


def test_other_work_is_done_during_a_burst_and_never_in_quiet():
    bench, times = Bench(disturbed=lambda now: 0.1 < now < 0.6), []
    bench.take_turns(
        [bench.state("a"), bench.state("b")], meanwhile=lambda: times.append(bench.now)
    )
    assert 0.1 < min(times) < max(times) < 0.65


def test_a_warm_up_that_noise_made_too_long_ends_at_the_steady_speed():
    bench = Bench()
    a = bench.state("a", warm_calls=1000)
    bench.take_turns([a])
    assert a.slices[0].start < 100


def test_a_neighbour_that_never_rests_uses_up_the_patience_and_no_more():
    bench = Bench(disturbed=lambda now: True)
    bench.take_turns([bench.state("a"), bench.state("b")], patience_s=1.0)
    assert 1.0 <= bench.now < 1.1


def test_a_deadline_that_has_passed_allows_one_round():
    bench = Bench()
    a = bench.state("a", warm_calls=300, slow_calls=300)
    bench.take_turns([a], deadline=0)
    assert len(a.slices) == 1
    assert a.slices[0].start >= 300


def test_a_fixed_number_of_calls_is_kept_exactly():
    bench = Bench()
    a, b = bench.state("a"), bench.state("b", call_s=0.3)
    bench.take_turns([a, b], Method(warmup_calls=5, timed_calls=17))
    assert [(p.slices[0].start, sum(s.calls for s in p.slices)) for p in (a, b)] == [(5, 17)] * 2


def test_a_burst_at_the_start_is_not_taken_for_warm_up():
    starts = itertools.count(0, 13)

    def take_turn(calls, _budget_s):
        start = next(starts)
        return Turn(start, calls, 3000 if start < 200 else 1000, 0.6 if start < 200 else 0.0, False)

    assert watch_warm_up(take_turn, 400, 2.0) == WarmUp(0, 1000, settled=True)


@pytest.mark.parametrize(
    ("start_s", "spiky", "rounds"),
    [(0.05, False, 4), (0.5, False, 8), (9, False, 12), (0.05, True, 12)],
)
def test_processes_that_start_quickly_get_few_rounds_unless_their_calls_have_spikes(
    start_s, spiky, rounds
):
    warm_ups = [WarmUp(0, 10**6, True), WarmUp(0, 10**6, True, spiky)]
    assert rounds_wanted(warm_ups, Method(fewest_rounds=4), start_s) == rounds


@pytest.mark.parametrize(("scatter", "rounds"), [(0, 6), (0.005, 6), (0.05, 28), (0.5, 40)])
def test_rounds_are_added_while_their_scatter_outweighs_the_luck_of_a_process(scatter, rounds):
    bench = Bench()
    a, b = bench.state("a"), bench.state("b")
    steady, signs = b.handle.turn, itertools.cycle((1, -1))

    def scattered(*arguments, **more):
        turn = steady(*arguments, **more)
        return turn._replace(median_ns=turn.median_ns * math.exp(scatter * next(signs)))

    b.handle.turn = scattered
    method = Method(rounds=40, fewest_rounds=6, luck=0.005)
    bench.take_turns([a, b], method, start_s=0.16)  # Five rounds' time: 1.25 * 10 * 5 ** 0.5 = 28.
    assert len(a.slices) == pytest.approx(rounds, abs=1)


def test_three_rounds_on_a_busy_host_stand_for_one():
    bench = Bench()
    a = bench.state("a")
    bench.take_turns([a], Method(rounds=4), speed_probe=SimpleNamespace(lost_share=lambda: 0.4))
    assert [(piece.lost_share, piece.host_share) for piece in a.slices] == [(0, 0.4)] * 12
