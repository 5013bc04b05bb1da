"""Profiles as a terminal shows them, within 80 columns. The page and the CSV have every row."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from inferdyno.features.profile.render import wording
from inferdyno.features.profile.render.differences import show_differences
from inferdyno.features.profile.render.errors import show_errors
from inferdyno.features.profile.render.wording import percent, scaled, shortened
from inferdyno.render.terminal import plain, table, warning_lines
from inferdyno.render.wording import figure, unit_for
from inferdyno.spec.profiles import TVM_REPORT, KernelTime, Profile
from inferdyno.spec.results import Run
from inferdyno.spec.words import count

_WIDTH = 80
_KERNELS = 12
_KERNELS_OF_SEVERAL = 6
_COUNTER_ROWS = 60
_FUNCTIONS = 12


def show_profiles(run: Run) -> Iterator[RenderableType]:
    """Nothing where the run has none. Other commands than `profile` show only the differences."""
    limit = _KERNELS if len(run.profiles) == 1 else _KERNELS_OF_SEVERAL
    for profile in run.profiles if run.command in ("profile", None) else ():
        for part in _show(run, profile, limit):
            yield from (part, "")
    yield from show_differences(run)
    yield from show_errors(run)


def _show(run: Run, profile: Profile, limit: int) -> Iterator[RenderableType]:
    over = profile.kernels and profile.inferences and count(profile.inferences, "inference")
    source = None if profile.source in profile.name.split() else wording.source_title(profile)
    about = ", ".join(filter(None, (source, profile.hardware, over or None)))
    yield plain(profile.name, "bold") + plain(f"  {about}", "not bold")
    if any(kernel.ms is not None for kernel in profile.kernels):
        yield _kernel_table(profile, limit)
    elif profile.kernels:
        yield _counter_table(profile)
    if profile.subgraphs:
        yield _function_table(profile)
    if profile.total_ms is not None:
        if profile.source == TVM_REPORT:
            yield Group(*map(plain, wording.summary_block(profile)))
        elif len(profile.devices) > 1:
            yield _device_table(profile)
    if len(profile.latency_ms) > 1 and not profile.kernels:
        yield _latency_table(profile)
    notes = [*_operator_shares(profile), *wording.remarks(profile)]
    row = None if profile.result is None else run.results[profile.result]
    if row and row.latency_ms.typical is not None:
        notes.append(f"An unprofiled call takes {wording.time_text(row.latency_ms.typical)}.")
    elif profile.kernels and (latency := wording.typical_latency(profile)):
        notes.append(latency)
    if lines := [*map(plain, notes), *warning_lines(profile.warnings)]:
        yield Group(*lines)


def _operator_shares(profile: Profile) -> Iterator[str]:
    if (sums := wording.by_operator(profile)) and (total_ms := profile.total_ms):
        parts = (f"{shortened(op, 40)} {percent(ms / total_ms)}" for op, ms, _ in sums[:4])
        yield f"By operator: {', '.join(parts)}."


def _fitted(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> int:
    """The width that the other columns leave for the first."""
    widths = (max(map(len, column)) for column in zip(headers, *rows, strict=True))
    return max(20, _WIDTH - sum(width + 2 for width in widths))


def _more(grid: Table, hidden: int, noun: str) -> RenderableType:
    note = plain(f"{count(hidden, f'more {noun}')} in the report.", "dim")
    return Group(grid, note) if hidden else grid


def _kernel_table(profile: Profile, limit: int) -> RenderableType:
    shown = wording.slowest_first(profile)[:limit]
    unit, scale = unit_for(shown[0].ms or 1)
    columns = {
        "ran on": [shortened(" ".join(filter(None, (k.device, k.precision))), 16) for k in shown],
        "calls": [str(k.count or "") for k in shown]
        if any((k.count or 0) > 1 for k in shown)
        else [],
        "GFLOPS": [figure(k.gflops) if k.gflops else "" for k in shown],
        unit: [scaled(k.ms, scale) for k in shown],
        "share": [percent(k.share) for k in shown],
    }
    columns = {title: cells for title, cells in columns.items() if any(cells)}
    rows = list(zip(*columns.values(), strict=True))
    width = _fitted(list(columns), rows)
    grid = table("kernel", *columns, text_columns=2 if "ran on" in columns else 1)
    names = wording.told_apart([kernel.name for kernel in shown], width)
    for kernel, name, cells in zip(shown, names, rows, strict=True):
        details = (
            plain(f"  {shortened(line, width - 2)}", "dim") for line in _details(kernel, profile)
        )
        grid.add_row(Text("\n").join([plain(name), *details]), *map(plain, cells))
    return _more(grid, len(profile.kernels) - len(shown), "kernel")


def _details(kernel: KernelTime, profile: Profile) -> Iterator[str]:
    """Only what the name does not already say. Of the shapes, the output's."""
    op = None if kernel.op and kernel.op in kernel.name else kernel.op
    shape = (kernel.shapes or "").rpartition("->")[2]
    if "]" in shape:
        shape = shape.rpartition("[")[2].rstrip("]").replace(", ", "x")
    words = ["added by the engine" if kernel.added else None, op, shape.strip()]
    if any(words):
        yield ", ".join(filter(None, words))
    if any(node not in kernel.name for node in kernel.nodes):
        nodes = kernel.nodes[::-1] if kernel.opaque else kernel.nodes
        yield " + ".join(nodes) if len(nodes) < 4 else f"{nodes[0]} + {len(nodes) - 1} more"
    if len(kernel.counters) > 3:
        yield f"{len(kernel.counters)} counters in the report"
        return
    for key, value in kernel.counters.items():
        yield f"{key} {wording.reading(value)} {profile.counter_units.get(key, '')}".rstrip()


