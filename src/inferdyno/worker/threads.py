"""How `Target.threads` is shared among the requests in flight."""

from __future__ import annotations

from dataclasses import replace

from inferdyno.engines import registry
from inferdyno.spec.target import Target


def as_loaded(target: Target) -> Target:
    """With the threads that the engine must be told of, for all requests to use those asked for."""
    engine, requests = registry.find(target.engine), target.concurrency
    if getattr(engine, "shares_threads", False):
        return target
    if getattr(engine, "shares_pool", False):
        return replace(target, threads=max(1, target.threads - requests + 1))
    return replace(target, threads=max(1, target.threads // requests))


def threads_in_all(target: Target, reported: int) -> int:
    """From the engine's own count. Unless it queues them, each request is a thread at least."""
    engine, requests = registry.find(target.engine), target.concurrency
    if getattr(engine, "shares_threads", False):
        return reported
    if getattr(engine, "shares_pool", False):
        return reported + requests - 1
    return reported * requests
