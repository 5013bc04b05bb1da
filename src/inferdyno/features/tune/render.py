"""A search in words."""

from collections.abc import Iterator, Sequence

from inferdyno.features.eval.render.wording import (
    change_text,
    figure_name,
    figure_text,
)
from inferdyno.features.load.render import typical_name
from inferdyno.render.cases import grouped, is_dropped, options_text, shape_text
from inferdyno.render.leads import rank_by_bounds, rate_bounds
from inferdyno.render.wording import duration, figure, more_time, rank_text, target_label
from inferdyno.spec.results import Result, Run
from inferdyno.spec.words import count

_GAINS = {"latency": "as fast as", "throughput": "the throughput of", "rate": "the rate of"}


def candidate_label(result: Result) -> str:
    """All that a search varies."""
    parts = (
        target_label(result),
        options_text(result),
        f"batch {result.batch}" if result.batch > 1 else "",
    )
    return " ".join(filter(None, parts))


def objective_value(result: Result, objective: str) -> float | None:
    """In milliseconds, samples a second, MiB, joules or requests a second."""
    return {
        "latency": result.latency_ms.typical,
        "throughput": result.throughput and result.throughput * result.batch,
        "memory": result.memory_mib.peak,
        "energy": result.energy_j,
        "rate": result.max_rate,
    }[objective]


def objective_text(value: float | None, objective: str) -> str:
    """With its unit."""
    if value is None:
        return "-"
    units = {"throughput": "samples/s", "memory": "MiB", "energy": "J", "rate": "requests/s"}
    return f"{figure(value)} {units[objective]}" if objective in units else duration(value)


def objective_title(run: Run, objective: str) -> str:
    """A paced latency says which statistic it is."""
    paced = next((row for row in run.results if row.pacing), None)
    return f"{typical_name(paced)} latency" if paced and objective == "latency" else objective


def rate_interval(result: Result) -> str | None:
    """The bounds on its highest rate, where it has any."""
    low, high = result.max_rate_low, result.max_rate_high
    if not high:
        return None
    return f"{figure(low)}-{figure(high)}" if low else f"under {figure(high)}"


def _figure_of(result: Result, objective: str) -> str:
    """For a sentence."""
    value = objective_text(objective_value(result, objective), objective)
    if objective == "latency" and result.pacing and value != "-":
        return f"a {typical_name(result)} of {value}"
    return value


def _highest_rate(run: Run, best: Result) -> str:
    tuning, pacing = run.tuning, best.pacing
    assert tuning is not None
    assert pacing is not None
    rate = (
        f"{figure(best.max_rate)} requests a second with a p99 within "
        f"{duration(pacing.deadline_ms)}"
    )
    if not best.max_rate_low:
        return (
            f"No advice on {best.model}: {candidate_label(best)} leads with {rate}, but with no "
            f"lower bound. {more_time(run)}."
        )
    own = run.results[tuning.defaults]
    beside = f". {own.engine}'s defaults hold no rate" if own.max_rate == 0 else _gain(run)
    return (
        f"Ship {best.model} on {candidate_label(best)}: {rate} (at least "
        f"{figure(best.max_rate_low)}, at most {figure(best.max_rate_high)}){beside}"
        f"{_accuracy(best)}. The rate is from a simulated queue with its measured service times. "
        f"In real turns at about {figure(pacing.rate_hz)} a second, {pacing.missed_share:.1%} of "
        f"{best.calls:,} requests were late."
    )


def _gain(run: Run) -> str:
    tuning = run.tuning
    assert tuning is not None
    if run.best == tuning.defaults:
        return ". These are the engine's defaults"
    if not tuning.gain:
        return ""
    low, high = tuning.gain_low, tuning.gain_high
    bounds = f" ({low:.2f} to {high:.2f})" if low and high else f" (over {low:.2f})" if low else ""
    way, own = _GAINS.get(tuning.objective, "less than"), run.results[tuning.defaults].engine
    return f", {tuning.gain:.2f} times{bounds} {way} {own}'s defaults"


def _accuracy(best: Result) -> str:
    accuracy, made = best.accuracy, best.quantized
    if accuracy is None or accuracy.change is None:
        return f". mAP is {figure_text(accuracy)}" if accuracy and accuracy.map is not None else ""
    text = f". {figure_name(accuracy)} changes by {change_text(accuracy)} points"
    text += f", to {accuracy.map:.3f}," if accuracy.map is not None else ""
    text += f" on {count(accuracy.samples, accuracy.noun)}"
    if made and made.float_layers:
        layers = count(len(made.float_layers), "layer")
        text += (
            f". The recipe leaves {layers} in float, chosen on {made.samples} calibration samples"
        )
    return text


def _shapes(best: Result) -> str:
    if not best.fixed_shapes:
        return ""
    return f" The converted file takes only {shape_text(best)}, although the source takes others."


