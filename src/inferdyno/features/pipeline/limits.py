"""A watched pipeline's alerts, and the rows of one that met its timeout."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from inferdyno.features.pipeline.analysis import alerts
from inferdyno.spec.pipeline import Detected, Streamed
from inferdyno.spec.plan import Progress, Reading
from inferdyno.spec.results import ExitStatus, Run
from inferdyno.store.journal import read_journal

_MOST_READINGS = 4096


class AlertMonitor:
    """A progress callback that hands each reading to `watch`, with its alerts."""

    def __init__(
        self,
        progress: Callable[[Progress], None],
        watch: Callable[[Reading], None] | None,
        min_fps: float | None,
    ) -> None:
        self._progress, self._watch, self._min_fps = progress, watch, min_fps
        self._memory_mib: list[float] = []

    def __call__(self, progress: Progress) -> None:
        if isinstance(progress, Reading) and self._watch:
            self._memory_mib.append(progress.memory_mib)
            if len(self._memory_mib) > _MOST_READINGS:
                del self._memory_mib[1::2]
            raised = alerts(progress.fps, self._min_fps, self._memory_mib)
            self._watch(replace(progress, alerts=raised))
        else:
            self._progress(progress)


def timed_out(run: Run, timeout_s: float | None) -> Run:
    """A run that its timeout ended, with each scenario that it cut short marked as such."""
    journal = read_journal(Path(str(run.run_dir)))
    plan = journal.plan
    streamed = {event.case for event in journal.events(Streamed)}
    detected = {event.case for event in journal.events(Detected)}
    reason = f"The timeout of {timeout_s:g} s passed before it finished. Raise it, or add --resume."
    rows = []
    for case, row in zip((c for group in plan.groups for c in group), run.results, strict=True):
        asked = plan.workload_of(case).pipeline
        assert asked is not None
        scored = case in detected or not (asked.annotations or asked.save_images)
        ended = (
            case in journal.failures or row.status == "mismatch" or (case in streamed and scored)
        )
        rows.append(row if ended else replace(row, status="timeout", reason=reason, relative=None))
    return replace(run, results=tuple(rows), exit_status=ExitStatus.NO_RESULT)
