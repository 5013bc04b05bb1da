"""What `--errors` found, and the way to it from a mismatch in any other run."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from inferdyno.spec.catalog import OWN_FORMATS
from inferdyno.spec.codes import Code
from inferdyno.spec.layer_errors import Errors, Traced
from inferdyno.spec.results import Result, Run
from inferdyno.spec.target import Notice
from inferdyno.store.journal import Journal

POINTER = "To find the layers that add the error, run `inferdyno profile --errors` on it."
_ROUNDING = 1e-5
_TAPS_MAY_MOVE = 0.1
"""Of the error that is to be explained."""
_ONLY_THE_REFERENCE = Notice(
    Code.UNUSED_ARGUMENT,
    "--errors had no effect: the only target is the reference itself. Add another --engine or "
    "--precision, or give a second file as in NAME=fp32.onnx,int8.onnx.",
)


def with_errors(
    run: Run, journal: Journal, cases: Sequence[int], name: Callable[[Result], str]
) -> Run:
    """`cases` has the index in the plan of each result."""
    plan = journal.plan
    if not plan.method.errors:
        rows = (_pointing(row, journal, case) for case, row in zip(cases, run.results, strict=True))
        return replace(run, results=tuple(rows))
    if cases and all(plan.cases[case].reference == case for case in cases):
        return replace(run, warnings=(*run.warnings, _ONLY_THE_REFERENCE))
    events = {event.case: event for event in journal.events(Traced)}
    found = (
        _errors(
            number, name(run.results[number]), events[case], plan.workload_of(case).made_up_inputs
        )
        for number, case in enumerate(cases)
        if case in events
    )
    return replace(run, errors=tuple(found))


def _errors(result: int, name: str, event: Traced, made_up_inputs: bool) -> Errors:
    return Errors(
        result,
        name,
        event.status,
        event.reason,
        tuple(sorted(event.layers, key=lambda x: -(math.inf if x.added is None else x.added))),
        event.samples,
        made_up_inputs,
        event.output_error,
        event.tap_error,
        (*_tap_notice(event), *event.notices),
    )


def _tap_notice(event: Traced) -> Iterator[Notice]:
    if (event.tap_error or 0) > max(_ROUNDING, _TAPS_MAY_MOVE * (event.output_error or 0)):
        yield Notice(
            Code.TAPS_CHANGE_OUTPUTS,
            f"Exposing its tensors moved the engine's outputs by {event.tap_error:.2g}, so these "
            "may not be the errors of the kernels that were timed.",
        )


def _pointing(row: Result, journal: Journal, index: int) -> Result:
    """Only where a model's outputs differ from its reference's, and both sides can be opened."""
    if row.status != "mismatch" or index in journal.failures or row.operator:
        return row
    case, source = journal.plan.cases[index], journal.plan.workload_of(index).source
    if case.artifact is None or case.reference in (None, index, *journal.failures):
        return row
    tapped = case.target.engine in OWN_FORMATS or case.artifact.format == "onnx"
    helps = tapped and source.format in OWN_FORMATS.values()
    return replace(row, reason=f"{row.reason} {POINTER}") if helps else row
