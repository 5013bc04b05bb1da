"""What a feature may add to a run. Each hook leaves alone a run that is not its concern."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from inferdyno.analysis.evidence import Evidence
from inferdyno.analysis.policy import Policy
from inferdyno.render.blocks import Section
from inferdyno.render.charts.style import Chart
from inferdyno.render.terminal import View
from inferdyno.runner.hooks import Pass
from inferdyno.spec.results import Outcome, Run


@dataclass(frozen=True)
class Feature:
    """A feature's `feature.py` exports one as `FEATURE`."""

    before_timing: tuple[Pass, ...] = ()
    after_timing: tuple[Pass, ...] = ()
    policy: Callable[[Evidence], Policy | None] | None = None
    """Takes the place of the ranking's, in deciding which cases go on and for how long."""
    derive: Callable[[Run, Evidence, Sequence[int]], Run] | None = None
    """Adds its figures. It is also given the index in the plan of each of the run's results."""
    outcome: Callable[[Run, Evidence], Outcome] | None = None
    answer: Callable[[Run], Iterable[str]] | None = None
    """Its sentences on a finished run, with their doubts. Every view shows these and no others."""
    terminal: View | None = None
    """Tables that go before any command's own."""
    section: Callable[[Sequence[Run]], Section] | None = None
    figures: Callable[[Sequence[Run]], Iterable[tuple[str, list[Chart]]]] | None = None
    """The charts that `report` also writes as files, by name."""