def _counter_table(profile: Profile) -> RenderableType:
    """Each kernel's counters under its name, then the whole inference's."""
    rows: list[tuple[str, str, str]] = []
    shown = 0
    for kernel in profile.kernels:
        if len(rows) < _COUNTER_ROWS:
            calls = f" ({count(kernel.count, 'call')})" if kernel.count else ""
            rows += _counter_rows(profile, kernel.name + calls, kernel.counters)
            shown += 1
    if profile.counters:
        rows += _counter_rows(profile, "Total, between kernels too", dict(profile.counters))
    columns = ("value", "unit") if any(unit for _, _, unit in rows) else ("value",)
    figures = [row[1 : 1 + len(columns)] for row in rows]
    width = _fitted(columns, figures)
    grid = table("kernel and counter", *columns)
    for (label, _, _), cells in zip(rows, figures, strict=True):
        grid.add_row(plain(shortened(label, width)), *map(plain, cells))
    return _more(grid, len(profile.kernels) - shown, "kernel")


def _counter_rows(
    profile: Profile, title: str, counters: dict[str, float | str]
) -> list[tuple[str, str, str]]:
    units = profile.counter_units
    rows = [
        (f"  {key}", shortened(wording.reading(value), 24), shortened(units.get(key, ""), 14))
        for key, value in counters.items()
    ]
    if len(rows) > _COUNTER_ROWS:
        rows[_COUNTER_ROWS:] = [(f"  {len(rows) - _COUNTER_ROWS} more in the report", "", "")]
    return [(title, "", ""), *rows]


def _device_table(profile: Profile) -> Table:
    unit, scale = unit_for(profile.total_ms or 1)
    grid = table("device", "subgraphs", unit, "share")
    for name, part in profile.devices.items():
        cells = (name, str(part.subgraphs), scaled(part.ms, scale), percent(part.share))
        grid.add_row(*map(plain, cells))
    return grid


def _function_table(profile: Profile) -> RenderableType:
    shown = profile.subgraphs[:_FUNCTIONS]
    compilers = [[shortened(subgraph.compiler or "host", 20)] for subgraph in shown]
    width = _fitted(["compiler"], compilers)
    grid = table("function, signature and operators", "compiler", text_columns=2)
    for subgraph, (compiler,) in zip(shown, compilers, strict=True):
        lines = (wording.compact_signature(subgraph.signature), wording.operators_of(subgraph))
        details = (plain(f"  {shortened(line, width - 2)}", "dim") for line in lines if line)
        name = plain(shortened(subgraph.name, width))
        grid.add_row(Text("\n").join([name, *details]), plain(compiler))
    return _more(grid, len(profile.subgraphs) - len(shown), "function")


def _latency_table(profile: Profile) -> Table:
    unit, scale = unit_for(max(profile.latency_ms.values()) or 1)
    grid = table("whole inference", unit)
    for key, title in wording.LATENCY_TITLES.items():
        if key in profile.latency_ms:
            grid.add_row(plain(title), plain(scaled(profile.latency_ms[key], scale)))
    return grid
