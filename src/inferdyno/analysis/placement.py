"""What really ran, from an engine's report and its kernels, against what was asked for."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Sequence

from inferdyno.spec.codes import Code
from inferdyno.spec.events import Inspected
from inferdyno.spec.plan import Case, Failure
from inferdyno.spec.results import Actual
from inferdyno.spec.target import Kernel, Notice, Target
from inferdyno.spec.words import count

_NEARLY_ALL = 0.95
_CONVOLUTION = re.compile(r"conv(?!er)|correlation", re.IGNORECASE)


def _kind(device: str) -> str:
    return device.partition(":")[0]


def _uncounted(kernels: Sequence[Kernel]) -> list[Kernel]:
    """The convolutions whose work the engine does not show."""
    return [k for k in kernels if k.precision and not k.macs and _CONVOLUTION.search(k.op)]


def precision_shares(kernels: Sequence[Kernel]) -> dict[str, float]:
    """By multiply-accumulates; by kernels where the model has none, or some are not known."""
    if uncounted := _uncounted(kernels):
        kernels = [*uncounted, *(kernel for kernel in kernels if kernel.macs)]
    weighted = not uncounted and any(kernel.macs for kernel in kernels)
    work: Counter[str] = Counter()
    for kernel in kernels:
        if kernel.precision:
            work[kernel.precision] += kernel.macs if weighted else 1
    return {precision: amount / work.total() for precision, amount in work.items() if amount}


def _is_share_unknown(inspected: Inspected) -> bool:
    kernels = inspected.kernels or ()
    return bool(_uncounted(kernels)) and len(precision_shares(kernels)) > 1


def actual(inspected: Inspected) -> Actual:
    """Kernels outrank the engine's own word, which may only echo a hint."""
    placement, shares = inspected.placement, precision_shares(inspected.kernels or ())
    precision = max(shares, key=shares.__getitem__, default=placement.precision)
    if _is_share_unknown(inspected):
        precision = placement.precision if placement.precision in shares else precision
        shares = {}
    share = shares.get(precision or "")
    return Actual(placement.device, precision, placement.threads, share, placement.delegated_share)


def substitution(case: Case, inspected: Inspected) -> Failure | None:
    """Why a time for this case would stand under a false label, if it would."""
    asked, ran = case.target, actual(inspected)
    if case.artifact and case.artifact.function:  # It chooses its own device.
        return None
    devices = {_kind(kernel.device) for kernel in inspected.kernels or ()}
    if _kind(inspected.placement.device) != _kind(asked.device):
        return Failure("unavailable", f"{asked.engine} ran on {ran.device}, not on {asked.device}.")
    if devices and _kind(asked.device) not in devices:
        elsewhere = " and the ".join(sorted(devices))
        return Failure("unsupported", f"{asked.engine} left every operator on the {elsewhere}.")
    if case.precision_named and not asked.recipe and ran.precision not in (asked.precision, None):
        share = precision_shares(inspected.kernels or ()).get(asked.precision, 0)
        return Failure(
            "unsupported",
            f"{asked.engine} runs this in {ran.precision} on {ran.device}: "
            f"{share:.0%} of the work was in {asked.precision}.",
        )
    return None


def _split(kernels: Sequence[Kernel], device: str) -> Notice | None:
    if len({kernel.device for kernel in kernels}) < 2:
        return None
    pieces = Counter(name for name, _ in itertools.groupby(kernel.device for kernel in kernels))
    parts = []
    for name, its_pieces in pieces.items():
        own = [kernel for kernel in kernels if kernel.device == name]
        known = [kernel.duration_ns for kernel in own if kernel.duration_ns is not None]
        time = f", {sum(known) / 1e6:.3g} ms under the profiler" if known else ""
        parts.append(f"{name} has {count(len(own), 'node')} in {count(its_pieces, 'piece')}{time}")
    operators = sorted({kernel.op for kernel in kernels if _kind(kernel.device) != _kind(device)})
    message = f"The graph is split: {'; '.join(parts)}. Not on {device}: {', '.join(operators)}."
    return Notice(Code.SPLIT_GRAPH, message)


def _thread_notice(asked: Target, used: int | None, cpus: int) -> Notice | None:
    if used is None or used == asked.threads:
        return None
    message = f"The engine used {count(used, 'thread')}, not {asked.threads}"
    if asked.concurrency == 1:
        return Notice(Code.THREADS_CHANGED, f"{message}.")
    if min(used, asked.threads) >= cpus:  # More requests than CPUs gain no more of the machine.
        return None
    return Notice(Code.THREADS_CHANGED, f"{message}, for {asked.concurrency} requests in flight.")


def placement_notices(case: Case, inspected: Inspected, cpus: int) -> list[Notice]:
    """Each way in which what ran differs from what the row's label suggests."""
    asked, ran = case.target, actual(inspected)
    notices = list(inspected.placement.notices)
    if changed := _thread_notice(asked, ran.threads, cpus):
        notices.append(changed)
    if ran.precision not in (asked.precision, None):
        what = f"{asked.precision} ({asked.recipe})" if asked.recipe else asked.precision
        message = f"The model is {what}, but most of it ran in {ran.precision}."
        notices.append(Notice(Code.PRECISION_CHANGED, message))
    elif ran.precision_share is not None and ran.precision_share < _NEARLY_ALL:
        message = f"Only {ran.precision_share:.0%} of the work ran in {ran.precision}."
        notices.append(Notice(Code.MIXED_PRECISION, message))
    if _is_share_unknown(inspected):
        kinds = " and ".join(sorted(precision_shares(inspected.kernels or ())))
        message = f"Layers ran in {kinds}, and the engine does not show how much work each does."
        notices.append(Notice(Code.MIXED_PRECISION, message))
    if split := _split(inspected.kernels or (), asked.device):
        notices.append(split)
    return notices
