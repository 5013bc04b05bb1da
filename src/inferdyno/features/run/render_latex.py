"""A ranking of models as a table for a paper."""

from collections.abc import Sequence

from inferdyno.features.load.render import paced_note
from inferdyno.render.cases import grouped, target_labels, valid_time_ms
from inferdyno.render.latex import Cell, Tabular, conditions, latency_cells
from inferdyno.render.wording import figure, times
from inferdyno.spec.results import Result, Run

_NAMES = ("Model", "Target")


def _others(result: Result) -> dict[str, str]:
    return {
        "Ratio": times(result.relative.ratio) if result.relative else "-",
        "p90, ms": figure(result.latency_ms.p90),
        "Requests/s": figure(result.throughput),
        "Peak, MiB": figure(result.memory_mib.peak),
    }


def _rows(
    rivals: Sequence[Result], labels: Sequence[str], titles: Sequence[str]
) -> list[list[Cell]]:
    rows = []
    for result, label, latency in zip(rivals, labels, latency_cells(rivals), strict=True):
        others = (_others(result)[title] if valid_time_ms(result) else "-" for title in titles)
        rows.append([Cell(result.model), Cell(label), latency, *map(Cell, others)])
    return rows


def ranking_tables(run: Run) -> list[Tabular]:
    """One for a finished `run` that has a valid result. Each group is marked by itself."""
    valid = list(filter(valid_time_ms, run.results))
    if run.command != "run" or not run.finished or not valid:
        return []
    titles = [title for title in _others(valid[0]) if any(_others(r)[title] != "-" for r in valid)]
    if len({result.group for result in valid}) == len(valid):
        titles = [title for title in titles if title != "Ratio"]
    named = zip(run.results, target_labels(run.results), strict=True)
    groups = [
        _rows([result for result, _ in members], [label for _, label in members], titles)
        for members in grouped(named, lambda pair: pair[0].group).values()
    ]
    note = f"{conditions(run, run.results)} {paced_note(valid)}"
    return [Tabular((*_NAMES, "Latency, ms", *titles), groups, len(_NAMES), note)]
