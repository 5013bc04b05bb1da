"""The answer of `generate`: each model's pick, and each load's quickest server."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from inferdyno.features.generate.render.metrics import kl_text
from inferdyno.render.cases import grouped, rate_text
from inferdyno.render.wording import (
    AS_GOOD,
    distinct_label,
    duration,
    figure,
    listed,
    more_time,
    rank_text,
    target_label,
)
from inferdyno.spec.generation import ENDPOINT, MAX_KL, GenerationFigures
from inferdyno.spec.results import Relative, Result, Run
from inferdyno.spec.words import count

_SOONER = 0.9


def figures_of(row: Result) -> GenerationFigures:
    """For a row of generation."""
    assert row.generation is not None
    return row.generation


def plainly_placed(rows: Sequence[Result]) -> list[Result]:
    """Without their environments, unless an engine ran in several. Each has one of its own."""
    if len({(row.engine, row.env) for row in rows}) > len({row.engine for row in rows}):
        return list(rows)
    return [replace(row, env=None) for row in rows]


def lengths_text(row: Result) -> str:
    """Such as `128 prompt tokens, 64 new`."""
    own = figures_of(row)
    return f"{count(own.prompt_tokens, 'prompt token')}, {own.new_tokens:,} new"


def load_text(row: Result) -> str:
    """A server's."""
    return rate_text(row) or count(row.concurrency, "stream")


def against_pick(row: Result) -> Relative | None:
    """Its time a token over the pick's."""
    if (versus := figures_of(row).versus_pick) is None:
        return None
    verdict = versus.low and ("slower" if versus.low > 1 else "tied")
    return Relative(versus.ratio, versus.low, versus.high, verdict or None)  # type: ignore[arg-type]


def standing(row: Result) -> str:
    """In a word or two."""
    own = figures_of(row)
    if row.status != "ok":
        return row.status
    if row.engine == ENDPOINT:
        return rank_text(row.relative) if row.relative else "not ranked"
    if "max-kl" in own.over_limits:
        return "no KL" if own.kl is None else "over KL"
    if own.picked or own.over_limits:
        return "pick" if own.picked else "over memory"
    relative = against_pick(row)
    return rank_text(relative) if relative else ""


def _speed(row: Result) -> str:
    own = figures_of(row)
    return (
        f"{figure(own.decode_tokens_per_s)} tokens a second, the first after "
        f"{duration(own.ttft_ms or 0)}"
    )


def _rival(name: str, relative: Relative, each: str = "a token") -> str:
    if rank_text(relative) == "tied":
        return f"{name} is as fast."
    if rank_text(relative) == "slower":
        return f"{name} takes {relative.ratio:.2f} times as long {each}."
    return f"This run could not tell it from {name}."


def _reply_ms(row: Result) -> float:
    own = figures_of(row)
    return (own.ttft_ms or 0) + (own.new_tokens - 1) * (row.latency_ms.typical or 0)


def _excess(row: Result, run: Run) -> str:
    own, most = figures_of(row), run.arguments.get("max_kl", MAX_KL)
    if "max-kl" in own.over_limits and own.kl is None:
        return "its KL cannot be held to --max-kl without a --reference"
    if "max-kl" in own.over_limits:
        return f"its KL of {kl_text(own.kl or 0)} is over --max-kl {most:g}"
    peak_mib = max(row.memory_mib.peak or 0, row.memory_mib.device_peak or 0)
    return f"its {figure(peak_mib)} MiB are over --max-memory"


