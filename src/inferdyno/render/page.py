"""report.html: one offline file for any mix of runs."""

import base64
import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import jinja2

from inferdyno.render.blocks import Block, Charts, Choice, Section, Table
from inferdyno.render.cases import common_words, date_text, moment
from inferdyno.render.cautions import cautions
from inferdyno.render.charts.style import Chart
from inferdyno.render.origins import origins_text
from inferdyno.render.payloads import Payloads, shared_json
from inferdyno.render.provenance import provenance
from inferdyno.render.rankings import numbered, run_name
from inferdyno.render.vega_script import vega_script
from inferdyno.render.wording import listed
from inferdyno.spec.generation import ENDPOINT
from inferdyno.spec.results import Run
from inferdyno.spec.words import count

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = (
    "dom", "view", "filter", "cells", "rows", "tables", "csv", "specs", "charts", "tips", "images",
    "print", "page",
)  # fmt: skip
"""They become one script, in this order."""
_NAMED_IN_TITLE = 2
_RUNS_ANSWERED = 3

Maker = Callable[[Sequence[Run]], Section]


class _Lead(NamedTuple):
    """The chart beside the answer, and its section's words for the filter."""

    chart: Chart
    about: str


def page_html(
    runs: Sequence[Run],
    answered: Sequence[Run],
    makers: Sequence[Maker],
    cache: Path,
) -> str:
    """Each of `makers` gets the runs newest first. Empty blocks and sections are dropped.

    The page opens with the answers of `answered`, beside the first chart of the first one's
    command. `cache` is a folder for the chart library, which takes two seconds to bundle.
    """
    ordered = newest_first(runs)
    warnings = cautions(ordered)
    built = [*(make(ordered) for make in makers), warnings.section, provenance(ordered)]
    first = answered[0] if answered else None
    alike = [run for run in ordered if first and first.started and run.command == first.command]
    is_mix = 0 < len(alike) < len(ordered)
    lead = _lead(built, (make(alike) for make in makers) if is_mix else built)
    sections = [
        replace(section, blocks=blocks)
        for section in built
        if (blocks := filled([_without(block, lead) for block in section.blocks]))
    ]
    earlier = [run for run in answered[_RUNS_ANSWERED:] if run.started]
    payloads = Payloads()
    scripts = [vega_script(cache), "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)]
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string(_asset("page.html.jinja")).render(
        title=_title(ordered),
        summary=_summary(ordered),
        answers=[run for run in answered if run not in earlier],
        source=run_name if len(answered) > 1 else None,
        earlier_answers=earlier,
        finished=all(run.finished for run in runs),
        cautions=warnings.counts,
        doubts=warnings.doubts,
        lead=lead,
        about=common_words(result for run in runs for result in run.results),
        sections=sections,
        stash=payloads.stash,
        payloads=payloads.stashed,  # Read last, once every table and chart has been stashed.
        data=shared_json({result.engine for run in runs for result in run.results}),
        style=_asset("page.css") + _asset("print.css"),
        scripts=scripts,
        script_hashes=" ".join(map(_policy_hash, scripts)),
    )


def newest_first(runs: Sequence[Run]) -> list[Run]:
    """Undated runs come last."""
    dated = [(when, run) for run in runs if (when := moment(run.started))]
    dated.sort(key=lambda pair: pair[0], reverse=True)
    return [*(run for _, run in dated), *(run for run in runs if not moment(run.started))]


def opened(blocks: Iterable[Block]) -> Iterator[Block]:
    """In order, with every option of each menu."""
    for block in blocks:
        if isinstance(block, Choice):
            yield from opened(option for _, option in block.options)
        else:
            yield block


def _charts(sections: Iterable[Section]) -> Iterator[_Lead]:
    for section in sections:
        for block in opened(section.blocks):
            if isinstance(block, Charts):
                yield from (_Lead(chart, section.about) for chart in block.charts)


def _lead(built: Sequence[Section], of_command: Iterable[Section]) -> _Lead | None:
    """The command's first chart. A trend is the whole page's, which other commands add to."""
    first = next(_charts(of_command), None)
    if first is None or not first.chart.title.startswith("Trend: "):
        return first
    return next((one for one in _charts(built) if one.chart.title == first.chart.title), first)


def _without(block: Block, lead: _Lead | None) -> Block:
    """The lead is not shown twice, unless a menu would have a gap without it."""
    match filled([block]):
        case [Charts(charts=charts)] if lead:
            return Charts([chart for chart in charts if chart != lead.chart])
    return block


def filled(blocks: Sequence[Block]) -> list[Block]:
    """Drops empty blocks and columns, and unwraps a menu of one."""
    kept: list[Block] = []
    for block in blocks:
        match block:
            case Table(columns=columns):
                held = [c for c in columns if c.texts or (c.places and c.kind == "number")]
                if any(not column.hidden for column in held):
                    kept.append(replace(block, columns=held))
            case Choice(options=options):
                left = [(name, one) for name, option in options for one in filled([option])]
                names, ones = numbered([name for name, _ in left]), [one for _, one in left]
                menu = Choice(block.label, list(zip(names, ones, strict=True)))
                kept += [menu] if len(ones) > 1 else ones
            case Charts(charts=charts) if not charts:
                pass
            case _:
                kept.append(block)
    return kept


def _title(runs: Sequence[Run]) -> str:
    results = [result for run in runs for result in run.results]
    nouns = {
        r.model: "server" if r.engine == ENDPOINT else "model"
        for r in results
        if r.operator is None
    }
    subjects = list(nouns)
    if len(subjects) > _NAMED_IN_TITLE:
        subjects = [count(total, noun) for noun, total in Counter(nouns.values()).items()]
    if any(result.operator is not None and result.library is None for result in results):
        subjects.append("operators" if subjects else "Operators")
    if any(result.library for result in results):
        subjects.append("convolutions" if subjects else "Convolutions")
    systems = sorted({result.system for result in results})
    where = listed(systems) if len(systems) <= _NAMED_IN_TITLE else f"{len(systems)} machines"
    return f"{listed(subjects)} on {where}" if results else _title_without_results(runs)


def _title_without_results(runs: Sequence[Run]) -> str:
    names = [profile.name for run in runs for profile in run.profiles]
    if names:
        return listed(names) if len(names) <= _NAMED_IN_TITLE else count(len(names), "profile")
    return "A convolution selector" if any(run.selector for run in runs) else "No results"


def _summary(runs: Sequence[Run]) -> str:
    days = sorted({date[:10] for run in runs if (date := date_text(run.started))})
    cpus = {run.machine.cpu if run.machine and run.results else None for run in runs}
    results = sum(len(run.results) for run in runs)
    parts = (
        origins_text(runs),
        count(len(runs), "run") if len(runs) > 1 else None,
        count(results, "result") if results else None,
        cpus.pop() if len(cpus) == 1 else None,
        " to ".join(dict.fromkeys(days[:1] + days[-1:])),
    )
    return " · ".join(filter(None, parts))


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _policy_hash(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
