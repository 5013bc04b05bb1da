"""To be written."""

from inferdyno.runner.passes import Pass


def stream_cases(work: Pass) -> None:
    """Does nothing unless the plan asks for it."""
