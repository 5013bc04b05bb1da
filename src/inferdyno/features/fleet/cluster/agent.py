"""Answers requests inside a Dask worker. It measures nothing: each job is a process of its own.

A message is a line of JSON, then raw bytes. Dask finds `handle` by its path. That path and the
answer to `hello` stay as they are, so that a mismatch of versions can always be named.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import platform
import shutil
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from inferdyno import __version__
from inferdyno.features.fleet.cluster import chunks
from inferdyno.features.fleet.cluster.job_folder import JobFolder
from inferdyno.host.processes import Child, describe_exit
from inferdyno.store.fleet import MESSAGES, OUTPUT

JOB_MODULE = "inferdyno.features.fleet.job"
_GRACE_S = 5.0
"""For a stopped job to undo what it changed, such as `--tune-machine`."""
_TAIL_BYTES = 4000


@dataclass(frozen=True)
class _Running:
    child: Child
    ended: asyncio.Event
    worker: str


_running: dict[str, _Running] = {}


def encode(fields: dict[str, Any], payload: bytes = b"") -> bytes:
    """One message."""
    return json.dumps(fields).encode() + b"\n" + payload


def decode(message: bytes) -> tuple[dict[str, Any], memoryview]:
    """Undo `encode`."""
    end = message.index(b"\n")
    return json.loads(message[:end]), memoryview(message)[end + 1 :]


def _hello() -> dict[str, Any]:
    return {
        "inferdyno": __version__,
        "dask": sys.modules["distributed"].__version__,
        "host": platform.node(),
    }


def _store(pieces: list[tuple[str, int]], payload: memoryview) -> None:
    for sha256, size in pieces:
        chunks.keep(sha256, payload[:size])
        payload = payload[size:]


def _set_by_nanny(worker: Any) -> list[str]:
    """Such as OMP_NUM_THREADS=1, which would hold an engine to one core."""
    settings = sys.modules["dask"].config.get("distributed.nanny")
    names = [*settings.get("pre-spawn-environ", {}), *settings.get("environ", {}), "PYTHONHASHSEED"]
    return names if worker.nanny else []


def _start(job: str, order: dict[str, Any], worker: Any) -> None:
    """Does nothing to a job that is running, or that has finished and waits to be fetched."""
    place = JobFolder(job)
    if place.finished.exists() or (job in _running and not _running[job].ended.is_set()):
        return
    place.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    place.path.mkdir(exist_ok=True)
    place.order.write_text(json.dumps(order))
    place.progress.unlink(missing_ok=True)
    with place.messages.open("wb") as log:
        # Started from the event loop's thread, which lasts as long as the worker.
        child = Child(sys.executable, JOB_MODULE, [job, *_set_by_nanny(worker)], log=log)
    loop, ended = asyncio.get_running_loop(), asyncio.Event()

    def watch() -> None:
        child.process.wait()
        with contextlib.suppress(RuntimeError):  # The worker may have ended first.
            loop.call_soon_threadsafe(ended.set)

    threading.Thread(target=watch, daemon=True).start()
    _running[job] = _Running(child, ended, worker.id)


async def _ends_within(running: _Running, seconds: float) -> bool:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(running.ended.wait(), seconds)
    return running.ended.is_set()


def _failure(place: JobFolder, status: int) -> str:
    with place.messages.open("rb") as log:
        log.seek(max(0, place.messages.stat().st_size - _TAIL_BYTES))
        last = "".join(log.read().decode(errors="replace").strip().splitlines()[-1:])
    if last.startswith("Error: "):
        return last.removeprefix("Error: ").replace(str(place.files), "")
    return f"Its job {describe_exit(status)}{f': {last}' if status > 0 and last else '.'}"


def _signs_of_life(place: JobFolder, running: _Running) -> dict[str, Any]:
    """A long native call can hold up the pulse, but it uses the processor."""
    signs: dict[str, Any] = {"pulse": [], "progress": None}
    with contextlib.suppress(OSError, psutil.Error):
        signs["pulse"] += psutil.Process(running.child.pid).cpu_times()[:2]
        signs["pulse"].append(place.pulse.stat().st_mtime)
    with contextlib.suppress(OSError, ValueError):
        signs["progress"] = json.loads(place.progress.read_bytes())
    return signs


async def _wait(job: str, seconds: float) -> dict[str, Any]:
    place, running = JobFolder(job), _running.get(job)
    if running and not await _ends_within(running, seconds):
        return {"state": "running", **_signs_of_life(place, running)}
    if place.finished.exists():
        return {"state": "finished"}
    if running is None:
        return {"state": "failed", "reason": "Its job is gone.", "status": None}
    status = running.child.process.returncode
    return {"state": "failed", "reason": _failure(place, status), "status": status}


async def _stop(job: str, within_s: float = _GRACE_S) -> None:
    if running := _running.get(job):
        running.child.process.terminate()
        if not await _ends_within(running, min(within_s, _GRACE_S)):
            running.child.kill()
            await running.ended.wait()


async def stop_jobs(worker: Any) -> None:
    """Before a worker closes. Their folders stay, to be resumed."""
    jobs = [name for name, job in _running.items() if job.worker == worker.id]
    await asyncio.gather(*map(_stop, jobs))


def _result_file(place: JobFolder, name: str) -> Path:
    return {OUTPUT: place.output, MESSAGES: place.messages}.get(name) or chunks.inside(
        place.run, name
    )


def _listing(job: str) -> list[tuple[str, int]]:
    place = JobFolder(job)
    names = [path.relative_to(place.run).as_posix() for path in sorted(place.run.rglob("*"))]
    # The lock and the scratch folder are of use only here.
    paths = {n: _result_file(place, n) for n in (*names, OUTPUT, MESSAGES) if n[0] != "."}
    return [(n, p.stat().st_size) for n, p in paths.items() if p.is_file() and not p.is_symlink()]


def _read(job: str, pieces: list[tuple[str, int, int]]) -> bytes:
    place = JobFolder(job)
    return b"".join(chunks.Span(_result_file(place, n), at, size).read() for n, at, size in pieces)


async def _answer(request: dict[str, Any], payload: memoryview, worker: Any) -> bytes:
    """Work on the disk goes to a thread, so that the worker's heartbeat goes on."""
    match request:
        case {"op": "hello"}:
            return encode(_hello())
        case {"op": "missing", "hashes": hashes}:
            return encode({"hashes": await asyncio.to_thread(chunks.missing, hashes)})
        case {"op": "store", "pieces": pieces}:
            await asyncio.to_thread(_store, pieces, payload)
        case {"op": "start", "job": job, "order": order}:
            _start(job, order, worker)
        case {"op": "wait", "job": job, "seconds": seconds}:
            return encode(await _wait(job, seconds))
        case {"op": "stop", "job": job, "seconds": seconds}:
            await _stop(job, seconds)
        case {"op": "listing", "job": job}:
            return encode({"files": await asyncio.to_thread(_listing, job)})
        case {"op": "read", "job": job, "pieces": pieces}:
            return encode({}, await asyncio.to_thread(_read, job, pieces))
        case {"op": "forget", "job": job}:
            _running.pop(job, None)
            await asyncio.to_thread(shutil.rmtree, JobFolder(job).path, ignore_errors=True)
        case _:
            raise ValueError(f"there is no request {request.get('op')!r}")
    return encode({})


async def handle(message: bytes, dask_worker: Any = None) -> bytes:
    """What `Client.run` calls. Dask fills in `dask_worker`."""
    try:
        return await _answer(*decode(bytes(message)), dask_worker)
    except (OSError, ValueError) as error:
        return encode({"error": str(error)})
