"""The CSV files of a sweep or an import, in the inherited layouts. Our columns come last."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

from inferdyno.features.conv.analysis.contests import Contest, contests
from inferdyno.render.cases import grouped, valid_time_ms
from inferdyno.render.writing import write_csv
from inferdyno.spec.convolutions import SIZES
from inferdyno.spec.libraries import INHERITED_NAMES, SELECTOR
from inferdyno.spec.profiles import KernelTime
from inferdyno.spec.results import Result, Run

FOLDER = "csv"
_COPY = re.compile(r"\[CUDA (?:memcpy )?(\w+)\]")
_ON_DEVICE = "DtoD"
_TOTALS = ("Total_time", "Kernel_time", "Iterations", "Call_ms", "Status", "Reason")


@dataclass(frozen=True)
class Kernels:
    """What a result is made of, where a profiler saw it."""

    timed: Sequence[KernelTime] = ()
    counted: Sequence[KernelTime] = ()


_Line = tuple[Result, Mapping[str, object], Sequence[object]]
"""A result, its figure for each kernel, and the cells that follow those."""


def _column(kernel: KernelTime) -> str:
    """A kernel without its return type and its parameters; a copy by its direction."""
    if copy := _COPY.fullmatch(kernel.name):
        return copy[1]
    name = kernel.name.removeprefix("void ").replace("(anonymous namespace)", "{anonymous}")
    depth = 0
    for place, letter in enumerate(name):
        depth += {"<": 1, ">": -1}.get(letter, 0)
        if letter == "(" and not depth:
            return name[:place]
    return name


def _write(path: Path, last: Sequence[str], lines: Sequence[_Line]) -> None:
    names = list(dict.fromkeys(name for _, cells, _ in lines for name in cells))
    rows = ((f"({row.model})", *map(cells.get, names), *rest) for row, cells, rest in lines)
    write_csv(path, ("Configuration", *names, *last), rows)


def _totals(row: Result, kernels: Sequence[KernelTime]) -> tuple[object, ...]:
    """An import's are over its whole log, and a sweep's for one call."""
    if (ms := valid_time_ms(row)) is None:
        return None, None, None
    if not kernels:
        copies = row.copy_ms.inputs + row.copy_ms.outputs if row.copy_ms else 0
        return ms + copies, row.device_ms or ms, 1
    on_device = (k for k in kernels if not k.added or _column(k) == _ON_DEVICE)
    return sum(k.ms or 0 for k in kernels), sum(k.ms or 0 for k in on_device), row.calls


def _times_line(row: Result, kernels: Kernels) -> _Line:
    times: Counter[str] = Counter()
    for kernel in kernels.timed:
        times[_column(kernel)] += kernel.ms or 0  # type: ignore[assignment]
    return row, times, (*_totals(row, kernels.timed), valid_time_ms(row), row.status, row.reason)


def _counter_line(row: Result, kernels: Kernels, counter: str) -> _Line:
    cells = {_column(k): k.counters[counter] for k in kernels.counted if counter in k.counters}
    return row, cells, [row.counters.get(counter)]


def _write_tables(folder: Path, contest: Contest) -> None:
    """Both are tables that `conv train` reads."""
    names, costs = contest.libraries, contest.costs
    times = ((*astuple(shape), *map(ms.get, names)) for shape, ms in costs.items())
    write_csv(folder / "times.csv", (*SIZES, *(f"{name}_ms" for name in names)), times)
    winners = ((astuple(shape), contest.fastest(shape)) for shape in costs)
    labels = ((*s[:4], name, *s[4:]) for s, name in winners if name not in (None, SELECTOR))
    write_csv(folder / "labels.csv", (*SIZES[:4], "Fastest", *SIZES[4:]), labels)


def write_csv_files(run: Run, kernels: Mapping[int, Kernels], run_folder: Path) -> None:
    """`kernels` is by index in the results. Each of several targets gets a folder of its own."""
    by_row = {id(row): kernels.get(index, Kernels()) for index, row in enumerate(run.results)}
    found = contests(run)
    for contest in found:
        target = f"{contest.device.replace(':', '')}-{contest.threads or ''}".rstrip("-")
        folder = run_folder / FOLDER / (target if len(found) > 1 else "")
        _write_tables(folder, contest)
        for library, results in grouped(contest.results, lambda row: row.library or "").items():
            name = f"{INHERITED_NAMES.get(library, library)}_sum.csv"
            _write(folder / name, _TOTALS, [_times_line(row, by_row[id(row)]) for row in results])
            for counter in dict.fromkeys(counter for row in results for counter in row.counters):
                safe = re.sub(r"\W", "_", counter)[:100]
                lines = [_counter_line(row, by_row[id(row)], counter) for row in results]
                _write(folder / "metrics" / safe / name, ["All_kernels"], lines)
