"""`--tune-machine`: holds the settings that move timings for one run, and puts them back."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from inferdyno.host.machine_settings import changes
from inferdyno.host.machine_settings.saved import read_changes
from inferdyno.host.sensors import system as systems
from inferdyno.render.machine_settings import tuning_sentences
from inferdyno.spec.plan import Progress

ENDINGS = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)]
_RESTORE = "`inferdyno machine restore`"


@contextlib.contextmanager
def handling(numbers: Sequence[int], handler: Any) -> Iterator[None]:
    """Only the main thread may set handlers."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                if signal.getsignal(number) is not None:
                    stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


@contextlib.contextmanager
def tuned_for_run(wanted: bool, progress: Callable[[Progress], None]) -> Iterator[None]:
    """Tune, and on every exit undo that. What was tuned beforehand stays so."""
    if not wanted:
        yield
        return

    def tell(*sentences: str) -> None:
        for sentence in sentences:
            progress(Progress(sentence, lasting=True))

    system = systems.this_system()
    earlier = read_changes(system)
    if earlier:
        tell(f"Some settings were tuned before this run, and stay so until {_RESTORE}.")
    fatal = [number for number in ENDINGS if signal.getsignal(number) == signal.SIG_DFL]
    with handling(fatal, signal.default_int_handler):
        try:
            tell(*tuning_sentences(changes.tune(system)))
            yield
        finally:
            with handling(ENDINGS, signal.SIG_IGN):  # A second Ctrl-C must not cut this short.
                changed = read_changes(system).keys() - earlier.keys()
                restored = changes.restore(system, keep=earlier) if changed else []
            with contextlib.suppress(OSError):  # The terminal may have hung up.
                tell(*tuning_sentences(restored))
                if any(setting.outcome == "failed" for setting in restored):
                    tell(f"The old values are kept. Try again with {_RESTORE}.")
