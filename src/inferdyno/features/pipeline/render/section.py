"""The page's section on pipelines."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from inferdyno.features.pipeline.render.charts import accuracy_charts, memory_charts, stage_chart
from inferdyno.features.pipeline.render.wording import (
    Named,
    detections_a_frame,
    frame_rate,
    frame_stages_ms,
    is_timed,
    labelled,
    pipeline_results,
)
from inferdyno.render.blocks import (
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
from inferdyno.render.cases import as_run, precision_as_run
from inferdyno.render.charts.style import Chart
from inferdyno.render.rankings import run_name
from inferdyno.render.tables import date_columns
from inferdyno.render.wording import duration, figure, times
from inferdyno.spec.pipeline import STAGES
from inferdyno.spec.results import Result, Run

_WHOLE = "{:,}".format


def _who(rows: Sequence[Result]) -> list[Column]:
    return [
        text_column("Scenario", (row.scenario for row in rows), "name"),
        text_column("Engine", (row.engine for row in rows), "engine", menu=True),
        *if_varied(
            text_column("Machine", (row.system for row in rows), menu=True),
            text_column("Device", (as_run(r.requested.device, r.actual.device) for r in rows)),
            text_column("Precision", map(precision_as_run, rows)),
            text_column("Threads", (as_run(r.requested.threads, r.actual.threads) for r in rows)),
            text_column("Environment", (row.env for row in rows)),
        ),
        *date_columns(rows),
    ]


def _speed_table(rows: Sequence[Result]) -> Table:
    def timed(title: str, value: Callable[[Any], object], show: Callable[[Any], str]) -> Column:
        return number_column(title, (value(row) if is_timed(row) else None for row in rows), show)

    def stage(name: str) -> Column:
        return timed(name.capitalize(), lambda row: frame_stages_ms(row)[name], duration)

    figures = [row.pipeline for row in rows if row.pipeline]
    sizes = (each.scenario.resolution for each in figures)
    ranks = (row.relative.verdict if row.relative and is_timed(row) else None for row in rows)
    columns = [
        *_who(rows),
        *if_varied(text_column("Status", (row.status for row in rows), "status", menu=True)),
        timed("FPS", lambda row: frame_rate(row)[0], figure),
        timed(
            "95% interval",
            lambda row: frame_rate(row)[1] and frame_rate(row)[1:],
            lambda ends: "–".join(map(figure, ends)),
        ),
        *if_measured(
            timed("mAP", lambda row: row.accuracy and row.accuracy.map, "{:.3f}".format),
            timed("mAP50", lambda row: row.accuracy and row.accuracy.map50, "{:.3f}".format),
        ),
        *if_varied(timed("Ratio", lambda row: row.relative and row.relative.ratio, times)),
        *if_varied(text_column("Rank", ranks, "status")),
        *map(stage, STAGES),
        timed("Detections a frame", detections_a_frame, figure),
        timed("Error rate", lambda row: row.error_rate, "{:.1%}".format),
        text_column("Model", (row.model for row in rows), menu=True),
        text_column("Head", (each.head for each in figures)),
        text_column("Resolution", (size and f"{size[0]}x{size[1]}" for size in sizes), menu=True),
        text_column("Format", (each.scenario.image_format for each in figures), menu=True),
        number_column("Batch", (each.scenario.batch_size for each in figures), _WHOLE),
        text_column("Warnings", (", ".join(n.code for n in row.warnings) for row in rows)),
    ]
    note = (
        "FPS is over all of a scenario's streams. The ratio and the stages are for a frame of one "
        "stream, measured in turns with the run's other scenarios."
    )
    return Table("Frame rates", columns, note)


def _alone_table(results: Sequence[Result]) -> Table:
    rows = [row for row in results if row.pipeline and row.pipeline.sustained]
    alone = [row.pipeline.sustained for row in rows if row.pipeline and row.pipeline.sustained]
    columns = [
        *_who(rows),
        number_column("Streams", (row.concurrency for row in rows), _WHOLE),
        number_column("Frames", (each.frames for each in alone), _WHOLE),
        number_column("Mean MiB", (each.memory_mean_mib for each in alone), figure),
        number_column("Peak MiB", (each.memory_peak_mib for each in alone), figure),
        number_column("Growth MiB", (each.memory_growth_mib for each in alone), "{:+.1f}".format),
        number_column("Collections", (each.collections for each in alone), _WHOLE),
        number_column("User CPU", (each.usage.user_s * 1000 for each in alone), duration),
        number_column("System CPU", (each.usage.system_s * 1000 for each in alone), duration),
        number_column("Image bytes", (each.image_bytes for each in alone), _WHOLE),
        number_column("Bytes from disk", (each.usage.read_bytes for each in alone), _WHOLE),
    ]
    note = "Each scenario's own iterations, over all its streams."
    return Table("Run alone", columns, note, main="Mean MiB")


def _charts(run: Run, named: Named, end: str) -> Charts:
    """The first is what the run was asked for."""
    stages, maps = [stage_chart(named, end)], accuracy_charts(named, end)
    first = maps + stages if run.command == "eval" else stages + maps
    return Charts([*first, *memory_charts(named, end)])


def _timed(runs: Sequence[Run]) -> Iterator[tuple[Run, Named, str]]:
    """Each run, its timed results, and what its charts' titles end in."""
    timed = ((run, [pair for pair in labelled(run) if is_timed(pair[1])]) for run in runs)
    found = [(run, named) for run, named in timed if named]
    for run, named in found:
        yield run, named, f" ({run_name(run)})" if len(found) > 1 else ""


def section(runs: Sequence[Run]) -> Section:
    """Empty where no run has any."""
    rows = [row for run in runs for row in pipeline_results(run)]
    charts = [(run_name(run), _charts(run, named, end)) for run, named, end in _timed(runs)]
    blocks = (_speed_table(rows), Choice("Run", charts), _alone_table(rows))
    return Section("Pipelines", blocks)


def figures(runs: Sequence[Run]) -> Iterator[tuple[str, list[Chart]]]:
    """The charts that `report` also writes as files, by name."""
    timed = [(named, end) for _, named, end in _timed(runs)]
    yield "pipeline_stages", [stage_chart(*each) for each in timed]
    yield "pipeline_map", [chart for each in timed for chart in accuracy_charts(*each)]
    yield "pipeline_memory", [chart for each in timed for chart in memory_charts(*each)]
