"""Supplies the methods of `Run` that need more than its data."""

from inferdyno.features.generate.render.wording import only_pick
from inferdyno.features.run.render import recommended
from inferdyno.features.tune.render import lacks_interval
from inferdyno.notebook import charts, display, frames
from inferdyno.spec.results import Result, Run
from inferdyno.spec.views import Views


def _pick(run: Run) -> Result | None:
    if run.best is None or not run.finished:
        return recommended(run) or only_pick(run)
    best = run.results[run.best]
    return None if lacks_interval(run, best) else best


class _Views:
    pick = staticmethod(_pick)
    html = staticmethod(display.html)
    results_frame = staticmethod(frames.results_frame)
    calls_frame = staticmethod(frames.calls_frame)
    charts = staticmethod(charts.charts)


VIEWS: Views = _Views()
