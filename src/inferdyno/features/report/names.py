"""The names that a user chooses for what figures and LaTeX tables show."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from inferdyno.render.charts.scatter import with_names_placed
from inferdyno.render.charts.style import Chart
from inferdyno.spec.errors import UsageError
from inferdyno.spec.generation import ENDPOINT
from inferdyno.spec.results import Result, Run

_SHOWN = ("label", "series", "name", "x", "operator", "kind", "leaf", "title", "domain", "values")
"""The keys of a chart's definition under which names are drawn."""


def _server(row: Result) -> tuple[str, str]:
    """The two parts of `llama at host:8000`. The first may be empty."""
    model, joint, address = row.model.rpartition(" at ")
    return model + joint, address


def _whole_words(words: Iterable[str]) -> re.Pattern[str]:
    either = "|".join(map(re.escape, sorted(words, key=len, reverse=True))) or "(?!)"
    return re.compile(rf"(?<![\w.-])(?:{either})(?![\w-]|\.\w)")


class Names:
    """Replaces whole words, the longest first, and notes which it never met."""

    def __init__(self, names: Mapping[str, str]) -> None:
        for old, new in names.items():
            if not old.strip() or not new.strip():
                raise UsageError(f"--name '{old}={new}' lacks a side. Give it as OLD=NEW.")
        self._names, self.unused = dict(names), list(names)
        self._pattern = _whole_words(names)

    def text(self, text: str) -> str:
        """With the new names."""
        return self._pattern.sub(lambda match: self._new(match[0]), text)

    def _new(self, old: str) -> str:
        self.unused = [name for name in self.unused if name != old]
        return self._names[old]

    def chart(self, chart: Chart) -> Chart:
        """Raises UsageError where two of its rows or series would get one name."""
        if not self._names:
            return chart
        title, note = self.text(chart.title), self.text(chart.note)
        spec = self._within(chart.spec, "")
        return with_names_placed(replace(chart, title=title, note=note, spec=spec))

    def _within(self, value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return {inner: self._within(item, inner) for inner, item in value.items()}
        if not isinstance(value, list | tuple):
            return self.text(value) if isinstance(value, str) and key in _SHOWN else value
        renamed = [self._within(item, key) for item in value]
        if key == "domain" and len(set(renamed)) < len(set(value)):
            twice = next(name for name in renamed if renamed.count(name) > 1)
            raise UsageError(f"--name calls two things in one chart '{twice}'. Tell them apart.")
        return renamed

    def _aliases(self, hosts: Iterable[str], noun: str) -> dict[str, str]:
        aliases = {
            host: self._new(host) if host in self._names else f"{noun} {number}"
            for number, host in enumerate(dict.fromkeys(hosts), 1)
        }
        # A chosen name may hold the old one, and must not be renamed again.
        chosen = (alias for host, alias in aliases.items() if host in self._names)
        self._names = {alias: alias for alias in chosen} | self._names
        self._pattern = _whole_words(self._names)
        return aliases

    def without_hosts(self, runs: Sequence[Run]) -> list[Run]:
        """Each machine and server has its chosen name, or else a number, oldest first."""
        systems = (
            system
            for run in reversed(runs)
            for system in (run.machine and run.machine.system, *(r.system for r in run.results))
            if system
        )
        served = (r for run in reversed(runs) for r in run.results if r.engine == ENDPOINT)
        addresses = (_server(row)[1] for row in served)
        alias, servers = self._aliases(systems, "machine"), self._aliases(addresses, "server")

        def hidden(row: Result) -> Result:
            name, address = _server(row)
            model = name + servers[address] if row.engine == ENDPOINT else row.model
            return replace(row, system=alias.get(row.system, ""), model=model)

        return [
            replace(
                run,
                machine=run.machine
                and replace(run.machine, system=alias.get(run.machine.system, "")),
                results=tuple(map(hidden, run.results)),
            )
            for run in runs
        ]
