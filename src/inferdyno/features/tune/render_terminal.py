"""A search as a terminal shows it."""

from collections import Counter
from collections.abc import Iterator

from rich.console import Group, RenderableType

from inferdyno.features.eval.render.wording import (
    figure_name,
    figure_value,
    points,
    spelling,
)
from inferdyno.features.tune.render import (
    best_of_each_form,
    candidate_label,
    in_order,
    objective_text,
    objective_title,
    objective_value,
    rate_interval,
    standing,
)
from inferdyno.render.terminal import notes_on, plain, run_warnings, table
from inferdyno.render.wording import figure
from inferdyno.spec.results import Result, Run


def _accuracy_cell(row: Result) -> str:
    accuracy = row.accuracy
    if accuracy is None:
        return "-"
    level = spelling(accuracy.figure)(figure_value(accuracy))
    return level if accuracy.change is None else f"{level} ({points(accuracy.change)})"


def show_tuning(run: Run) -> Iterator[RenderableType]:
    """The finalists, the Pareto front and each recipe at its best, then a count of the rest."""
    tuning = run.tuning
    assert tuning is not None
    notable = {*tuning.finalists, *tuning.pareto, tuning.defaults, *best_of_each_form(run)}
    bounded = tuning.objective == "rate"
    title = objective_title(run, tuning.objective).replace(" ", "\n")
    own: tuple[str, ...] = ("requests\na second", "95%\ninterval") if bounded else (title,)
    accuracy = next((row.accuracy for row in run.results if row.accuracy), None)
    own += (f"{figure_name(accuracy)}\n(change)",) if accuracy else ()
    grid = table("candidate", *own, "peak\nMiB", "Pareto\nfront", "outcome")
    others = Counter[str]()
    for index in in_order(run):
        row = run.results[index]
        if index in notable:
            value = objective_text(objective_value(row, tuning.objective), tuning.objective)
            front = "yes" if index in tuning.pareto else ""
            figures: tuple[str, ...] = (value,)
            figures = (figure(row.max_rate), rate_interval(row) or "-") if bounded else figures
            figures += (_accuracy_cell(row),) if accuracy else ()
            cells = (candidate_label(row), *figures, figure(row.memory_mib.peak), front)
            grid.add_row(*map(plain, (*cells, standing(run, index))))
        else:
            others[standing(run, index)] += 1
    yield from (plain(run.results[0].model, "bold"), grid)
    if others:
        yield plain(f"The report has the rest: {', '.join(f'{n} {w}' for w, n in others.items())}.")
    picked = run.results if run.best is None else [run.results[run.best]]
    yield Group("", *notes_on(picked))
    yield from run_warnings(run)