def _slower_int8(run: Run) -> Iterator[str]:
    """Where the pick is not int8, why the int8 that keeps its accuracy is not."""
    if run.best is None or run.results[run.best].requested.precision == "int8":
        return
    rows = (run.results[index] for index in in_order(run))
    for row in rows:
        if row.requested.precision == "int8" and row.accuracy and (behind := row.relative):
            bounds = f" ({behind.low:.2f} to {behind.high:.2f})" if behind.low else ""
            yield (
                f"The fastest int8 within the limits is {candidate_label(row)}, which takes "
                f"{behind.ratio:.2f} times{bounds} as long{_accuracy(row)}."
            )
            return


def _untried_recipes(run: Run) -> Iterator[str]:
    rows = (row for row in run.results if row.requested.recipe and row.status == "unavailable")
    for reason, alike in grouped(rows, lambda row: row.reason).items():
        names = ", ".join(dict.fromkeys(str(row.requested.recipe) for row in alike))
        yield f"Not tried: {names}. {reason}"


def lacks_interval(run: Run, best: Result) -> bool:
    """Whether too little was measured for the answer to recommend the pick."""
    tuning = run.tuning
    assert tuning is not None
    if tuning.objective == "rate":
        return not best.max_rate_low
    gain_is_unbounded = tuning.gain and not tuning.gain_low and run.best != tuning.defaults
    return tuning.objective in _GAINS and bool(gain_is_unbounded or best.latency_ms.low is None)


def _pick(run: Run, best: Result) -> str:
    tuning = run.tuning
    assert tuning is not None
    if tuning.objective == "rate":
        return _highest_rate(run, best)
    value = _figure_of(best, tuning.objective)
    if lacks_interval(run, best):
        return (
            f"No advice on {best.model}: {candidate_label(best)} leads with {value}, from too few "
            f"processes for an interval. {more_time(run)}."
        )
    text = f"Ship {best.model} on {candidate_label(best)}: {value}{_gain(run)}{_accuracy(best)}"
    if best.pacing:
        late = f"{best.pacing.missed_share:.1%} of requests"
        text += f". {late} took over {duration(best.pacing.deadline_ms)}"
    return f"{text}."


def tuning_answers(run: Run) -> Sequence[str]:
    """The pick, its ties, the best candidate that each reason ruled out, and those not tried."""
    tuning = run.tuning
    if tuning is None:
        return []
    sentences = ["Nothing to ship: no candidate gave a valid result within the limits."]
    if run.best is not None:
        sentences = [_pick(run, best := run.results[run.best]) + _shapes(best)]
    for rank, ties in grouped(tuning.ties, lambda index: standing(run, index)).items():
        names = "; ".join(candidate_label(run.results[index]) for index in ties)
        sentences.append(
            f"{'Tied with' if rank == 'tied' else 'Could not be told from'} it: {names}."
        )
    by_cause = grouped(
        tuning.rejected, lambda r: (run.results[r.result].requested.precision, r.reason[:8])
    )
    for first, *_ in by_cause.values():
        row = run.results[first.result]
        measured = objective_value(row, tuning.objective)
        seen = f", at {_figure_of(row, tuning.objective)}" if measured else ""
        sentences.append(f"Rejected {candidate_label(row)}{seen}. {first.reason}")
    skipped = (row for index, row in enumerate(run.results) if standing(run, index) == "skipped")
    for reason, rows in grouped(skipped, lambda row: row.reason).items():
        sentences.append(f"Skipped {len(rows)} of {len(run.results)} candidates. {reason}")
    return [*sentences, *_slower_int8(run), *_untried_recipes(run)]


def _kind_of_tie(run: Run, result: Result) -> str:
    if result.max_rate and run.best is not None:
        sides = (run.results[run.best], result)
        rank = rank_by_bounds(*(rate_bounds(row.max_rate_low, row.max_rate_high) for row in sides))
        return "tied" if rank == "tied" else "unsure"
    return rank_text(result.relative) if result.relative else "tied"


def standing(run: Run, index: int) -> str:
    """What became of a candidate."""
    tuning, result = run.tuning, run.results[index]
    assert tuning is not None
    if result.status != "ok":
        return "dropped" if is_dropped(run, result) else result.status
    names = (
        ("leads" if lacks_interval(run, result) else "pick", index == run.best),
        (_kind_of_tie(run, result), index in tuning.ties),
        ("rejected", any(index == rejection.result for rejection in tuning.rejected)),
        ("defaults", index == tuning.defaults),
        ("finalist", index in tuning.finalists),
    )
    return next((name for name, holds in names if holds), "behind")


def in_order(run: Run) -> list[int]:
    """The indices of the results, the best first."""
    assert run.tuning is not None
    sign = -1 if run.tuning.objective in ("throughput", "rate") else 1
    values = [objective_value(result, run.tuning.objective) for result in run.results]
    return sorted(
        range(len(values)), key=lambda i: (i != run.best, not values[i], sign * (values[i] or 0))
    )


def best_of_each_form(run: Run) -> list[int]:
    """Of the scored candidates, the best with each precision and recipe."""
    assert run.tuning is not None
    rows, objective = run.results, run.tuning.objective
    scored = (i for i in in_order(run) if rows[i].accuracy and objective_value(rows[i], objective))
    forms = grouped(scored, lambda i: (rows[i].requested.precision, rows[i].requested.recipe))
    return [first for first, *_ in forms.values()]
