"""A set of real requests. A call hands the next one's arrays to the engine, and runs it."""

from __future__ import annotations

import itertools
from dataclasses import replace
from time import monotonic
from typing import Any, Iterable, Iterator, Sequence

import numpy as np

from inferdyno.engines.interface import Arrays, Loaded, declares
from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.messages import SaveRequestOutputs, TimeRequests, Turn
from inferdyno.spec.requests import FEWEST_CHECKED, served_file
from inferdyno.worker import arrays, memory
from inferdyno.worker.session import ModelScenario, Session
from inferdyno.worker.timing import FOREVER_NS, Call, time_calls

_HELD_BYTES = 16 << 20
"""What is kept of the set beyond one slice's needs. It counts in the process's memory."""
_SLICE_BYTES = 64 << 20
_CHECKING_S = 2.0
_CHECKING_BYTES = 64 << 20


def _size(feed: Arrays) -> int:
    return sum(array.nbytes for array in feed.values())


def serving(model: Loaded, feeds: Iterable[Arrays]) -> Call:
    """Each call takes the next feed. Servers may share an iterator."""
    put, run = model.put, model.run

    def serve(queue: Iterator[Arrays]) -> Any:
        # One engine resizes its tensors when given the inputs, and another when it runs.
        return run(put(next(queue)))

    return serve, iter(feeds)


class RequestScenario(ModelScenario):
    """As a model's scenario it repeats request 0, whose steady speed shows a warm-up's end."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        assert session.requests is not None
        self.count, self._varies = session.requests.count, session.requests.varies
        if self._varies and not declares(session.loaded, "takes_any_shape"):
            raise UnsupportedError(
                f"{session.target.engine} fixes the shapes when it loads a model, and the "
                "requests' differ. Give them one length with --dim or --shape."
            )
        self.archive = np.load(session.requests.file)
        self._held: dict[int, Arrays] = {}
        self._seen: set[tuple[int, tuple[Any, ...]]] = set()
        self._served: dict[int, Sequence[int]] = {}
        self._rebind = False

    def checked_call(self) -> Call:
        session = self._session
        if self._rebind:
            session.inputs, self._rebind = session.loaded.put(session.arrays), False
        return super().checked_call()

    def _read(self, number: int) -> Arrays:
        pairs = zip(self._session.source_inputs, self._session.artifact.inputs)
        return {
            port.name: arrays.as_port(
                self.archive[f"{number}/{place}"],
                source,
                replace(port, shape=None) if self._varies else port,
            )
            for place, (source, port) in enumerate(pairs)
        }

    def fetch(self, numbers: Iterable[int]) -> tuple[list[int], list[Arrays]]:
        """These requests, read before any clock starts. Where too large, the first ones recur."""
        wanted = [number % self.count for number in numbers]
        own: dict[int, Arrays] = {}
        size = 0
        for number in dict.fromkeys(wanted):
            if size < _SLICE_BYTES:
                own[number] = self._held.pop(number) if number in self._held else self._read(number)
                size += _size(own[number])
        for number in reversed(list(self._held)):
            size += _size(self._held[number])
            if size > _HELD_BYTES:
                del self._held[number]
        self._held.update(own)
        self._rebind = True
        fitting = itertools.cycle([number for number in wanted if number in own])
        taken = list(itertools.islice(fitting, len(wanted)))
        return taken, [own[number] for number in taken]

    def unseen(self, server: int, feeds: Iterable[Arrays]) -> list[Arrays]:
        """One of each shape that this server has not had yet. Engines compile for a new one."""
        new = []
        for feed in feeds:
            key = (server, tuple(array.shape for array in feed.values()))
            if key not in self._seen:
                self._seen.add(key)
                new.append(feed)
        return new

    def served(self, turn: Turn, numbers: Sequence[int]) -> Turn:
        """Note which request each of a turn's calls served."""
        self._served[turn.start] = numbers[: turn.calls]
        return turn._replace(median_ns=turn.total_ns // turn.calls)

    def save(self, path: str) -> None:
        served = np.full(len(self._session.durations), -1, np.int32)
        for start, numbers in self._served.items():
            served[start : start + len(numbers)] = numbers
        np.save(served_file(path), served)


def scenario_of(session: Session) -> RequestScenario:
    """For a session that has a set."""
    assert isinstance(session.scenario, RequestScenario)
    return session.scenario


def time_requests(session: Session, request: TimeRequests) -> Turn:
    scenario, first, calls = scenario_of(session), request.first, request.calls
    numbers, (before, *feeds) = scenario.fetch(range(first - 1, first + calls))
    if request.warm:
        # Ending on the one before: an engine is quicker on the shape that it has just had.
        warming = [*scenario.unseen(0, feeds), before]
        call = serving(session.loaded, warming)
        session.durations.extend(time_calls(*call, len(warming), FOREVER_NS))
    start = session.noise.read()
    timed = time_calls(*serving(session.loaded, feeds), calls, FOREVER_NS)
    return scenario.served(session.record(timed, start, session.noise.read()), numbers[1:])


def save_outputs(session: Session, request: SaveRequestOutputs) -> None:
    scenario, model = scenario_of(session), session.loaded
    until, size = monotonic() + _CHECKING_S, 0
    for place, number in enumerate(scenario.archive["checked"].tolist()):
        if place >= FEWEST_CHECKED and (monotonic() > until or size > _CHECKING_BYTES):
            break
        _, (feed,) = scenario.fetch([number])
        returned = model.run(model.put(feed))
        session.note_peak()
        outputs = arrays.comparable_outputs(model.get(returned), session.artifact.outputs)
        np.savez(f"{request.stem}-{place:02}.npz", **outputs)  # type: ignore[arg-type]
        size += _size(outputs)
        del returned, outputs
        memory.forget_peak()
