"""What annotated images add to a run."""

from inferdyno.features.detection.analysis import detection_outcome, with_detections
from inferdyno.features.detection.passes import score_detectors
from inferdyno.features.detection.render import near_zero_answers
from inferdyno.features.detection.render_page import section
from inferdyno.measuring.feature import Feature
from inferdyno.runner.estimate import call_and_load_s
from inferdyno.runner.hooks import Pass
from inferdyno.store.journal import Journal

_STAGES_S = 0.012


def _scoring_s(journal: Journal) -> float:
    total_s = 0.0
    for index, case in enumerate(journal.plan.cases):
        annotated = journal.plan.workloads[case.workload].annotated
        if annotated and case.scored_as is None and index not in journal.failures:
            call_s, load_s = call_and_load_s(journal, index)
            total_s += annotated.images * (call_s + _STAGES_S) + load_s
    return total_s


FEATURE = Feature(
    before_timing=(Pass(score_detectors, _scoring_s),),
    derive=with_detections,
    outcome=detection_outcome,
    answer=near_zero_answers,
    section=section,
)
