"""Generation as a terminal shows it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from string import ascii_uppercase

from rich.console import Group, RenderableType
from rich.text import Text

from inferdyno.features.generate.render import metrics
from inferdyno.features.generate.render.wording import (
    against_pick,
    figures_of,
    lengths_text,
    load_text,
    plainly_placed,
    standing,
)
from inferdyno.render.cases import grouped
from inferdyno.render.metrics import metric_table
from inferdyno.render.terminal import notes_on, plain, run_warnings, target_text
from inferdyno.render.wording import figure, listed
from inferdyno.spec.generation import ENDPOINT
from inferdyno.spec.results import Result, Run

_Names = dict[str, Callable[[Result], Text]]
_STYLES = {"pick": "green", "fastest": "green", "mismatch": "red", "failed": "red"}
_THINKS = 1.05


def _verdict(row: Result) -> Text:
    word = standing(row)
    relative = row.relative if row.engine == ENDPOINT else against_pick(row)
    if relative and word in ("slower", "tied", "unsure"):
        return plain(f"{relative.ratio:.2f}x" + (f" {word}" if relative.verdict == "tied" else ""))
    return plain(word, _STYLES.get(word, "yellow"))


def _names(rows: Sequence[Result]) -> _Names:
    """Only what tells them apart, to keep within 80 columns."""
    names: _Names = {"engine": lambda row: plain(row.engine)}
    if len({row.model for row in rows}) > 1:
        one_engine = len({row.engine for row in rows}) == 1
        names = {"model": lambda row: plain(row.model), **({} if one_engine else names)}
    if any(row.env for row in rows):
        names["env"] = lambda row: plain(row.env or "")
    if len({(row.requested.device, row.requested.threads) for row in rows}) > 1:
        return names | {"ran on": lambda row: plain(target_text(row))}
    return names | {
        "type": lambda row: plain(row.actual.precision or row.requested.precision or "")
    }


def _basis(rows: Sequence[Result]) -> Iterator[Text]:
    own = list(map(figures_of, rows))
    if references := list(dict.fromkeys(one.reference for one in own if one.reference)):
        yield plain(f"KL and the same top token are against {listed(references)}.", "dim")
    if made := list(dict.fromkeys(r.converter.partition(" (")[0] for r in rows if r.converter)):
        yield plain(f"Converted with {listed(made)}.", "dim")
    if found := sorted({one.bandwidth_gb_s for one in own if one.bandwidth_gb_s}):
        yield plain(f"Memory was read at up to {listed(list(map(figure, found)))} GB/s.", "dim")


def _models(rows: Sequence[Result]) -> Iterator[RenderableType]:
    rows = sorted(rows, key=lambda row: -(figures_of(row).decode_tokens_per_s or 0))
    models, first, names = {row.model for row in rows}, rows[0], _names(rows)
    place = "" if "ran on" in names else f", on {first.requested.device} {first.requested.threads}t"
    about = f"{lengths_text(first)} (depth {figures_of(first).depth:,}){place}"
    yield plain(f"{first.model}  " if len(models) == 1 else "", "bold") + plain(about, "not bold")
    speeds = (metrics.DECODE, metrics.DECODE_BOUNDS, metrics.FIRST, metrics.KL, metrics.SAME_TOP)
    yield from (metric_table(rows, names, speeds, time_against_pick=_verdict), "")
    if loaded := [row for row in rows if row.load_ms is not None]:
        costs = (metrics.PREFILL, metrics.GAP, metrics.BANDWIDTH, *metrics.COSTS)
        yield from (metric_table(loaded, names, costs), "")
    yield Group(*_basis(rows), *notes_on([replace(row, converter=None) for row in rows]), "")


def _servers(rows: Sequence[Result]) -> Iterator[RenderableType]:
    """Several are lettered, since their addresses would not fit beside the figures."""
    letters = dict(zip(dict.fromkeys(row.model for row in rows), ascii_uppercase, strict=False))
    names: _Names = {"load": lambda row: plain(load_text(row))}
    rivals = {}
    if len(letters) > 1:
        yield from (plain(f"{letter}  {model}", "bold") for model, letter in letters.items())
        names = {"": lambda row: plain(letters.get(row.model, row.model)), **names}
        rivals = {"reply_against_fastest": _verdict}
    title = f"{rows[0].model}  " if len(letters) == 1 else ""
    yield plain(title, "bold") + plain(lengths_text(rows[0]), "not bold")
    speeds = (metrics.FIRST, metrics.DECODE, metrics.DECODE_BOUNDS, metrics.TOTAL, metrics.REPLY)
    yield from (metric_table(rows, names, speeds, **rivals), "")
    own = map(figures_of, rows)
    thinks = any((one.first_visible_ms or 0) > _THINKS * (one.ttft_ms or 0) for one in own)
    if answered := [row for row in rows if figures_of(row).replies]:
        more = (*([metrics.VISIBLE] if thinks else []), *metrics.SERVED)
        yield from (metric_table(answered, names, more), "")
    yield Group(*notes_on(rows), "")


def show_generation(run: Run) -> Iterator[RenderableType]:
    """Two tables for each length of prompt, then notes."""
    sets = grouped(plainly_placed(run.results), lambda r: (r.engine == ENDPOINT, lengths_text(r)))
    for (served, _), rows in sets.items():
        yield from (_servers if served else _models)(rows)
    yield from run_warnings(run)
