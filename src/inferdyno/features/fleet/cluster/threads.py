"""A thread for each machine, with progress and Ctrl-C left to the caller's own thread."""

from __future__ import annotations

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from inferdyno.spec.plan import Progress

_Item = TypeVar("_Item")
_Value = TypeVar("_Value")
_WAKE_S = 0.5
_STOP_S = 10.0


class Threads:
    """`tell` is for the threads. They watch `stopping`, which is set when `map` is interrupted."""

    def __init__(self, progress: Callable[[Progress], None]) -> None:
        self._progress = progress
        self._news: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.tell: Callable[[Progress], None] = self._news.put
        self.stopping = threading.Event()

    def map(self, work: Callable[[_Item], _Value], items: Sequence[_Item]) -> list[_Value]:
        """All at once. An exception in one stops the others, and is raised here."""
        values: dict[int, _Value] = {}

        def run(index: int) -> None:
            try:
                self._news.put((index, work(items[index])))
            except BaseException as error:
                self._news.put(error)

        threads = [threading.Thread(target=run, args=(i,), daemon=True) for i in range(len(items))]
        try:
            for thread in threads:
                thread.start()
            while len(values) < len(items):
                news = None
                with contextlib.suppress(queue.Empty):
                    news = self._news.get(timeout=_WAKE_S)
                if isinstance(news, BaseException):
                    raise news
                if isinstance(news, Progress):
                    self._progress(news)
                elif news is not None:
                    values[news[0]] = news[1]
        except BaseException:
            self.stopping.set()
            deadline = time.monotonic() + _STOP_S
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join(max(0, deadline - time.monotonic()))
            raise
        return [values[index] for index in range(len(items))]
