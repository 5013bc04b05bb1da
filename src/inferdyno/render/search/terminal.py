"""A search as a terminal shows it."""

from collections import Counter
from collections.abc import Iterator

from rich.console import Group, RenderableType

from inferdyno.render.search.wording import (
    candidate_label,
    in_order,
    objective_text,
    objective_value,
    standing,
    tuning_answers,
)
from inferdyno.render.terminal import notes_on, plain, table, warning_lines
from inferdyno.render.wording import figure
from inferdyno.spec.results import Run


def show_tuning(run: Run) -> Iterator[RenderableType]:
    """The finalists and the Pareto front, a count of the rest, then the answer."""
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
    yield from warning_lines(run.warnings)
    for place, sentence in enumerate(tuning_answers(run)):
        yield plain(sentence, "" if place else "bold")
