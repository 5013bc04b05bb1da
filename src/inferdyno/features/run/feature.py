"""Every model's results are on the page, whichever command measured them."""

from inferdyno.features.run.render import ship_answers
from inferdyno.features.run.render_page import figures, section
from inferdyno.measuring.feature import Feature

FEATURE = Feature(answer=ship_answers, section=section, figures=figures)
