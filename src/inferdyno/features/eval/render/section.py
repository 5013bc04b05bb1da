"""The page's section on accuracy."""

from collections.abc import Iterator, Sequence

from inferdyno.features.eval.render.charts import memory_charts, tradeoff_charts
from inferdyno.features.eval.render.wording import (
    Scored,
    percent,
    points,
    preprocessing_text,
    scored,
)
from inferdyno.render.blocks import (
    Charts,
    Choice,
    Section,
    Table,
    if_measured,
    if_varied,
    number_column,
    text_column,
)
from inferdyno.render.cases import grouped, target_labels, valid_time_ms
from inferdyno.render.charts.style import Chart
from inferdyno.render.rankings import numbered
from inferdyno.render.tables import date_columns
from inferdyno.render.wording import duration
from inferdyno.spec.results import Run

_MOST_FLIPS = 500


def _table(pairs: Sequence[Scored]) -> Table:
    results, scores = [result for result, _ in pairs], [accuracy for _, accuracy in pairs]
    changes = (None if a.change is None else (a.change_low, a.change_high) for a in scores)
    columns = [
        text_column("Model", (r.model for r in results), "name", menu=True),
        text_column("Target", target_labels(results), menu=True),
        *if_varied(
            text_column("Machine", (r.system for r in results), menu=True),
            text_column("Status", (r.status for r in results), "status"),
        ),
        number_column("Top-1 %", (a.top1 for a in scores), percent),
        number_column(
            "95% interval",
            ((a.top1_low, a.top1_high) for a in scores),
            lambda ends: "–".join(map(percent, ends)),
        ),
        number_column("Top-5 %", (a.top5 for a in scores), percent),
        *if_measured(
            number_column("Change, points", (a.change for a in scores), points),
            number_column(
                "Change's interval", changes, lambda ends: " to ".join(map(points, ends))
            ),
        ),
        number_column("Latency", map(valid_time_ms, results), duration),
        number_column("Images", (a.samples for a in scores), "{:,}".format),
        *date_columns(results),
        text_column(
            "Preprocessing",
            (preprocessing_text(a.preprocessing) if a.preprocessing else None for a in scores),
        ),
    ]
    note = "A change is from the unconverted model on its own engine, image by image."
    return Table("Scores", columns, note)


def _flips(pairs: Sequence[Scored]) -> Table:
    labels = target_labels([result for result, _ in pairs])
    rows = [
        (result.model, label, file, way)
        for (result, accuracy), label in zip(pairs, labels, strict=True)
        for way, files in (("now wrong", accuracy.lost), ("now right", accuracy.gained))
        for file in files[:_MOST_FLIPS]
    ]
    columns = [
        text_column(title, (row[place] for row in rows), "name", menu=title != "Image")
        for place, title in enumerate(("Model", "Target", "Image", "Flip"))
    ]
    return Table("Images that flipped", columns, f"At most {_MOST_FLIPS} each way for a target.")


def _traces(runs: Sequence[Run]) -> list[Chart]:
    groups = (rows for run in runs for rows in grouped(run.results, lambda r: r.group).values())
    return [chart for rows in groups for chart in memory_charts(rows)]


def section(runs: Sequence[Run]) -> Section:
    """Empty where no run has any."""
    pairs = scored(result for run in runs for result in run.results)
    if not pairs:
        return Section("Accuracy", ())
    traces = _traces(runs)
    names = numbered([chart.title for chart in traces])
    memory = Choice("Trace", [(n, Charts([c])) for n, c in zip(names, traces, strict=True)])
    blocks = (_table(pairs), Charts(tradeoff_charts(pairs)), _flips(pairs), memory)
    return Section("Accuracy", blocks)


def figures(runs: Sequence[Run]) -> Iterator[tuple[str, list[Chart]]]:
    """The charts that `report` also writes as files, by name."""
    yield "accuracy_latency", tradeoff_charts(scored(r for run in runs for r in run.results))
