"""The page's section on language models and servers."""

from collections.abc import Iterator, Sequence

from inferdyno.features.generate.render import metrics
from inferdyno.features.generate.render.charts import generation_charts
from inferdyno.features.generate.render.wording import (
    against_pick,
    figures_of,
    lengths_text,
    load_text,
    plainly_placed,
    standing,
)
from inferdyno.render.blocks import (
    Block,
    Charts,
    Choice,
    Column,
    Section,
    Table,
    if_measured,
    if_varied,
    number_column,
    text_column,
)
from inferdyno.render.cases import grouped
from inferdyno.render.charts.style import Chart
from inferdyno.render.metrics import RATIOS, metric_columns
from inferdyno.render.rankings import numbered, run_name
from inferdyno.render.tables import date_columns, origin_columns, run_column, target_columns
from inferdyno.render.wording import listed, times
from inferdyno.spec.generation import ENDPOINT, MAX_KL
from inferdyno.spec.results import Result, Run


def _by_speed(run: Run, served: bool) -> list[list[Result]]:
    """Its rows at each length of prompt. Servers keep the order of their loads."""
    own = [row for row in run.results if row.generation and (row.engine == ENDPOINT) == served]
    sets = grouped(plainly_placed(own), lambda row: (row.system, lengths_text(row))).values()
    if served:
        return list(sets)
    return [sorted(rows, key=lambda r: -(figures_of(r).decode_tokens_per_s or 0)) for rows in sets]


def _lengths(rows: Sequence[Result]) -> list[Column]:
    return if_varied(text_column("Tokens", map(lengths_text, rows), menu=True))


def _warnings(rows: Sequence[Result]) -> Column:
    return text_column("Warnings", (", ".join(w.code for w in row.warnings) for row in rows))


def _model_table(rows: Sequence[Result], runs: Sequence[Run]) -> Table:
    targets, common = target_columns(rows)
    own = list(map(figures_of, rows))
    ratios = (
        1 if one.picked else (r := against_pick(row)) and r.ratio
        for row, one in zip(rows, own, strict=True)
    )
    columns = [
        *if_varied(text_column("Model", (row.model for row in rows), "name", menu=True)),
        *targets,
        *_lengths(rows),
        *metric_columns(rows, metrics.DECODE, metrics.DECODE_BOUNDS),
        *date_columns(rows),
        *if_measured(
            text_column("Rank", (standing(r) if r.status == "ok" else None for r in rows), "status")
        ),
        *if_measured(number_column("Time against pick", ratios, times)),
        *metric_columns(rows, metrics.KL, metrics.SAME_TOP, metrics.FIRST, metrics.FIRST_BOUNDS),
        *metric_columns(rows, metrics.PREFILL, metrics.GAP, metrics.BANDWIDTH, *metrics.COSTS),
        text_column("Arithmetic", (one.arithmetic for one in own)),
        text_column("Cache", (one.cache_type for one in own)),
        text_column("Converter", (row.converter for row in rows)),
        _warnings(rows),
        run_column(runs),
    ]
    references = list(dict.fromkeys(one.reference for one in own if one.reference))
    note = f"{common}Precision is that of the weights."
    note += f" KL is against {listed(references)}." if references else ""
    return Table("Language models", columns, note)


def _server_table(rows: Sequence[Result], runs: Sequence[Run]) -> Table:
    columns = [
        text_column("Server", (row.model for row in rows), "name", menu=True),
        text_column("Load", map(load_text, rows), menu=True),
        *_lengths(rows),
        *if_varied(text_column("Status", (row.status for row in rows), "status", menu=True)),
        *metric_columns(rows, metrics.DECODE, metrics.DECODE_BOUNDS, metrics.TOTAL),
        *origin_columns(rows),
        *metric_columns(rows, metrics.FIRST, metrics.FIRST_BOUNDS, metrics.VISIBLE, metrics.REPLY),
        *metric_columns(rows, *RATIOS, *metrics.SERVED),
        _warnings(rows),
        run_column(runs),
    ]
    note = "Decode is for one stream. A ratio is of whole replies, to the fastest at that load."
    return Table("Servers", columns, note)


def _charts(run: Run, is_alone: bool) -> list[tuple[str, dict[str, Chart]]]:
    """By subject. Among several runs, each title names its own."""
    timed = [
        own
        for rows in (*_by_speed(run, served=False), *_by_speed(run, served=True))
        if (own := [row for row in rows if figures_of(row).decode_tokens_per_s])
    ]
    limit, whose = run.arguments.get("max_kl", MAX_KL), "" if is_alone else f" ({run_name(run)})"
    return [
        (title, generation_charts(title + whose, rows, limit))
        for title, rows in zip(numbered(list(map(_title, timed))), timed, strict=True)
    ]


def _generating(runs: Sequence[Run]) -> list[Run]:
    return [run for run in runs if any(row.generation for row in run.results)]


def _chart_menu(run: Run, is_alone: bool) -> Choice:
    found = _charts(run, is_alone)
    return Choice("Generation", [(title, Charts(list(own.values()))) for title, own in found])


def _title(rows: Sequence[Result]) -> str:
    one = len({row.model for row in rows}) == 1
    subject = rows[0].model if one else "servers" if rows[0].engine == ENDPOINT else "models"
    return f"{subject}, {lengths_text(rows[0])}"


def section(runs: Sequence[Run]) -> Section:
    """Every row of generation, whichever command measured it."""
    runs = _generating(runs)
    blocks: list[Block] = [
        Choice("Run", [(run_name(run), _chart_menu(run, len(runs) == 1)) for run in runs])
    ]
    for served, table in ((False, _model_table), (True, _server_table)):
        pairs = [(row, run) for run in runs for rows in _by_speed(run, served) for row in rows]
        blocks.append(table([row for row, _ in pairs], [run for _, run in pairs]))
    return Section("Generation", blocks)


def figures(runs: Sequence[Run]) -> Iterator[tuple[str, list[Chart]]]:
    """The charts that `report` also writes as files, by name."""
    runs = _generating(runs)
    found = (charts for run in runs for _, charts in _charts(run, len(runs) == 1))
    every = [pair for charts in found for pair in charts.items()]
    for name, pairs in grouped(every, lambda pair: pair[0]).items():
        yield f"generation_{name}", [chart for _, chart in pairs]
