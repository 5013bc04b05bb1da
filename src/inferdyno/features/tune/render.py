"""A search in words, and as a terminal shows it."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType

from inferdyno.features.eval.render.wording import change_text
from inferdyno.render.cases import grouped, options_text
from inferdyno.render.terminal import notes_on, plain, run_warnings, table
from inferdyno.render.wording import duration, figure, more_time, rank_text, target_label
from inferdyno.spec.results import Result, Run

_GAINS = {"latency": "as fast as", "throughput": "the throughput of"}


def candidate_label(result: Result) -> str:
    """All that a search varies."""
    parts = (
        target_label(result),
        options_text(result),
        f"batch {result.batch}" if result.batch > 1 else "",
    )
    return " ".join(filter(None, parts))


def objective_value(result: Result, objective: str) -> float | None:
    """In milliseconds, samples a second, MiB or joules."""
    return {
        "latency": result.latency_ms.typical,
        "throughput": result.throughput and result.throughput * result.batch,
        "memory": result.memory_mib.peak,
        "energy": result.energy_j,
    }[objective]


def objective_text(value: float | None, objective: str) -> str:
    """With its unit."""
    if value is None:
        return "-"
    units = {"throughput": "samples/s", "memory": "MiB", "energy": "J"}
    return f"{figure(value)} {units[objective]}" if objective in units else duration(value)


def _lacks_interval(run: Run, best: Result) -> bool:
    tuning = run.tuning
    assert tuning is not None
    gain_is_unbounded = tuning.gain and not tuning.gain_low and run.best != tuning.defaults
    return tuning.objective in _GAINS and bool(gain_is_unbounded or best.latency_ms.low is None)


def _pick(run: Run, best: Result) -> str:
    tuning = run.tuning
    assert tuning is not None
    value = objective_text(objective_value(best, tuning.objective), tuning.objective)
    if _lacks_interval(run, best):
        return (
            f"No advice on {best.model}: {candidate_label(best)} leads with {value}, from too few "
            f"processes for an interval. {more_time(run)}."
        )
    text = f"Ship {best.model} on {candidate_label(best)}: {value}"
    if run.best == tuning.defaults:
        text += ". These are the engine's defaults"
    elif tuning.gain:
        bounds = f" ({tuning.gain_low:.2f} to {tuning.gain_high:.2f})" if tuning.gain_low else ""
        way = _GAINS.get(tuning.objective, "less than")
        own = run.results[tuning.defaults].engine
        text += f", {tuning.gain:.2f} times{bounds} {way} {own}'s defaults"
    if best.accuracy and best.accuracy.change is not None:
        text += f". Top-1 changes by {change_text(best.accuracy)} points"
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
        sentences = [_pick(run, run.results[run.best])]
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
        value = objective_text(objective_value(row, tuning.objective), tuning.objective)
        seen = "" if value == "-" else f", at {value}"
        sentences.append(f"Rejected {candidate_label(row)}{seen}. {first.reason}")
    skipped = (row for index, row in enumerate(run.results) if standing(run, index) == "skipped")
    for reason, rows in grouped(skipped, lambda row: row.reason).items():
        sentences.append(f"Skipped {len(rows)} of {len(run.results)} candidates. {reason}")
    return sentences


def standing(run: Run, index: int) -> str:
    """What became of a candidate."""
    tuning, result = run.tuning, run.results[index]
    assert tuning is not None
    if result.status != "ok":
        return "dropped" if result.status == "skipped" and result.load_ms else result.status
    names = (
        ("leads" if _lacks_interval(run, result) else "pick", index == run.best),
        (rank_text(result.relative) if result.relative else "tied", index in tuning.ties),
        ("rejected", any(index == rejection.result for rejection in tuning.rejected)),
        ("defaults", index == tuning.defaults),
        ("finalist", index in tuning.finalists),
    )
    return next((name for name, holds in names if holds), "behind")


def in_order(run: Run) -> list[int]:
    """The indices of the results, the best first."""
    assert run.tuning is not None
    sign = -1 if run.tuning.objective == "throughput" else 1
    values = [objective_value(result, run.tuning.objective) for result in run.results]
    return sorted(
        range(len(values)), key=lambda i: (i != run.best, not values[i], sign * (values[i] or 0))
    )


def show_tuning(run: Run) -> Iterator[RenderableType]:
    """The finalists and the Pareto front, then a count of the rest."""
    tuning = run.tuning
    assert tuning is not None
    notable = {*tuning.finalists, *tuning.pareto, tuning.defaults}
    grid = table("candidate", tuning.objective, "peak\nMiB", "Pareto\nfront", "outcome")
    others = Counter[str]()
    for index in in_order(run):
        row = run.results[index]
        if index in notable:
            value = objective_text(objective_value(row, tuning.objective), tuning.objective)
            front = "yes" if index in tuning.pareto else ""
            cells = (candidate_label(row), value, figure(row.memory_mib.peak), front)
            grid.add_row(*map(plain, (*cells, standing(run, index))))
        else:
            others[standing(run, index)] += 1
    yield from (plain(run.results[0].model, "bold"), grid)
    if others:
        yield plain(f"The report has the rest: {', '.join(f'{n} {w}' for w, n in others.items())}.")
    picked = run.results if run.best is None else [run.results[run.best]]
    yield Group("", *notes_on(picked))
    yield from run_warnings(run)
