"""The pass that finds how fast memory can be read, for each thread count that ran on the CPU."""

from __future__ import annotations

from inferdyno.host.environments import own_environment
from inferdyno.host.usage import available_bytes
from inferdyno.host.workers import WorkerError, start_worker
from inferdyno.models.array_files import free_memory_bytes
from inferdyno.runner.hooks import PassContext
from inferdyno.spec.generation import Bandwidth
from inferdyno.spec.machine import ASSUMED_CACHE_MIB
from inferdyno.spec.messages import ReadMemory
from inferdyno.spec.plan import Progress

_CACHES = 16
"""The array is this many times the last-level cache, so that little of it is found there."""
_MOST_BYTES = 4 << 30


def read_bandwidths(work: PassContext) -> None:
    """Does nothing unless a language model is to be picked."""
    journal, plan = work.writer.journal, work.writer.journal.plan
    if plan.goal.max_kl is None:
        return
    site, cases = work.pool.site, (plan.cases[case] for case in journal.sound_cases())
    wanted = {
        case.target.threads: case.environment for case in cases if case.target.device == "cpu"
    }
    free_bytes = site.call(available_bytes) if site.address else free_memory_bytes()
    cache_bytes = 2**20 * (journal.manifest.machine.cache_mib or ASSUMED_CACHE_MIB)
    size_bytes = int(min(_CACHES * cache_bytes, _MOST_BYTES, free_bytes / 4))
    for threads in sorted(wanted.keys() - {event.threads for event in journal.events(Bandwidth)}):
        work.report(Progress("Measuring the memory's bandwidth"))
        log, gb_s = work.writer.logs / "bandwidth.log", None
        place = wanted[threads] if site.address else own_environment()
        try:
            with start_worker(place, log, threads=1, cpus=plan.method.pin) as worker:
                gb_s = worker.ask(ReadMemory(threads, size_bytes), plan.method.case_timeout_s)
        except WorkerError:
            pass  # The share is then not measured.
        work.writer.append(Bandwidth(threads, gb_s))
