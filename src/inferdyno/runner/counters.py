"""To be written."""

from inferdyno.runner.passes import Pass


def count_cases(work: Pass) -> None:
    """Does nothing unless the plan asks for it."""
