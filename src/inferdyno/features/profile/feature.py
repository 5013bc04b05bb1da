"""What profiling adds to a run."""

from inferdyno.features.profile.analysis.profiles import profile_outcome, with_profiles
from inferdyno.features.profile.passes import profile_cases
from inferdyno.features.profile.passes_errors import estimate_s, trace_cases
from inferdyno.features.profile.render.errors import error_answers
from inferdyno.features.profile.render.section import figures, section
from inferdyno.features.profile.render.terminal import show_profiles
from inferdyno.features.profile.render.wording import profile_answers
from inferdyno.measuring.feature import Feature
from inferdyno.runner.hooks import Pass

FEATURE = Feature(
    after_timing=(Pass(profile_cases), Pass(trace_cases, estimate_s)),
    derive=with_profiles,
    outcome=profile_outcome,
    answer=lambda run: [*profile_answers(run), *error_answers(run)],
    terminal=show_profiles,
    section=section,
    figures=figures,
)
