"""Which of the user's files are forms of one model, so that one is scored against the other."""

from __future__ import annotations

import math
import re

from inferdyno.spec.workload import Workload
from inferdyno.store.journal import Journal

_FORM = re.compile(
    r"q?u?int[48]|[iuqs]8|(fp|f|bf|float)(16|32)|w8a(8|16)|q|quant(i[sz]ed)?|qdq|ptq|qat|nncf|"
    r"static|dynamic|half|float|full|integer|avx(2|512)|vnni|arm64|model|openvino|"
    r"onnx|ort|tflite|xml|pt2?"
)
"""Words of a file's name that tell how the model is stored, and not which it is."""
_SAME_WORK = 0.05


def _title(workload: Workload) -> str:
    words = re.findall(r"[^\W_]+", workload.model.casefold())
    return "".join(word for word in words if not _FORM.fullmatch(word))


def _takes_the_same(ours: Workload, theirs: Workload) -> bool:
    """In any order and layout, since converters change both."""

    def inputs(workload: Workload) -> list[list[int]]:
        return sorted(sorted(port.shape or ()) for port in workload.source.inputs)

    def setting(workload: Workload) -> object:
        scenario = workload.pipeline and workload.pipeline.scenario
        return scenario and (scenario.image_format, scenario.confidence, scenario.nms)

    return inputs(ours) == inputs(theirs) and setting(ours) == setting(theirs)


def _does_the_same(ours: Workload, theirs: Workload) -> bool:
    """As far as both files say."""
    if ours.flops and theirs.flops and abs(math.log(ours.flops / theirs.flops)) > _SAME_WORK:
        return False
    sides = [[port.shape for port in one.source.outputs] for one in (ours, theirs)]
    if not all(side and None not in side for side in sides):
        return True
    own, other = (sorted(math.prod(shape or ()) for shape in side) for side in sides)
    return own == other


def _is_form_of(lossy: Workload, full: Workload) -> bool:
    titles = _title(lossy), _title(full)
    named_alike = titles[0] == titles[1] or not all(titles)
    return named_alike and _takes_the_same(lossy, full) and _does_the_same(lossy, full)


def float_counterpart(journal: Journal, case: int) -> int | None:
    """For a case of the user's own lossy file, the reference of their fp32 file of that model.

    The two names must be the same but for words such as `int8`, or one have no other words. Their
    inputs, outputs and arithmetic must match, and no other fp32 file may fit as well.
    """
    plan = journal.plan
    own = plan.workload_of(case)
    if own.source.precision == "fp32":
        return None
    found: dict[str, int] = {}
    for index, other in enumerate(plan.cases):
        full = plan.workloads[other.workload]
        if other.reference == index and full.source.precision == "fp32" and _is_form_of(own, full):
            found.setdefault(full.sha256, index)
    return next(iter(found.values())) if len(found) == 1 else None
