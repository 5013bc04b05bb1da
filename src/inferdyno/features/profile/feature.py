"""What profiling adds to a run."""

from inferdyno.features.profile.analysis.profiles import profile_outcome, with_profiles
from inferdyno.features.profile.passes import profile_cases
from inferdyno.features.profile.render.section import figures, section
from inferdyno.features.profile.render.terminal import show_profiles
from inferdyno.features.profile.render.wording import profile_answers
from inferdyno.measuring.feature import Feature
from inferdyno.runner.hooks import Pass

FEATURE = Feature(
    after_timing=(Pass(profile_cases),),
    derive=with_profiles,
    outcome=profile_outcome,
    answer=profile_answers,
    terminal=show_profiles,
    section=section,
    figures=figures,
)
