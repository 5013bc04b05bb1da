"""Which row the others' accuracy is scored against."""

from collections.abc import Sequence

from inferdyno.render.cases import target_labels
from inferdyno.spec.results import Result


def are_references(results: Sequence[Result]) -> list[bool]:
    """For each, whether it has no change of its own, and another of its run has one from it."""
    changed = {
        (r.system, r.timestamp, name)
        for r in results
        if r.accuracy and r.accuracy.change is not None
        for name in (r.model, r.accuracy.paired_with)
    }
    return [
        bool(r.accuracy and r.accuracy.change is None)
        and (r.system, r.timestamp, r.model) in changed
        for r in results
    ]


def scored_labels(results: Sequence[Result]) -> list[str]:
    """Target labels that say which is the reference."""
    named = zip(target_labels(results), are_references(results), strict=True)
    return [f"{label} (reference)" if is_it else label for label, is_it in named]
