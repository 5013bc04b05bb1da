"""The page's section on accuracy."""

from collections.abc import Iterator, Sequence

from inferdyno.features.eval.render.charts import memory_charts, tradeoff_charts
from inferdyno.features.eval.render.wording import (
    Scored,
    decimals,
    figure_bounds,
    model_title,
    percent,
    points,
    preprocessing_text,
    scored,
    spelling,
)
from inferdyno.render.blocks import (
    Block,
    Charts,
    Column,
    Section,
    Table,
    change_column,
    chart_menu,
    if_measured,
    if_varied,
    number_column,
    text_column,
)
from inferdyno.render.cases import grouped, shown_results, target_labels, valid_time_ms
from inferdyno.render.charts.style import Chart
from inferdyno.render.references import are_references, scored_labels
from inferdyno.render.tables import date_columns
from inferdyno.render.wording import duration
from inferdyno.spec.accuracy import Accuracy
from inferdyno.spec.results import Run

_MOST_FLIPS = 500


def _interval(scores: Sequence[Accuracy], references: Sequence[bool]) -> list[Column]:
    spell, bounds = spelling(scores[0].figure), list(map(figure_bounds, scores))
    lacking = [is_it and not ends for is_it, ends in zip(references, bounds, strict=True)]
    return change_column("95% interval", bounds, lambda e: "–".join(map(spell, e)), lacking)


def _with_labels(scores: Sequence[Accuracy], references: Sequence[bool]) -> list[Column]:
    changes = (None if a.change is None else (a.change_low, a.change_high) for a in scores)
    return [
        number_column("Top-1 %", (a.top1 for a in scores), percent),
        *_interval(scores, references),
        *if_measured(number_column("Top-5 %", (a.top5 for a in scores), percent)),
        *change_column("Change, points", (a.change for a in scores), points, references),
        *change_column(
            "Change's interval", changes, lambda ends: " to ".join(map(points, ends)), references
        ),
    ]


def _of_classes(scores: Sequence[Accuracy], references: Sequence[bool]) -> list[Column]:
    return [
        number_column("Same top class %", (a.same_top for a in scores), percent),
        *_interval(scores, references),
        number_column("KL, nats", (a.kl for a in scores), decimals),
    ]


def _of_embeddings(scores: Sequence[Accuracy], references: Sequence[bool]) -> list[Column]:
    return [
        number_column("Cosine", (a.cosine for a in scores), decimals),
        *_interval(scores, references),
        number_column("Same neighbour %", (a.same_neighbour for a in scores), percent),
    ]


_TABLES = {
    "top1": ("Scores", _with_labels, "A change is from"),
    "same_top": ("Agreement of classes", _of_classes, "Each is compared with"),
    "cosine": ("Agreement of embeddings", _of_embeddings, "Each is compared with"),
}


def _table(pairs: Sequence[Scored]) -> Table:
    """For results with one figure."""
    results, scores = [result for result, _ in pairs], [accuracy for _, accuracy in pairs]
    title, figures_of, start = _TABLES[scores[0].figure]
    noun = _noun(pairs)
    columns = [
        text_column("Model", map(model_title, results), "name", menu=True),
        text_column("Target", scored_labels(results), menu=True),
        *if_varied(
            text_column("Machine", (r.system for r in results), menu=True),
            text_column("Status", (r.status for r in results), "status"),
        ),
        *figures_of(scores, are_references(results)),
        text_column("Against", (a.paired_with for a in scores), "name"),
        number_column("Latency", map(valid_time_ms, results), duration),
        number_column(f"{noun.title()}s", (a.samples for a in scores), "{:,}".format),
        *date_columns(results),
        text_column(
            "Preprocessing",
            (preprocessing_text(a.preprocessing) if a.preprocessing else None for a in scores),
        ),
    ]
    others = ", or the file under Against" if any(a.paired_with for a in scores) else ""
    note = (
        f"{start} the reference, the unconverted model on its own engine{others}, {noun} by {noun}."
    )
    return Table(title, columns, note)


def _noun(pairs: Sequence[Scored]) -> str:
    nouns = {accuracy.noun for _, accuracy in pairs}
    return nouns.pop() if len(nouns) == 1 else "sample"


def _flips(pairs: Sequence[Scored]) -> Table:
    labels, noun = target_labels([result for result, _ in pairs]), _noun(pairs).title()
    rows = [
        (model_title(result), label, file, way)
        for (result, accuracy), label in zip(pairs, labels, strict=True)
        for way, files in (("now wrong", accuracy.lost), ("now right", accuracy.gained))
        for file in files[:_MOST_FLIPS]
    ]
    columns = [
        text_column(title, (row[place] for row in rows), "name", menu=title != noun)
        for place, title in enumerate(("Model", "Target", noun, "Flip"))
    ]
    return Table(f"{noun}s that flipped", columns, f"At most {_MOST_FLIPS} each way for a target.")


def _traces(runs: Sequence[Run]) -> list[Chart]:
    groups = (rows for run in runs for rows in grouped(run.results, lambda r: r.group).values())
    return [chart for rows in groups for chart in memory_charts(rows)]


def section(runs: Sequence[Run]) -> Section:
    """Empty where no run has any."""
    pairs = scored(result for run in runs for result in shown_results(run))
    if not pairs:
        return Section("Accuracy", ())
    traces = _traces(runs)
    memory = chart_menu("Host memory", traces)
    tables = map(_table, grouped(pairs, lambda pair: pair[1].figure).values())
    blocks: list[Block] = [*tables, Charts(tradeoff_charts(runs)), _flips(pairs), memory]
    return Section("Accuracy", blocks)


def figures(runs: Sequence[Run]) -> Iterator[tuple[str, list[Chart]]]:
    """The charts that `report` also writes as files, by name."""
    yield "accuracy_latency", tradeoff_charts(runs)
