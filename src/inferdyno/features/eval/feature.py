"""What scored samples add to a run."""

from inferdyno.features.eval.analysis import accuracy_outcome, with_accuracy
from inferdyno.features.eval.passes import score_cases
from inferdyno.features.eval.render.section import figures, section
from inferdyno.features.eval.render.wording import accuracy_answers
from inferdyno.measuring.feature import Feature
from inferdyno.runner.estimate import call_and_load_s
from inferdyno.runner.hooks import Pass
from inferdyno.store.journal import Journal

_SAMPLE_S = 0.005


def _scoring_s(journal: Journal) -> float:
    total_s = 0.0
    for index, case in enumerate(journal.plan.cases):
        samples = journal.plan.workloads[case.workload].samples
        scored = case.role == "result" and case.scored_as is None and index not in journal.failures
        if samples and scored:
            call_s, load_s = call_and_load_s(journal, index)
            total_s += samples.count * (call_s + _SAMPLE_S) + load_s
    return total_s


FEATURE = Feature(
    before_timing=(Pass(score_cases, _scoring_s),),
    derive=with_accuracy,
    outcome=accuracy_outcome,
    answer=accuracy_answers,
    section=section,
    figures=figures,
)
