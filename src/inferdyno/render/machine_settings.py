"""What `machine` prints, and what `--tune-machine` says."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rich.console import RenderableType

from inferdyno.render.cases import grouped
from inferdyno.render.terminal import plain, table
from inferdyno.spec.checkup import MachineSettings, Setting

_STYLES = {"tuned": "green", "restored": "green", "skipped": "yellow", "failed": "red"}
_DEVICE_LENGTH = 12


def _merged(settings: Sequence[Setting]) -> list[tuple[str, Setting]]:
    """One for all the CPUs or GPUs that are alike, with a name."""
    named = []
    for setting, (first, *rest) in grouped(settings, lambda s: replace(s, device="")).items():
        unit = "CPUs" if setting.kind == "governor" else "GPUs"
        which = f"{len(rest) + 1} {unit}" if rest else first.device[:_DEVICE_LENGTH]
        named.append((f"{setting.kind} ({which})" if which else setting.kind, setting))
    return named


def _reasons(settings: Sequence[Setting]) -> Iterator[str]:
    names: dict[tuple[str | None, str], list[str]] = {}
    for name, setting in _merged(settings):
        if setting.reason:
            names.setdefault((setting.outcome, setting.reason), []).append(name)
    for (outcome, reason), some in names.items():
        verb = {"skipped": "Skipped ", "failed": "Could not restore "}.get(outcome or "", "")
        yield f"{verb}{', '.join(some)}: {reason}"


def tuning_sentences(settings: Sequence[Setting]) -> Iterator[str]:
    """What was changed, and what was not and why."""
    for outcome in ("tuned", "restored"):
        if done := [
            f"{name} to {s.value}" for name, s in _merged(settings) if s.outcome == outcome
        ]:
            yield f"{outcome.capitalize()} {', '.join(done)}."
    yield from _reasons(settings)


def show_settings(machine: MachineSettings) -> Iterator[RenderableType]:
    """A table, the reasons, and how to undo."""
    acted = any(setting.outcome for setting in machine.settings)
    headers = ("setting", "now", "tuned", "to restore", *(["outcome"] if acted else []))
    grid = table(*headers, text_columns=len(headers))
    for name, setting in _merged(machine.settings):
        cells = [plain(text or "-") for text in (name, setting.value, setting.tuned, setting.saved)]
        outcome = setting.outcome or ""
        grid.add_row(*cells, *([plain(outcome, _STYLES.get(outcome, ""))] if acted else []))
    yield from (grid, "") if grid.rows else (plain("There is nothing to restore."),)
    yield from map(plain, _reasons(machine.settings))
    if any(setting.saved for setting in machine.settings):
        yield plain(f"`inferdyno machine restore` puts back the values in {machine.state_file}")
