"""Results from several machines are set side by side."""

from inferdyno.features.fleet.render_page import figures, section
from inferdyno.measuring.feature import Feature

FEATURE = Feature(section=section, figures=figures)
