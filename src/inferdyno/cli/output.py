"""Results go to standard output; progress and messages go to standard error."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rich.console import Console, RenderableType
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar
from rich.table import Column

from inferdyno.render.terminal import plain
from inferdyno.render.wording import rough_time
from inferdyno.spec.plan import Progress

_PLAIN_INTERVAL_S = 30.0
_REFRESH_INTERVAL_S = 0.25
_ASCII = str.maketrans({"µ": "u", "±": "~"})


def say(message: str, style: str = "") -> None:
    """One line on standard error, unwrapped so that paths and commands can be copied."""
    Console(stderr=True).print(plain(message, style), soft_wrap=True)


def show(parts: Iterable[RenderableType]) -> None:
    """Tables and sentences."""
    console = Console(highlight=False)
    with console.capture() as captured:
        for part in parts:
            console.print(part)
    text = "".join(f"{line.rstrip()}\n" for line in captured.get().splitlines())
    console.file.write(text if console.encoding.startswith("utf") else text.translate(_ASCII))


def show_json(document: dict[str, Any]) -> None:
    """In ASCII, so that any console can carry it."""
    Console().file.write(json.dumps(document, indent=2, allow_nan=False) + "\n")


@contextlib.contextmanager
def progress_display() -> Iterator[Callable[[Progress], None]]:
    """A bar on a terminal, and an occasional line in a log. Nothing is drawn while a case runs."""
    console = Console(stderr=True)
    message = TextColumn(
        "{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)
    )
    columns = (message, BarColumn(20), TextColumn("{task.fields[left]:>17}"))
    bar = Bar(
        *columns,
        console=console,
        auto_refresh=False,
        transient=True,
        expand=True,
        disable=not console.is_terminal,
    )
    task, started = bar.add_task("", total=1, left=""), time.monotonic()
    shown_at = started

    def update(progress: Progress) -> None:
        nonlocal shown_at
        now, text, remaining_s = (
            time.monotonic(),
            plain(progress.message).plain,
            progress.remaining_s,
        )
        left = "" if remaining_s is None else f"about {rough_time(remaining_s)} left"
        done = 0 if remaining_s is None else (now - started) / (now - started + remaining_s + 1)
        bar.update(task, description=text, completed=done, left=left)
        if progress.lasting:
            console.print(plain(text), soft_wrap=True)
        elif console.is_terminal and (remaining_s is None or now - shown_at > _REFRESH_INTERVAL_S):
            bar.refresh()
            shown_at = now
        elif now - shown_at > _PLAIN_INTERVAL_S:
            console.print(plain(f"{text}; {left}" if left else text), soft_wrap=True)
            shown_at = now

    with bar:
        yield update
