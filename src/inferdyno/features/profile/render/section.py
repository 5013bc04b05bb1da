"""The page's section on profiles, and their charts as files."""

from collections.abc import Iterable, Iterator, Sequence

from inferdyno.features.profile.render import wording
from inferdyno.features.profile.render.charts import profile_charts
from inferdyno.features.profile.render.differences import difference_blocks
from inferdyno.features.profile.render.errors import error_blocks, error_charts, named_errors
from inferdyno.features.profile.render.wording import percent, shortened, time_text
from inferdyno.render.blocks import (
    Block,
    Charts,
    Choice,
    Column,
    Facts,
    Section,
    Table,
    if_measured,
    number_column,
    text_column,
)
from inferdyno.render.cases import common_words
from inferdyno.render.charts.style import Chart
from inferdyno.render.rankings import numbered
from inferdyno.render.wording import figure, flop_count
from inferdyno.spec.profiles import Profile
from inferdyno.spec.results import Run

_Named = Sequence[tuple[str, Profile]]
_CELL = 400
"""Characters. The CSV has names and lists of nodes whole."""


def section(runs: Sequence[Run]) -> Section:
    """Empty where no run has any."""
    named = _named(runs)
    blocks: list[Block] = [
        *error_blocks(runs),
        *(block for run in runs for block in difference_blocks(run)),
        Choice("Profile", [(name, Charts(profile_charts(p, name))) for name, p in named]),
        Choice("Profile", [(name, _totals(profile)) for name, profile in named]),
        _device_table(named),
        _kernel_table(named),
        _counter_table(named),
        _function_table(named),
    ]
    about = common_words(r for run in runs if run.profiles or run.errors for r in run.results)
    return Section("Profiles", blocks, about)


def figures(runs: Sequence[Run]) -> Iterator[tuple[str, list[Chart]]]:
    """The charts that `report` also writes as files, by name."""
    for name, profile in _named(runs):
        yield f"profile_{name}", profile_charts(profile, name)
    for name, errors in named_errors(runs):
        yield f"errors_{name}", error_charts(errors, name)


def _named(runs: Sequence[Run]) -> _Named:
    profiles = [profile for run in runs for profile in run.profiles]
    return list(zip(numbered([profile.name for profile in profiles]), profiles, strict=True))


def _totals(profile: Profile) -> Facts:
    latency = (
        f"{title} {time_text(profile.latency_ms[key])}"
        for key, title in wording.LATENCY_TITLES.items()
        if key in profile.latency_ms
    )
    counters = (f"{key} {wording.reading(value)}" for key, value in profile.counters.items())
    pairs = [
        ("Result", wording.answer(profile)),
        ("From", wording.source_title(profile)),
        ("Hardware", profile.hardware),
        ("Inferences", profile.inferences and f"{profile.inferences:,}"),
        ("Whole inference", ", ".join(latency)),
        ("Counter totals", ", ".join(counters)),
        ("Notes", "\n".join(wording.remarks(profile))),
    ]
    return Facts([(name, value) for name, value in pairs if value])


def _table(title: str, names: Sequence[str], *columns: Column, note: str = "") -> Table:
    """`names` has each row's profile."""
    title = f"{title}: {names[0]}" if len(set(names)) == 1 else title
    which = [text_column("Profile", names, "name", menu=True)] if len(set(names)) > 1 else []
    return Table(title, [*which, *if_measured(*columns)], note)


def _long(title: str, cells: Iterable[str | None]) -> Column:
    return text_column(title, (cell and shortened(cell, _CELL) for cell in cells), "prose")


def _device_table(named: _Named) -> Table:
    rows = [(n, *item) for n, p in named if p.total_ms is not None for item in p.devices.items()]
    return _table(
        "Devices",
        [name for name, _, _ in rows],
        text_column("Device", (device for _, device, _ in rows)),
        number_column("Time", (part.ms for _, _, part in rows), time_text),
        number_column("Share", (part.share for _, _, part in rows), percent),
        number_column("Subgraphs", (part.subgraphs for _, _, part in rows), str),
    )


def _kernel_table(named: _Named) -> Table:
    rows = [
        (name, order, kernel)
        for name, profile in named
        for order, kernel in sorted(
            enumerate(profile.kernels, 1), key=lambda row: -(row[1].ms or 0)
        )
        if kernel.ms is not None
    ]
    kernels = [kernel for _, _, kernel in rows]
    nodes = (None if k.nodes == (k.name,) else ", ".join(k.nodes) for k in kernels)
    return _table(
        "Kernels",
        [name for name, _, _ in rows],
        _long("Kernel", (k.name for k in kernels)),
        number_column("Time", (k.ms for k in kernels), time_text),
        number_column("Share", (k.share for k in kernels), percent),
        number_column("Order", (order for _, order, _ in rows), str),
        number_column("Calls", (k.count for k in kernels), "{:,}".format),
        text_column("Operator", (k.op and shortened(k.op, 60) for k in kernels), "name", menu=True),
        text_column("Device", (k.device for k in kernels), menu=True),
        text_column("Precision", (k.precision for k in kernels), menu=True),
        text_column("Added", ("by the engine" if k.added else None for k in kernels), menu=True),
        number_column("FLOPs", (k.flops or None for k in kernels), flop_count),
        number_column("GFLOPS", (k.gflops or None for k in kernels), figure),
        # On one line: wrapped, it would make the rows tall while it lay off the screen.
        text_column("Source nodes", (cell and shortened(cell, _CELL) for cell in nodes)),
        text_column("Shapes", (k.shapes and shortened(k.shapes, _CELL) for k in kernels)),
        note="A kernel's time covers all its calls. Times under a profiler are not a latency.",
    )


def _counter_table(named: _Named) -> Table:
    rows = [
        (name, kernel.name, key, value, profile.counter_units.get(key))
        for name, profile in named
        for kernel in profile.kernels
        for key, value in kernel.counters.items()
    ]
    # Numbers sort before text, which few counters are.
    values = ((isinstance(row[3], str), row[3]) for row in rows)
    return _table(
        "Counters",
        [row[0] for row in rows],
        _long("Kernel", (row[1] for row in rows)),
        text_column("Counter", (row[2] for row in rows), "name", menu=True),
        number_column("Value", values, lambda pair: wording.reading(pair[1])),
        text_column("Unit", (row[4] for row in rows)),
    )


def _function_table(named: _Named) -> Table:
    rows = [(name, subgraph) for name, profile in named for subgraph in profile.subgraphs]
    return _table(
        "Relay functions",
        [name for name, _ in rows],
        text_column("Function", (subgraph.name for _, subgraph in rows), "name"),
        text_column("Compiler", (subgraph.compiler or "host" for _, subgraph in rows), menu=True),
        text_column("Signature", (subgraph.signature for _, subgraph in rows), "prose"),
        _long("Operators", (wording.operators_of(subgraph) for _, subgraph in rows)),
    )
