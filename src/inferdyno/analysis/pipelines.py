"""To be written."""

from collections.abc import Sequence

from inferdyno.analysis.evidence import Evidence
from inferdyno.spec.results import Run


def with_pipelines(run: Run, evidence: Evidence, cases: Sequence[int]) -> Run:
    """`cases` holds the index in the plan of each of the run's results."""
    return run
