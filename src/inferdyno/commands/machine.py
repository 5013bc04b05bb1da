"""`inferdyno machine` and `--tune-machine`: the settings that move timings."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from inferdyno.host.sensors import system as systems
from inferdyno.host.tuning import changes
from inferdyno.host.tuning.saved import read_changes, state_file
from inferdyno.render.tuning import tuning_sentences
from inferdyno.spec.errors import UsageError
from inferdyno.spec.plan import Progress
from inferdyno.spec.tuning import MachineSettings, Setting

_ENDINGS = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)]
_MOST_MHZ = 100_000
_RESTORE = "`inferdyno machine restore`"


def _result(settings: Sequence[Setting]) -> MachineSettings:
    return MachineSettings(tuple(settings), str(state_file()))


@contextlib.contextmanager
def _handled(numbers: Sequence[int], handler: Any) -> Iterator[None]:
    """Only the main thread may set handlers."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                if signal.getsignal(number) is not None:
                    stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


def machine_show() -> MachineSettings:
    """Each setting as it is, what `machine_tune` would make it, and any value to restore."""
    return _result(changes.show(systems.this_system()))


def machine_tune(*, gpu_clock: int | None = None) -> MachineSettings:
    """Hold the clocks steady until `machine_restore` or a reboot. Skips what it may not change.

    `gpu_clock` is in MHz. The default is each GPU's own default application clock.
    """
    if gpu_clock is not None and not (isinstance(gpu_clock, int) and 0 < gpu_clock < _MOST_MHZ):
        raise UsageError(f"--gpu-clock is {gpu_clock!r}. Give a clock in MHz, such as 1410.")
    with _handled(_ENDINGS, signal.SIG_IGN):
        return _result(changes.tune(systems.this_system(), gpu_clock))


def machine_restore() -> MachineSettings:
    """Put back the values from before `machine_tune`, or from before a run that crashed."""
    with _handled(_ENDINGS, signal.SIG_IGN):
        return _result(changes.restore(systems.this_system()))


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
    fatal = [number for number in _ENDINGS if signal.getsignal(number) == signal.SIG_DFL]
    with _handled(fatal, signal.default_int_handler):
        try:
            tell(*tuning_sentences(changes.tune(system)))
            yield
        finally:
            with _handled(_ENDINGS, signal.SIG_IGN):  # A second Ctrl-C must not cut this short.
                changed = read_changes(system).keys() - earlier.keys()
                restored = changes.restore(system, keep=earlier) if changed else []
            with contextlib.suppress(OSError):  # The terminal may have hung up.
                tell(*tuning_sentences(restored))
                if any(setting.outcome == "failed" for setting in restored):
                    tell(f"The old values are kept. Try again with {_RESTORE}.")
