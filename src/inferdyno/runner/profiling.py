"""To be written."""

from inferdyno.runner.passes import Pass


def profile_cases(work: Pass) -> None:
    """Does nothing unless the plan asks for it."""
