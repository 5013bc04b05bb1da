"""The columns that say which case a row of the page is."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from inferdyno.render.blocks import Column, if_varied, text_column
from inferdyno.render.cases import as_run, date_text, options_text, precision_as_run, rate_text
from inferdyno.render.metrics import OUTPUT_ERROR, metric_columns
from inferdyno.render.origins import commit_text
from inferdyno.render.rankings import run_name
from inferdyno.spec.results import Result, Run


def target_columns(results: Sequence[Result]) -> tuple[list[Column], str]:
    """The columns that tell targets apart, and a sentence on the rest: a phone shows few."""
    devices = (as_run(r.requested.device, r.actual.device) for r in results)
    precisions = map(precision_as_run, results)
    threads = (as_run(r.requested.threads, r.actual.threads) for r in results)
    settings = [
        text_column("Device", devices, menu=True),
        text_column("Precision", precisions, menu=True),
        text_column("Threads", threads),
        *if_varied(text_column("In flight", (str(r.concurrency) for r in results))),
        *if_varied(text_column("Rate", map(rate_text, results))),
        text_column("Environment", (r.env for r in results), menu=True),
        text_column("Options", map(options_text, results)),
        text_column("Status", (r.status for r in results), "status", menu=True),
    ]
    common = [f"{c.title.lower()} {c.texts[0]}" for c in settings if set(c.places) == {0}]
    columns = [
        text_column("Engine", (r.engine for r in results), "engine", menu=True),
        *if_varied(text_column("Machine", (r.system for r in results), menu=True), *settings),
    ]
    return columns, f"In every row: {', '.join(common)}. " if common else ""


def detail_columns(results: Sequence[Result]) -> list[Column]:
    """How far its outputs were off, how it was converted, and its warnings."""
    codes = (", ".join(notice.code for notice in r.warnings) for r in results)
    return [
        *metric_columns(results, OUTPUT_ERROR),
        text_column("Converter", (r.converter for r in results)),
        text_column("Warnings", codes),
    ]


def date_columns(results: Sequence[Result]) -> list[Column]:
    """Where the rows are of several runs or commits. The first to tell them apart names them."""
    columns = if_varied(
        text_column("Label", (r.label for r in results), "name", menu=True),
        text_column("Commit", map(commit_text, results)),
        text_column("Measured (UTC)", (date_text(r.timestamp) for r in results)),
        text_column("Branch", (r.branch for r in results), menu=True),
    )
    runs = len({date_text(r.timestamp) for r in results})
    first = next((c for c in columns if not c.hidden and len(set(c.places)) >= runs), None)
    return [replace(c, identifies=True) if c is first else c for c in columns]


def run_column(runs: Iterable[Run], *, hidden: bool = True) -> Column:
    """Each row's run, for a menu in the order in which they come.

    A run's name holds all its models, so the filter leaves it alone.
    """
    rows = list(runs)
    names = {key: run_name(run) for key, run in {id(run): run for run in rows}.items()}
    texts = tuple(dict.fromkeys(names.values()))
    place = {key: texts.index(name) for key, name in names.items()}
    places = tuple(place[id(run)] for run in rows)
    hidden = hidden or len(texts) < 2
    return Column("Run", texts, places, "prose", menu=True, hidden=hidden, searched=False)


def origin_columns(results: Sequence[Result]) -> list[Column]:
    """Where the rows are from several machines or times."""
    machines = if_varied(text_column("Machine", (r.system for r in results), menu=True))
    return [*(replace(c, identifies=True) for c in machines), *date_columns(results)]
