"""`inferdyno run`: how fast is this model on each engine here?"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Unpack

from inferdyno.features.run.render_latex import ranking_tables
from inferdyno.host.conditions import is_virtual
from inferdyno.measuring.flags import require_positive
from inferdyno.measuring.inputs import prepare_models
from inferdyno.measuring.measure import Request, measure
from inferdyno.measuring.options import AnyPath, LoadOptions, check_options
from inferdyno.measuring.planner import Planner
from inferdyno.measuring.sources import source_text
from inferdyno.models.functions import as_source
from inferdyno.render.latex import write_run_tables
from inferdyno.spec.errors import UsageError
from inferdyno.spec.plan import Goal, Plan
from inferdyno.spec.results import Run

_GOAL = Goal(usual_processes=12)
_GOAL_UNDER_LOAD = Goal(half_width=0.05, give_up_s=8.0)


def run(
    *models: AnyPath | Any,
    together: bool = False,
    warmup: int | None = None,
    **options: Unpack[LoadOptions],
) -> Run:
    """Measure each model on every target, and rank the targets of each.

    A model is a file, a saved folder, `hf:OWNER/REPO`, `timm:NAME`, `torchvision:NAME`,
    `NAME=FILE,FILE`, a `torch.nn.Module` with `example_inputs`, or your own function, as it is or
    as `FILE.py:NAME`. With none, a built-in ResNet-18 runs. `together` ranks the models against
    one another. `warmup` fixes the number of warm-up calls in each process, which is otherwise
    detected.

    Raises UsageError for bad input, and Interrupted on Ctrl-C. A case that fails is a result.
    """
    settings = check_options(options, LoadOptions)
    require_positive("--warmup", warmup, or_zero=True)
    models = tuple(map(as_source, models))
    if together and (len(models) < 2 or settings.method().load):
        raise UsageError(
            "--together ranks two or more models, one call at a time. Name them, and drop any "
            "--concurrency, --rate or shapes in turn."
        )

    def make_plan(planner: Planner) -> Plan:
        tested = prepare_models(models or [None], settings, planner.writer, functions=True)
        if together and len(tested) > len(models):
            raise UsageError("--together ranks single networks. Add :encoder or :decoder to each.")
        for first, *others in [tested] if together else ([one] for one in tested):
            planner.add_rivals(first, settings, *others)
        method = settings.method(warmup_calls=warmup, canary=is_virtual(), cold_starts=4)
        if method.load:
            return planner.finish(method, _GOAL_UNDER_LOAD)
        return planner.finish(replace(method, fewest_rounds=4, forks=True), _GOAL)

    sources = tuple(map(source_text, models))
    request = Request("run", settings, sources, {"together": bool(together), "warmup": warmup})
    return measure(
        request, make_plan, export=lambda run: write_run_tables(run, ranking_tables(run))
    )
