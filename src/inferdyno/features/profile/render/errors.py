"""The layers that add the error, for the answer, the terminal and the page."""

import math
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType

from inferdyno.features.profile.render.wording import shortened, told_apart
from inferdyno.render.blocks import (
    Block,
    Charts,
    Choice,
    Column,
    Facts,
    Table,
    number_column,
    text_column,
)
from inferdyno.render.charts.bars import bar, labelled_bars
from inferdyno.render.charts.style import Chart, zero_axis
from inferdyno.render.rankings import numbered
from inferdyno.render.terminal import plain, table
from inferdyno.spec.layer_errors import Errors, LayerError
from inferdyno.spec.results import Run
from inferdyno.spec.words import count

_IN_A_TERMINAL, _IN_A_CHART = 8, 10
_WIDTH, _LABEL, _CELL = 58, 72, 400
_ROUNDING = 1e-5
_STANDS_OUT = 0.4
"""One layer explains the error if it has this much of the sum of the squares of what all add."""
_MEANING = (
    "Added is how far a layer's own error moves the outputs. Error is that of its result, with all "
    "that it inherits. Both are relative L2."
)


def _size(error: float | None) -> str:
    return "NaN or inf" if error is None else f"{error:.2g}"


def _labels(layers: Sequence[LayerError], width: int) -> list[str]:
    more = [f" and {len(x.nodes) - 1} more" if len(x.nodes) > 1 else "" for x in layers]
    names = told_apart([layer.name for layer in layers], width - max(map(len, more)))
    return [name + rest for name, rest in zip(names, more, strict=True)]


def _basis(errors: Errors) -> str:
    return "made-up inputs" if errors.made_up_inputs else count(errors.samples, "sample")


def _finding(errors: Errors) -> str:
    if errors.status != "ok":
        return f"Its layers' errors were not measured. {errors.reason}"
    first, total = errors.layers[0], errors.output_error
    name = shortened(first.name, 70)
    if len(first.nodes) > 1:
        name += f" (with {count(len(first.nodes) - 1, 'more node')})"
    if first.added is None or total is None:
        return f"On {_basis(errors)}, NaN or infinity reaches the outputs from {name}."
    start = f"On {_basis(errors)}, the outputs differ from the reference's by {_size(total)}"
    if total < _ROUNDING:
        return f"{start}, which is within fp32's rounding."
    if first.added**2 >= _STANDS_OUT * math.fsum((x.added or 0) ** 2 for x in errors.layers):
        return f"{start}. The layer that adds the most, {_size(first.added)}, is {name}."
    return f"{start}. No one layer explains it; the most, {_size(first.added)}, is from {name}."


def error_answers(run: Run) -> Iterator[str]:
    """One for each target, with any doubt."""
    for errors in run.errors:
        yield " ".join([f"{errors.name}:", _finding(errors), *(w.message for w in errors.warnings)])


def show_errors(run: Run) -> Iterator[RenderableType]:
    """Nothing where the run has none."""
    for errors in (each for each in run.errors if each.layers):
        shown = errors.layers[:_IN_A_TERMINAL]
        grid = table("layer", "added", "error")
        for label, layer in zip(_labels(shown, _WIDTH), shown, strict=True):
            grid.add_row(*map(plain, (label, _size(layer.added), _size(layer.error))))
        hidden = len(errors.layers) - len(shown)
        more = f" {count(hidden, 'more layer')} in the report." if hidden else ""
        heading = plain(f"Errors by layer: {errors.name}", "bold")
        yield from (heading, Group(grid, plain(_MEANING + more, "dim")), "")


def named_errors(runs: Sequence[Run]) -> list[tuple[str, Errors]]:
    """Each under a name that tells it from the others."""
    every = [errors for run in runs for errors in run.errors]
    return list(zip(numbered([errors.name for errors in every]), every, strict=True))


def error_blocks(runs: Sequence[Run]) -> list[Block]:
    """Menus of charts, of findings and of tables."""
    named = named_errors(runs)
    return [
        Choice("Errors of", [(name, Charts(error_charts(each, name))) for name, each in named]),
        Choice("Errors of", [(name, _facts(each)) for name, each in named]),
        Choice("Errors of", [(name, _table(each, name)) for name, each in named if each.layers]),
    ]


def error_charts(errors: Errors, name: str) -> list[Chart]:
    """Empty where no layer adds a finite error."""
    shown = [layer for layer in errors.layers if layer.added][:_IN_A_CHART]
    if not shown:
        return []
    rows = [
        {
            "label": label,
            "value": layer.added,
            "text": _size(layer.added),
            "tip": f"{shortened(layer.name, 200)}\nadded {_size(layer.added)}, error "
            f"{_size(layer.error)}\n{shortened(', '.join(layer.nodes), 200)}",
        }
        for label, layer in zip(numbered(_labels(shown, _LABEL)), shown, strict=True)
    ]
    x = zero_axis(
        "value", "Relative error added to the outputs", (shown[0].added or 0) * 1.2, "plain"
    )
    x["axis"]["labelExpr"] = "format(datum.value, '.2~g')"
    note = f"{len(shown)} of {count(len(errors.layers), 'layer')}. {_finding(errors)}"
    spec = labelled_bars(rows, "value", bar(x, {"value": "#d55e00"}))
    return [Chart(f"Errors by layer: {name}", note, spec)]


def _facts(errors: Errors) -> Facts:
    taps = f"moved the engine's outputs by {_size(errors.tap_error)}"
    pairs = [
        ("Errors", _finding(errors)),
        ("Exposing tensors", taps if errors.status == "ok" else ""),
        ("Notes", "\n".join(warning.message for warning in errors.warnings)),
    ]
    return Facts([(title, text) for title, text in pairs if text])


def _table(errors: Errors, name: str) -> Table:
    def figures(title: str, values: Iterator[float | None]) -> Column:
        sortable = (math.inf if value is None else value for value in values)
        return number_column(title, sortable, lambda x: _size(None if x == math.inf else x))

    layers = errors.layers
    columns = [
        text_column("Layer", (shortened(layer.name, _CELL) for layer in layers), "name"),
        figures("Added", (layer.added for layer in layers)),
        figures("Error", (layer.error for layer in layers)),
        text_column("Source nodes", (shortened(", ".join(x.nodes), _CELL) for x in layers)),
    ]
    return Table(f"Errors by layer: {name}", columns, _MEANING)
