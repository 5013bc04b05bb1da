"""What `--sustain` adds to a run."""

from functools import partial

from inferdyno.analysis.evidence import Evidence
from inferdyno.features.sustain.analysis import with_long_use
from inferdyno.features.sustain.passes import sustain_cases, sustaining_s
from inferdyno.features.sustain.render import long_use_answers, show_long_use
from inferdyno.features.sustain.render_page import figures, section
from inferdyno.measuring.feature import Feature
from inferdyno.measuring.summary import summarise
from inferdyno.runner.hooks import Pass
from inferdyno.store.journal import Journal


def _wanted(journal: Journal) -> list[int]:
    """Every sound case; or of a search's, the defaults and whichever is now the pick."""
    sound = journal.sound_cases()
    if journal.plan.goal.search is None:
        return sound
    candidates, best = journal.plan.groups[0], summarise(Evidence(journal)).best
    return [case for case in sound if case in (candidates[0], candidates[best or 0])]


FEATURE = Feature(
    after_timing=(Pass(partial(sustain_cases, wanted=_wanted), sustaining_s),),
    derive=with_long_use,
    answer=long_use_answers,
    terminal=show_long_use,
    section=section,
    figures=figures,
)
