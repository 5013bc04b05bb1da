"""Two profiles layer by layer, for the terminal and the page."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from inferdyno.features.profile.render.wording import (
    difference_title,
    layer_label,
    shown_layers,
    sides,
    signed,
)
from inferdyno.render.blocks import Block, Charts, Choice, Table, number_column, text_column
from inferdyno.render.charts.bars import bar, labelled_bars
from inferdyno.render.charts.style import Chart, Spec, zero_axis
from inferdyno.render.rankings import numbered
from inferdyno.render.terminal import plain, table
from inferdyno.render.wording import duration, figure, unit_for
from inferdyno.spec.layers import Difference
from inferdyno.spec.profiles import Profile
from inferdyno.spec.results import Run

_IN_A_TERMINAL, _IN_A_CHART = 8, 10
_SLOWER, _FASTER = "#d55e00", "#0072b2"


def difference_blocks(run: Run) -> list[Block]:
    """A menu of charts, and one of tables."""
    titled = [(difference_title(run, each), each) for each in run.differences]
    charts = [(title, Charts([_chart(title, each)])) for title, each in titled if each.layers]
    tables = [(title, _table(run, title, each)) for title, each in titled]
    return [Choice("Difference", charts), Choice("Difference", tables)]


def show_differences(run: Run) -> Iterator[RenderableType]:
    """Nothing where the run has none."""
    for each in run.differences:
        layers = shown_layers(each, _IN_A_TERMINAL)
        unit, scale = unit_for(max((max(x.base_ms, x.candidate_ms) for x in layers), default=1))
        grid = table("layer", f"base\n{unit}", f"candidate\n{unit}", f"gap\n{unit}")
        for layer in layers:
            times = (figure(layer.base_ms * scale), figure(layer.candidate_ms * scale))
            gap = plain(signed(layer.gap_ms * scale), "red" if layer.gap_ms > 0 else "green")
            grid.add_row(plain(layer_label(layer)), *map(plain, times), gap)
        yield from (plain(difference_title(run, each), "bold"), grid, "")


def _signed_duration(ms: float) -> str:
    return f"{'-' if ms < 0 else '+'}{duration(abs(ms))}"


def _operators(profile: Profile, kernels: Sequence[int]) -> str:
    return ", ".join(
        dict.fromkeys(profile.kernels[i].op or profile.kernels[i].name for i in kernels)
    )


def _table(run: Run, title: str, difference: Difference) -> Table:
    (base, candidate), layers = sides(run, difference), difference.layers
    columns = [
        text_column("Layer", (layer.name for layer in layers), "name"),
        number_column("Gap", (layer.gap_ms for layer in layers), _signed_duration),
        number_column("Base", (layer.base_ms for layer in layers), duration),
        number_column("Candidate", (layer.candidate_ms for layer in layers), duration),
        text_column("Base kernels", (_operators(base, x.base_kernels) for x in layers), "prose"),
        text_column(
            "Candidate kernels",
            (_operators(candidate, layer.candidate_kernels) for layer in layers),
            "prose",
        ),
        text_column("Source nodes", (", ".join(layer.nodes) for layer in layers)),
    ]
    note = "Each row covers the same source nodes on both sides. Times are under the profiler."
    return Table(title, columns, note)


def _chart(title: str, difference: Difference) -> Chart:
    layers = difference.layers[:_IN_A_CHART]
    unit, scale = unit_for(max(abs(layer.gap_ms) for layer in layers))
    rows: list[Spec] = [
        {
            "label": label,
            "gap": layer.gap_ms * scale,
            "end": max(layer.gap_ms * scale, 0),
            "text": _signed_duration(layer.gap_ms),
            "colour": _SLOWER if layer.gap_ms > 0 else _FASTER,
            "tip": f"{label}\n{duration(layer.base_ms)} to "
            f"{duration(layer.candidate_ms)}: {_signed_duration(layer.gap_ms)}",
        }
        for label, layer in zip(numbered(list(map(layer_label, layers))), layers, strict=True)
    ]
    low, high = (end(0, *(row["gap"] for row in rows)) for end in (min, max))
    x = zero_axis("gap", f"Candidate less base, {unit}", 0, "plain")
    x["scale"]["domain"] = [low, high + 0.22 * (high - low) or 1]
    note = "The largest gaps. A bar to the right is time that the candidate loses."
    return Chart(title, note, labelled_bars(rows, "end", bar(x)))
