"""Error rates on simulated processes of known ratio, stopping early as the product does."""

import math
import random

import pytest

from inferdyno.analysis import verdicts
from inferdyno.analysis.evidence import Replicate, Sample, latencies, ratios
from inferdyno.analysis.intervals import estimate
from inferdyno.analysis.ranking import in_proportion, rank
from inferdyno.spec.results import Latency, Requested, Result

TRIALS = 1000


def normal(rng, _number, size):
    return rng.gauss(0, size)


def heavy_tailed(rng, _number, size):
    return rng.gauss(0, size) / math.sqrt(rng.gammavariate(1.5, 2) / 3)


def growing(rng, number, size):
    return rng.gauss(0, size * (1 + number / 5))


def is_decided(sample, margin=2, comparisons=1):
    at_a_look = len(sample.logs) in verdicts.COMPARISON_LOOKS
    return at_a_look and verdicts.verdict_to_stop_on(sample, margin, comparisons) != "undecided"


def stopped_comparison(rng, truth, noise, size, margin=2, comparisons=1):
    """Each side's process has its own luck, and time runs out at some number of processes."""
    logs, limit = [], rng.randint(3, 40)
    while len(logs) < limit and not is_decided(Sample(logs, False), margin, comparisons):
        logs.append(math.log(truth) + noise(rng, len(logs), size) - noise(rng, len(logs), size))
    ratio = estimate(logs, verdicts.COMPARISON_ALPHA / comparisons)
    return ratio, verdicts.comparison_verdict(ratio, margin), len(logs)


@pytest.mark.parametrize("noise", [normal, heavy_tailed, growing])
@pytest.mark.parametrize("size", [0.005, 0.02, 0.2])
def test_false_alarms_stay_under_1_percent_and_coverage_over_94(noise, size):
    rng = random.Random(1)
    trials = [stopped_comparison(rng, 1, noise, size) for _ in range(TRIALS)]
    assert sum(verdict in ("slower", "faster") for _, verdict, _ in trials) <= 0.01 * TRIALS
    assert sum(not ratio.excludes(1) for ratio, _, _ in trials) >= 0.94 * TRIALS


@pytest.mark.parametrize("truth", [0.95, 1.02, 1.05])
def test_a_real_change_is_covered_and_never_called_the_opposite(truth):
    rng = random.Random(2)
    trials = [stopped_comparison(rng, truth, normal, 0.01) for _ in range(TRIALS)]
    found = [verdict for _, verdict, _ in trials]
    assert sum(not ratio.excludes(truth) for ratio, _, _ in trials) >= 0.94 * TRIALS
    assert found.count("faster" if truth > 1 else "slower") == 0
    if truth != 1.02:
        assert found.count("slower" if truth > 1 else "faster") >= 0.9 * TRIALS


def test_a_quiet_machine_stops_at_the_first_look():
    _, verdict, processes = stopped_comparison(random.Random(5), 1, normal, 0.0005)
    assert (verdict, processes) == ("equivalent", 4)


def test_twenty_models_together_keep_the_error_rate_of_one():
    rng = random.Random(3)

    def any_alarm(comparisons):
        found = (
            stopped_comparison(rng, 1, normal, 0.2, comparisons=comparisons)[1] for _ in range(20)
        )
        return any(verdict in ("slower", "faster") for verdict in found)

    assert sum(any_alarm(20) for _ in range(200)) <= 4 < sum(any_alarm(1) for _ in range(200))


@pytest.mark.parametrize("size", [0.005, 0.01, 0.02, 0.04])
def test_stopping_a_ranking_on_width_keeps_its_coverage(size):
    rng, covered = random.Random(4), 0
    for _ in range(TRIALS):
        logs = []
        for look in verdicts.RANKING_LOOKS:
            logs += [rng.gauss(0, size) for _ in range(look - len(logs))]
            if (ratio := estimate(logs, verdicts.RANKING_ALPHA)).half_width <= 0.02:
                break
        covered += not ratio.excludes(1)
    assert covered >= 0.95 * TRIALS


def simulated_replicate(rng, number, truth):
    """The machine drifts, each process has its luck, and bursts slow the sides unequally."""
    slices, quiet = {0: {}, 1: {}}, {0: set(), 1: set()}
    luck = [rng.gauss(0, 0.005), math.log(truth) + rng.gauss(0, 0.005)]
    burst = False
    for round_number in range(24):
        burst ^= rng.random() < 0.15
        for turn, side in enumerate(rng.sample([0, 1], 2)):
            drift = 0.002 * (48 * number + 2 * round_number + turn)
            slowed = rng.uniform(0.3, 0.6 + side) if burst else 0
            slices[side][round_number] = luck[side] + drift + slowed + heavy_tailed(rng, 0, 0.01)
            quiet[side] |= set() if burst else {round_number}
    return Replicate(slices, quiet)


