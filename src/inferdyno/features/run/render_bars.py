"""One model's latencies as bars on one axis, across its runs and rates."""

from collections.abc import Sequence
from dataclasses import replace

from inferdyno.features.load.render import paced_note
from inferdyno.render.cases import (
    date_text,
    grouped,
    rate_text,
    shape_text,
)
from inferdyno.render.charts.bars import latency_chart
from inferdyno.render.charts.style import (
    Chart,
)
from inferdyno.render.origins import run_origin
from inferdyno.render.rankings import Entry, Ranking, machine_name, numbered, rankings
from inferdyno.render.wording import clipped
from inferdyno.spec.results import Run

_BARS_IN_ONE_PANEL = 15
_LONGEST_INPUTS = 30


def ranking_bars(ranking: Ranking, beside: Sequence[Entry] = ()) -> Chart:
    """On an axis that also holds `beside`."""
    chart = latency_chart(ranking, beside)
    paced = paced_note(entry.result for entry in ranking.entries)
    return replace(chart, note=f"{chart.note} {paced}".strip())


def _rate(ranking: Ranking) -> str:
    return rate_text(ranking.entries[0].result)


def _subject(ranking: Ranking) -> str:
    return ranking.title.removesuffix(f" at {_rate(ranking)}")


def by_subject(runs: Sequence[Run]) -> list[list[tuple[Run, Ranking]]]:
    """The rankings of each model at any rate, oldest first."""
    every = ((run, ranking) for run in runs for ranking in rankings([run]))
    ages = {id(run): age for age, run in enumerate(runs)}
    return [
        sorted(members, key=lambda pair: -ages[id(pair[0])])
        for members in grouped(every, lambda pair: _subject(pair[1])).values()
    ]


def _differing_inputs(every: Sequence[Ranking]) -> list[str]:
    """Of each, the inputs that the others do not share. Empty where all are alike."""
    texts = [shape_text(ranking.entries[0].result) for ranking in every]
    if len(set(filter(None, texts))) < 2:
        return [""] * len(texts)
    shared = set.intersection(*({w for w in text.split() if "=" in w} for text in texts))
    own = (" ".join(word for word in text.split() if word not in shared) for text in texts)
    return [clipped(text, _LONGEST_INPUTS) for text in own]


def is_repeated(members: Sequence[tuple[Run, Ranking]]) -> bool:
    """Whether they are of several runs."""
    return members[0][0] is not members[-1][0]


def across_runs(members: Sequence[tuple[Run, Ranking]]) -> list[Chart]:
    """One model's rankings on one axis: in one panel if they fit, or else in one each."""
    if len(members) == 1:
        return [ranking_bars(members[0][1])]
    runs, rates = [run for run, _ in members], [_rate(own) or "unpaced" for _, own in members]
    title = _subject(members[0][1]) if len(set(rates)) > 1 else members[0][1].title
    dates = [date_text(run.started) or "" for run in runs]
    names = inputs = _differing_inputs([ranking for _, ranking in members])
    for aspect in (rates, list(map(machine_name, runs)), list(map(run_origin, runs)), dates):
        if len(set(names)) < len(runs) and len(set(aspect)) > 1:
            names = [", ".join(filter(None, pair)) for pair in zip(names, aspect, strict=True)]
    names = numbered([name or date or "undated" for name, date in zip(names, dates, strict=True)])
    named = [(name, ranking) for name, (_, ranking) in zip(names, members, strict=True)]
    every = [replace(e, label=f"{name}: {e.label}") for name, own in named for e in own.entries]
    if len(every) > _BARS_IN_ONE_PANEL:
        return [ranking_bars(replace(own, title=f"{title} ({name})"), every) for name, own in named]
    if not is_repeated(members):
        return [ranking_bars(Ranking(f"{title}, rate by rate", tuple(every)))]
    chart = ranking_bars(Ranking(f"{title}, run by run", tuple(every)))
    unlike = ", and their inputs differ" if any(inputs) else ""
    return [replace(chart, note=f"{chart.note} Separate runs did not take turns{unlike}.")]
