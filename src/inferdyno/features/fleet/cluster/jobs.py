"""One job on one machine, as the client sees it: send, start, follow, fetch."""

from __future__ import annotations

import contextlib
import shutil
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from inferdyno.features.fleet.cluster.chunks import CHUNK_BYTES, Bundle, batches, inside
from inferdyno.features.fleet.cluster.threads import Threads
from inferdyno.features.fleet.cluster.transport import Link, MachineError
from inferdyno.spec.fleet import MachineProgress, Member, Order
from inferdyno.spec.plan import Progress

MAX_FILES = 200_000
"""In either direction, for one job."""
_POLL_S = 2.0
_HASHES_A_REQUEST = 5000
# However many machines there are, only this many messages of file contents are in memory.
_TRANSFERS = threading.BoundedSemaphore(4)
_Shape = TypeVar("_Shape")


class StoppedError(MachineError):
    """The user interrupted the run."""


@dataclass(frozen=True)
class State:
    """A job's. `status` is the exit status of one that failed."""

    state: Literal["running", "finished", "failed"]
    pulse: tuple[float, ...] = ()
    progress: Progress | None = None
    reason: str | None = None
    status: int | None = None


def checked(value: object, shape: type[_Shape]) -> _Shape:
    """What another machine said, as the type that it should have."""
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise MachineError(f"Its answer made no sense ({error}).") from error


def _mib(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB"


class Remote:
    """Every method blocks, and raises MachineError within the link's timeout of a fault."""

    def __init__(self, link: Link, member: Member, job: str, threads: Threads) -> None:
        self._link, self._member, self._job, self._threads = link, member, job, threads

    def _ask(self, op: str, payload: bytes = b"", **fields: Any) -> tuple[Any, memoryview]:
        if self._threads.stopping.is_set() and op != "stop":
            raise StoppedError("It was interrupted.")
        return self._link.ask(self._member.address, op, payload, job=self._job, **fields)

    def tell(self, message: str, remaining_s: float | None = None, lasting: bool = False) -> None:
        """Progress, under the machine's name."""
        self._threads.tell(MachineProgress(message, remaining_s, lasting, self._member.name))

    def send(self, bundle: Bundle) -> None:
        """The chunks that the machine lacks."""
        hashes, wanted = list(bundle.spans), set()
        for start in range(0, len(hashes), _HASHES_A_REQUEST):
            answer, _ = self._ask("missing", hashes=hashes[start : start + _HASHES_A_REQUEST])
            wanted |= checked(answer.get("hashes"), set[str])
        sizes = {sha256: span.size for sha256, span in bundle.spans.items() if sha256 in wanted}
        sent, total = 0, sum(sizes.values())
        for batch in batches(sizes.items()):
            self.tell(f"Sent {_mib(sent)} of {_mib(total)}")
            with _TRANSFERS:
                pieces = [(sha256, sizes[sha256]) for sha256 in batch]
                self._ask("store", b"".join(bundle.spans[h].read() for h in batch), pieces=pieces)
            sent += sum(size for _, size in pieces)
        if total >= CHUNK_BYTES:
            self.tell(f"Sent {_mib(total)}.", lasting=True)

    def run(self, order: Order) -> State:
        """Start the job, or go on with it, and wait for its end."""
        try:
            self._ask("start", order=msgspec.to_builtins(order))
            return self._follow()
        except StoppedError:
            self._stop()
            raise

    def _stop(self) -> None:
        with contextlib.suppress(MachineError):
            self._ask("stop", seconds=self._link.timeout_s / 2)

    def _follow(self) -> State:
        timeout_s = self._link.timeout_s
        last, alive_at = State("running"), time.monotonic()
        while True:
            state = checked(self._ask("wait", seconds=min(_POLL_S, timeout_s / 4))[0], State)
            if state.state != "running":
                return state
            if state.progress and state.progress != last.progress:
                news = state.progress
                self.tell(news.message, news.remaining_s, news.lasting)
            if state.pulse != last.pulse:
                alive_at = time.monotonic()
            elif time.monotonic() - alive_at > timeout_s:
                reason = f"Its job gave no sign of life for {timeout_s:g} s, and was stopped."
                self.tell(reason, lasting=True)
                self._stop()
                return State("failed", reason=reason)
            last = state

    def _pieces(self, files: dict[str, int]) -> Iterator[tuple[tuple[str, int, int], int]]:
        for name, size in files.items():
            for offset in range(0, size or 1, CHUNK_BYTES):
                length = min(CHUNK_BYTES, size - offset)
                yield (name, offset, length), length

    def _download(self, folder: Path) -> None:
        listing = self._ask("listing")[0].get("files")
        files = dict(checked(listing, list[tuple[str, Annotated[int, msgspec.Meta(ge=0)]]]))
        total = sum(files.values())
        if len(files) > MAX_FILES or total > shutil.disk_usage(folder).free:
            raise MachineError(
                f"Its results, {len(files):,} files of {_mib(total)}, are more than fit here."
            )
        paths = {name: inside(folder, name) for name in files}
        for batch in batches(self._pieces(files)):
            with _TRANSFERS:
                _, data = self._ask("read", pieces=batch)
                if len(data) != sum(length for *_, length in batch):
                    raise MachineError("Its results changed while they were being fetched.")
                for name, offset, length in batch:
                    paths[name].parent.mkdir(parents=True, exist_ok=True)
                    with paths[name].open("ab" if offset else "xb") as file:
                        file.write(data[:length])
                    data = data[length:]

    def fetch(self, folder: Path) -> None:
        """Replace `folder` with the job's run folder. Only plain files inside it are written."""
        incoming = folder.with_name(f".{folder.name}")
        try:
            shutil.rmtree(incoming, ignore_errors=True)
            incoming.mkdir(parents=True)
            self._download(incoming)
            shutil.rmtree(folder, ignore_errors=True)
            incoming.rename(folder)
        except (OSError, ValueError) as error:
            raise MachineError(f"Its results could not be kept: {error}.") from error
        finally:
            shutil.rmtree(incoming, ignore_errors=True)

    def forget(self) -> None:
        """Remove the job's folder from the machine. One that is left goes after two weeks."""
        with contextlib.suppress(MachineError):
            self._ask("forget")