def _asides(run: Run, pick: Result, valid: Sequence[Result]) -> Iterator[str]:
    def name(row: Result) -> str:
        return distinct_label(row, valid) or target_label(row)

    own = figures_of(pick)
    if own.kl_high and own.kl_high > run.arguments.get("max_kl", MAX_KL):
        yield f"Its KL may be as high as {kl_text(own.kl_high)}, past the limit."
    others = [(row, relative) for row in valid if (relative := against_pick(row))]
    others.sort(key=lambda pair: pair[1].ratio)
    rivals = [pair for pair in others if not figures_of(pair[0]).over_limits]
    close = [pair for pair in rivals if rank_text(pair[1]) != "slower"]
    yield from (_rival(name(row), relative) for row, relative in close or rivals[:1])
    if any(rank_text(relative) == "unsure" for _, relative in close):
        yield f"{more_time(run)}."
    soonest = min((row for row, _ in rivals), key=_reply_ms, default=pick)
    if _reply_ms(soonest) < _SOONER * _reply_ms(pick):
        yield (
            f"With its quicker start, {name(soonest)} finishes a whole reply sooner: in "
            f"{duration(_reply_ms(soonest))}, against {duration(_reply_ms(pick))}."
        )
    for row, relative in others[:1]:
        if figures_of(row).over_limits and (relative.high or 1) < 1 / AS_GOOD:
            yield f"{name(row)} is {1 / relative.ratio:.2f} times as fast, but {_excess(row, run)}."


def _pick_answer(run: Run, rows: Sequence[Result]) -> str:
    valid = [row for row in rows if row.status == "ok"]
    several = len({figures_of(row).prompt_tokens for row in run.results}) > 1
    where = f" at {count(figures_of(rows[0]).prompt_tokens, 'prompt token')}" if several else ""
    if not valid:
        return f"Nothing to ship for {rows[0].model}{where}: no engine gave a valid result."
    pick = next((row for row in valid if figures_of(row).picked), None)
    if pick is None:
        near = min(valid, key=lambda r: (len(figures_of(r).over_limits), figures_of(r).kl or 0))
        return (
            f"Nothing to ship for {near.model}{where} within the limits. On {target_label(near)}, "
            f"{_excess(near, run)}."
        )
    own, subject = figures_of(pick), f"{pick.model} on {target_label(pick)}{where}"
    if own.decode_tokens_per_s_low is None:
        return (
            f"No advice on {subject}: {_speed(pick)}, from too few processes for an interval. "
            f"{more_time(run)}."
        )
    lead = f"Ship {subject}, once you have checked its fidelity: {_speed(pick)}."
    if own.kl is not None:
        fidelity = f"a KL of {kl_text(own.kl)}" if own.kl else "the reference's own logits"
        lead = f"Ship {subject}: {_speed(pick)}, with {fidelity}."
    return " ".join([lead, *_asides(run, pick, valid)])


def _server_answer(run: Run, rows: Sequence[Result]) -> str:
    where = (
        f"At {load_text(rows[0])} and {count(figures_of(rows[0]).prompt_tokens, 'prompt token')}"
    )
    ranked = [(row, row.relative) for row in rows if row.relative and row.status == "ok"]
    ranked.sort(key=lambda pair: (pair[1].verdict != "fastest", pair[1].ratio))
    left = [row.model for row in rows if not (row.relative and row.status == "ok")]
    unranked = f"{listed(left)} could not be ranked: the notes say why."
    if not ranked:
        return f"{where}, {unranked}"
    (best, _), *others = ranked
    total = figures_of(best).total_tokens_per_s
    in_all = f", and {figure(total)} a second in all" if total and best.concurrency > 1 else ""
    reply = duration(best.latency_ms.typical or 0)
    sentences = [f"{where}, {best.model} replies in {reply}: {_speed(best)}{in_all}."]
    if best.latency_ms.low is None:
        sentences.append(f"Too few processes ran for an interval. {more_time(run)}.")
    else:
        sentences += [_rival(row.model, relative, "a reply") for row, relative in others]
    return " ".join([*sentences, *([unranked] if left else [])])


def only_pick(run: Run) -> Result | None:
    """None where there are several, or too few processes ran for any advice."""
    picked = [row for row in run.results if row.generation and row.generation.picked]
    return picked[0] if run.finished and len(picked) == 1 and picked[0].latency_ms.low else None


def answers(run: Run) -> list[str]:
    """One for each model at each length, and one for each load on the servers."""
    rows = run.results if run.command == "generate" else ()
    sets = grouped(
        plainly_placed(rows), lambda row: (row.system, row.group, figures_of(row).family)
    ).values()
    return [
        (_server_answer if own[0].engine == ENDPOINT else _pick_answer)(run, own) for own in sets
    ]
