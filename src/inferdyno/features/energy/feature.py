"""What `--energy` adds to a run."""

from inferdyno.features.energy.analysis import with_energy
from inferdyno.features.energy.passes import meter_cases, metering_s
from inferdyno.features.energy.render import show_energy
from inferdyno.features.energy.render_page import figures, section
from inferdyno.measuring.feature import Feature
from inferdyno.runner.hooks import Pass

FEATURE = Feature(
    after_timing=(Pass(meter_cases, lambda journal: metering_s(journal.plan)),),
    derive=with_energy,
    terminal=show_energy,
    section=section,
    figures=figures,
)
