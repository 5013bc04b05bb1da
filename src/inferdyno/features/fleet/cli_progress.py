"""Progress with a line for each machine."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator

from rich.console import Console, Group
from rich.live import Live

from inferdyno.render.terminal import plain
from inferdyno.render.wording import rough_time
from inferdyno.spec.plan import Progress

_PLAIN_INTERVAL_S = 30.0


@contextlib.contextmanager
def machines_display() -> Iterator[Callable[[Progress], None]]:
    """Redrawn on a terminal. A log gets a line from each machine now and then."""
    console, started = Console(stderr=True), time.monotonic()
    lines: dict[str, str] = {}
    shown_at: dict[str, float] = {}
    live = Live(console=console, auto_refresh=False, transient=True)

    def update(progress: Progress) -> None:
        machine, now = getattr(progress, "machine", ""), time.monotonic()
        text = f"{machine}: {progress.message}" if machine else progress.message
        if progress.remaining_s is not None:
            text += f"; about {rough_time(progress.remaining_s)} left"
        due = not console.is_terminal and now - shown_at.get(machine, started) > _PLAIN_INTERVAL_S
        if progress.lasting or due:
            console.print(plain(text), soft_wrap=True)
            shown_at[machine] = now
        lines[machine] = "" if progress.lasting else text
        if console.is_terminal:
            live.update(Group(*map(plain, filter(None, lines.values()))), refresh=True)

    with live if console.is_terminal else contextlib.nullcontext():
        yield update