@pytest.mark.parametrize("truth", [1, 1.05])
def test_slices_with_drift_bursts_and_heavy_tails_give_the_true_ratio(truth):
    rng, covered, wrong, trials = random.Random(6), 0, 0, 200
    for _ in range(trials):
        replicates, logs = [], ()
        while len(replicates) < 30 and not is_decided(Sample(logs, False)):
            replicates.append(simulated_replicate(rng, len(replicates), truth))
            logs = ratios(replicates, 0, 1).logs
        ratio = estimate(logs, verdicts.COMPARISON_ALPHA)
        covered += not ratio.excludes(truth)
        wrong += verdicts.comparison_verdict(ratio, 2) != ("slower" if truth > 1 else "equivalent")
    assert covered >= 0.94 * trials
    assert wrong <= 0.01 * trials


def test_slices_are_chosen_by_evidence_and_never_by_their_timing():
    slow_but_quiet = Replicate({0: dict(enumerate([0.0] * 6 + [1.0] * 4))}, {0: {6, 7, 8, 9}})
    assert latencies([slow_but_quiet] * 3, 0).logs == (1.0, 1.0, 1.0)
    never_quiet = Replicate(slow_but_quiet.slices, {0: set()})
    sample = latencies([never_quiet] * 3, 0)
    assert (sample.logs, sample.disturbed) == ((0.0, 0.0, 0.0), True)


def test_preemption_that_hits_the_longer_call_harder_gives_no_wrong_verdict():
    rng = random.Random(7)

    def never_quiet():
        slices = {0: {0: rng.gauss(0, 0.001)}, 1: {0: rng.gauss(0.5, 0.001)}}
        fastest = {0: rng.gauss(0, 0.001), 1: rng.gauss(0.01, 0.001)}
        return Replicate(slices, {0: set(), 1: set()}, fastest_calls=fastest)

    sample = ratios([never_quiet() for _ in range(8)], 0, 1)
    ratio = sample.estimate(verdicts.COMPARISON_ALPHA)
    assert ratio.low < math.exp(0.01) < math.exp(0.5) < ratio.high
    assert verdicts.comparison_verdict(ratio, 2) == "undecided"
    assert not is_decided(sample)


def test_the_fastest_calls_widen_a_disturbed_mean_and_never_stand_in_for_it():
    mean = Sample((0.39, 0.4, 0.41), True, cross_check=(0, 0.001, -0.001), of_typical_calls=False)
    ratio = mean.estimate(0.05)
    assert ratio.value == pytest.approx(math.exp(0.4))
    assert ratio.low < 1
    assert Sample((0.4,), True, mean.cross_check, of_typical_calls=False).estimate(0.05).low is None


def test_a_busy_host_lowers_a_rounds_weight_and_vetoes_no_ratio():
    rounds, ratio = set(range(6)), math.log(1.1)
    slices = {0: dict.fromkeys(rounds, 0.5), 1: dict.fromkeys(rounds, 0.5 + ratio)}
    busy = Replicate(slices, {0: rounds, 1: rounds}, busy_host={0: rounds, 1: rounds})
    sample = ratios([busy] * 4, 0, 1)
    assert (sample.logs, sample.disturbed) == (pytest.approx([ratio] * 4), False)
    assert latencies([busy] * 4, 0).busy_host

    slices = {0: slices[0] | {0: 0, 1: 0}, 1: slices[1] | {0: 0.2, 1: 0.2}}
    mixed = Replicate(slices, busy.quiet, busy_host={0: rounds - {0, 1}})
    assert ratios([mixed] * 4, 0, 1).logs == pytest.approx([0.2] * 4)
    assert latencies([mixed] * 4, 0) == Sample((0, 0, 0, 0), disturbed=False)


def test_a_sweeps_ratio_is_the_quotient_of_its_latencies():
    """Paired by round the second is the faster, and by their own medians it is the slower."""
    times = {0: [1.0, 2.0, 9.0], 1: [8.0, 1.9, 8.5]}
    slices = {case: dict(enumerate(map(math.log, own))) for case, own in times.items()}
    replicates = [Replicate(slices, {0: {0, 1, 2}, 1: {0, 1, 2}})] * 3
    assert rank(replicates, [0, 1])[1].verdict == "fastest"
    behind = rank(replicates, [0, 1], by_latency=True)[1]
    assert (behind.ratio, behind.low) == pytest.approx((4, 0.95))
    assert behind.verdict == "tied"


def test_a_latency_follows_its_ratio_and_its_interval_holds_its_own_reading():
    def row(*latency):
        return Result("here", "model", "engine", Requested("cpu"), latency_ms=Latency(*latency))

    moved = in_proportion(row(121, 110, 133.1), row(73, 70, 76), 1.02).latency_ms
    assert moved.typical == pytest.approx(73 * 1.02)
    assert moved.low < moved.typical < 133.1 <= moved.high + 1e-9


@pytest.mark.parametrize("count", [8, 11, 16, 40])
@pytest.mark.parametrize("noise", [normal, heavy_tailed])
def test_a_trimmed_interval_holds_the_truth(count, noise):
    rng = random.Random(count)
    samples = ([noise(rng, n, 0.02) for n in range(count)] for _ in range(TRIALS))
    assert 20 < sum(estimate(logs, 0.05, 0.2).excludes(1) for logs in samples) < 75


def test_one_unlucky_process_does_not_move_a_trimmed_ratio():
    logs = [0.25, *(0.001 * n for n in range(-4, 5))]
    assert estimate(logs, 0.05, 0.2).within(0.995, 1.005)
    assert estimate(logs, 0.05).value > 1.02
