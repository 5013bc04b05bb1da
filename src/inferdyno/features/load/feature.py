"""Results under load have a section of their own."""

from inferdyno.features.load.render_page import figures, section
from inferdyno.measuring.feature import Feature

FEATURE = Feature(section=section, figures=figures)
