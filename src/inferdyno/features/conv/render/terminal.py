"""Sweeps, selectors and picks as a terminal shows them."""

import statistics
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from rich.console import RenderableType

from inferdyno.features.conv.analysis.contests import Contest, contests
from inferdyno.features.conv.render.wording import contest_name, over, question, ways
from inferdyno.render.cases import grouped
from inferdyno.render.terminal import notes_on, plain, run_warnings, table, warning_lines
from inferdyno.render.wording import figure, unit_for
from inferdyno.spec.convolutions import Picks, SelectorFigures, Split
from inferdyno.spec.results import Run
from inferdyno.spec.words import count

_MOST_SHAPES = 25


def _shapes(contest: Contest) -> Iterator[RenderableType]:
    every = [ms for times in contest.costs.values() for ms in times.values()]
    if not every or len(contest.costs) > _MOST_SHAPES:
        return
    unit, scale = unit_for(statistics.median(every))
    grid = table(f"C_HW_K_RS, {unit}", *contest.libraries)
    for shape, times in contest.costs.items():
        cells = (
            plain(figure(times[name] * scale), "green" if name == contest.fastest(shape) else "")
            if name in times
            else plain("-")
            for name in contest.libraries
        )
        grid.add_row(plain(shape.name), *cells)
    yield from (grid, "")


def _standings(contest: Contest) -> Iterator[RenderableType]:
    scores = {score.name: score for score in contest.standings()[1]}
    wins = Counter(map(contest.fastest, contest.costs))
    grid = table("library", "valid\nshapes", "fastest\non", "total\nms", "over the\nbest possible")
    for name in dict.fromkeys((*scores, *contest.libraries)):
        valid, score = sum(name in times for times in contest.costs.values()), scores.get(name)
        cells = (
            name,
            f"{valid}/{len(contest.costs)}",
            str(wins[name] or "-"),
            figure(score.total_ms if score else None),
            over(score.over_best) if score and score.over_best else "-",
        )
        grid.add_row(*map(plain, cells))
    yield from (grid, "")


def _counters(contest: Contest) -> Iterator[RenderableType]:
    rows = grouped(contest.results, lambda row: row.library or "")
    grid = table("median of", *rows)
    for name in dict.fromkeys(name for row in contest.results for name in row.counters):
        values = [
            [v for r in own if (v := r.counters.get(name)) is not None] for own in rows.values()
        ]
        if any(values):
            medians = (f"{statistics.median(some):.3g}" if some else "-" for some in values)
            grid.add_row(*map(plain, (name, *medians)))
    yield from (grid, "") if grid.row_count else ()


def _tree(node: Split | str, indent: str = "", word: str = "if") -> Iterator[RenderableType]:
    if isinstance(node, str):
        yield plain(indent + node)
        return
    yield plain(f"{indent}{word} {question(node).replace('≤', '<=')}:")
    yield from _tree(node.le, f"{indent}  ")
    if isinstance(node.gt, str):
        yield from (plain(f"{indent}else:"), plain(f"{indent}  {node.gt}"))
    else:
        yield from _tree(node.gt, indent, "elif")


def _selector(figures: SelectorFigures) -> Iterator[RenderableType]:
    timed = ("total\nms", "over the\nbest possible") if figures.best_ms else ()
    grid = table("choice", *timed, "not the\nfastest on")
    if timed:
        grid.add_row(*map(plain, ("the best possible", figure(figures.best_ms), "", "")))
    for label, score in ways(figures):
        times = (figure(score.total_ms), over(score.over_best)) if score.over_best else ()
        grid.add_row(*map(plain, (label, *times, f"{score.missed:.0%}")))
    yield from (grid, "")
    if figures.beats_best_single:
        yield from (*_tree(figures.selector.tree), "")


def show_convolutions(run: Run) -> Iterator[RenderableType]:
    """Tables, then notes."""
    for contest in (found := contests(run)):
        if len(found) > 1:
            yield plain(contest_name(contest), "bold")
        yield from (*_shapes(contest), *_standings(contest), *_counters(contest))
    if run.selector:
        yield from _selector(run.selector)
    yield from notes_on([replace(row, engine=row.library or row.engine) for row in run.results])
    yield from run_warnings(run)


def show_picks(picks: Picks) -> Iterator[RenderableType]:
    """A row for each shape, and a column for each tree."""
    by_tree = grouped(picks.picks, lambda pick: pick.selector)
    titles = list(by_tree) if len(by_tree) > 1 else ["library"]
    last = ("layers", "outside its range")[: 1 + any(pick.outside for pick in picks.picks)]
    grid = table("C_HW_K_RS", *titles, *last, text_columns=1 + len(titles))
    for shape, answers in grouped(picks.picks, lambda pick: pick.shape).items():
        beyond = list(dict.fromkeys(name for pick in answers for name in pick.outside))
        more = f" +{len(beyond) - 2}" if len(beyond) > 2 else ""
        cells = (str(answers[0].layers), ", ".join(beyond[:2]) + more)[: len(last)]
        grid.add_row(*map(plain, (shape.name, *(pick.library for pick in answers), *cells)))
    yield from (grid, "")
    yield from warning_lines(picks.warnings)
    for name, answers in by_tree.items():
        layers = Counter(pick.library for pick in answers for _ in range(pick.layers))
        if layers.total() > 1:
            shares = (f"{library} for {count(n, 'layer')}" for library, n in layers.most_common())
            yield plain(f"{name}: {', '.join(shares)}.", "bold")
