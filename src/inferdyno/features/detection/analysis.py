"""A detector's mAP with its interval, its change from the reference, and its figures by class."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from inferdyno.analysis.evidence import Evidence
from inferdyno.analysis.outputs import LIMITS
from inferdyno.analysis.pairing import float_counterpart
from inferdyno.features.detection.resampling import Halves, change_interval, map_interval, resample
from inferdyno.spec.accuracy import Accuracy, ClassScore
from inferdyno.spec.codes import Code
from inferdyno.spec.pipeline import Detected, is_near_zero
from inferdyno.spec.results import ExitStatus, Outcome, Result, Run
from inferdyno.spec.target import Notice
from inferdyno.stages.precision import Matches, precisions_on
from inferdyno.store.journal import Journal


@dataclass(frozen=True)
class _Scores:
    accuracy: Accuracy
    images: tuple[str, ...] = ()
    halves: Halves | None = None


_KNOWN = weakref.WeakKeyDictionary[Journal, dict[Detected, _Scores]]()
"""A search asks for each of its rows many times."""


def _work_out(journal: Journal, event: Detected) -> _Scores:
    accuracy = Accuracy(event.images, map=event.map, map50=event.map50, figure="map")
    if event.matches is None or event.map is None:
        return _Scores(accuracy)
    *records, names, images = journal.arrays(
        event.matches, *Matches._fields, "categories", "images"
    )
    matches = Matches(*records)
    places, counts = np.unique(matches.wanted["category"], return_counts=True)
    by_class = tuple(
        ClassScore(str(names[place]), int(boxes), float(row.mean()), float(row[0]))
        for place, boxes, row in zip(
            places, counts, precisions_on(matches, len(images)), strict=True
        )
    )
    halves = resample(matches, len(images))
    accuracy = replace(accuracy, by_class=by_class)
    if halves:
        low, high = map_interval(event.map, halves)
        accuracy = replace(accuracy, map_low=low, map_high=high)
    return _Scores(accuracy, tuple(images.tolist()), halves)


def _scores(journal: Journal, event: Detected) -> _Scores:
    known = _KNOWN.setdefault(journal, {})
    if event not in known:
        known[event] = _work_out(journal, event)
    return known[event]


def _paired(own: _Scores, reference: _Scores) -> Accuracy:
    """Unchanged unless both were scored on the same images, as another format may not have been."""
    ours, theirs = own.accuracy, reference.accuracy
    if not own.images or own.images != reference.images or ours.map is None or theirs.map is None:
        return ours
    change = ours.map - theirs.map
    pairs = zip(ours.by_class, theirs.by_class, strict=True)
    by_class = tuple(replace(one, change=one.map - other.map) for one, other in pairs)
    ours = replace(ours, change=change, by_class=by_class)
    if own.halves is None or reference.halves is None:
        return ours
    low, high = change_interval(change, own.halves, reference.halves)
    return replace(ours, change_low=low, change_high=high)


def _event(journal: Journal, case: int | None) -> Detected | None:
    if case is None:
        return None
    other = journal.plan.cases[case].scored_as
    own = case if other is None else other
    return next((event for event in journal.events(Detected) if event.case == own), None)


def _reference(journal: Journal, case: int) -> Detected | None:
    counterpart = float_counterpart(journal, case)
    found = _event(journal, counterpart) or _event(journal, journal.plan.cases[case].reference)
    return found if found and found.map is not None else None


def _cautions(row: Result, event: Detected, reference: Detected | None) -> list[Notice]:
    caution = event.caution
    if is_near_zero(event.map, event.map50) and reference:
        blame = (
            f"mAP is near zero, and the reference's is {reference.map:.3f}, so the conversion or "
            "the precision is at fault."
        )
        caution = caution if is_near_zero(reference.map, reference.map50) else blame
    notices = [Notice(Code.MAP_DOUBTFUL, caution)] if caution else []
    limit = LIMITS.get(row.requested.precision or "", LIMITS["fp32"])
    if event.map is None and row.status != "mismatch" and (row.output_error or 0) > limit:
        message = f"The outputs differ by {row.output_error:.2g}, and no mAP shows what that costs."
        notices.append(Notice(Code.OUTPUTS_UNCHECKED, message))
    return notices


def detected_row(row: Result, journal: Journal, case: int) -> Result:
    """With its mAP, once every image has been scored. Any other row is left as it is."""
    event = None if case in journal.failures else _event(journal, case)
    if event is None:
        return row
    reference = _reference(journal, case)
    notices = [notice for notice in _cautions(row, event, reference) if notice not in row.warnings]
    row = replace(row, warnings=(*row.warnings, *notices))
    if event.map is None:
        return row
    own = _scores(journal, event)
    if reference is None or reference is event:
        return replace(row, accuracy=own.accuracy)
    # One image could not confirm the outputs, and all of them have now been scored.
    warnings = tuple(notice for notice in row.warnings if notice.code != Code.OUTPUTS_UNCHECKED)
    accuracy = _paired(own, _scores(journal, reference))
    if reference.case == float_counterpart(journal, case):
        accuracy = replace(accuracy, paired_with=journal.plan.workload_of(reference.case).model)
    return replace(row, accuracy=accuracy, warnings=warnings)


def _held_to_floor(row: Result, journal: Journal, case: int) -> Result:
    """For a pipeline's `--min-map`, which a row with no mAP does not pass."""
    pipeline = journal.plan.workload_of(case).pipeline
    if pipeline is None or pipeline.min_map is None or row.status != "ok":
        return row
    floor, found = f"--min-map {pipeline.min_map:g}", row.accuracy.map if row.accuracy else None
    if found is None and journal.finished:
        message = f"There is no mAP, so it does not pass {floor}."
    elif found is not None and found < pipeline.min_map:
        message = f"Its mAP of {found:.4f} is below {floor}."
    else:
        return row
    return replace(row, warnings=(*row.warnings, Notice(Code.LOW_MAP, message)))


def with_detections(run: Run, evidence: Evidence, cases: Sequence[int]) -> Run:
    """Each scored detector's accuracy."""
    journal = evidence.journal
    if not journal.events(Detected):
        return run
    rows = (
        _held_to_floor(detected_row(row, journal, case), journal, case)
        for row, case in zip(run.results, cases, strict=True)
    )
    return replace(run, results=tuple(rows))


def detection_outcome(run: Run, evidence: Evidence) -> Outcome:
    """An mAP near zero is no result. A search may try such candidates, if it picks another."""
    if not evidence.journal.events(Detected):
        return Outcome()
    rows = run.results if run.best is None else [run.results[run.best]]
    scores = (row.accuracy for row in rows if row.accuracy)
    hopeless = [is_near_zero(accuracy.map, accuracy.map50) for accuracy in scores]
    if run.command == "pipeline":  # Its frame rates stand without an mAP.
        failed = any(hopeless)
    else:
        failed = all(hopeless) if run.tuning else any(hopeless) or not hopeless
    return Outcome(ExitStatus.NO_RESULT if failed else ExitStatus.FINE)
