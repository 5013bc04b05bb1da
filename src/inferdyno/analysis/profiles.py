"""A run's profiles: those read from files, and those measured here."""

from collections.abc import Sequence
from dataclasses import replace

from inferdyno.analysis.evidence import Evidence
from inferdyno.spec.profiles import ProfileRead
from inferdyno.spec.results import ExitStatus, Run


def with_profiles(run: Run, evidence: Evidence, cases: Sequence[int]) -> Run:
    """`cases` holds the index in the plan of each of the run's results."""
    read = tuple(event.profile for event in evidence.journal.events(ProfileRead))
    if read and not cases:
        usable = any(profile.status == "ok" for profile in read)
        run = replace(run, exit_status=ExitStatus.FINE if usable else ExitStatus.NO_RESULT)
    return replace(run, profiles=read)
