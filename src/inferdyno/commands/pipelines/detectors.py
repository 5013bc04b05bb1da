"""`inferdyno eval` on detectors: their pipelines, on images as they are stored, with mAP."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from inferdyno.commands.measuring import Request, measure
from inferdyno.commands.options import Settings
from inferdyno.commands.pipelines.command import require_image_libraries
from inferdyno.commands.planner import Planner
from inferdyno.spec.pipeline import Pipeline, Scenario
from inferdyno.spec.plan import Plan
from inferdyno.spec.results import Run


def eval_detectors(
    models: Sequence[str], images: Path, annotations: Path, samples: int | None, settings: Settings
) -> Run:
    """Each model at its own size, on `samples` annotated images or on all."""
    require_image_libraries(scoring=True)

    def make_plan(planner: Planner) -> Plan:
        from inferdyno.commands.pipelines.plan import Job, plan_job

        scenarios = [
            Scenario("", model, image_format=None, iterations=20, warmup_runs=2) for model in models
        ]
        shared = Pipeline(scenarios[0])
        job = Job(scenarios, images, shared, annotations, samples, (), settings.time, True)
        return plan_job(planner, job)

    flags = {"data": str(images), "annotations": str(annotations), "samples": samples}
    return measure(Request("eval", settings, tuple(models), flags), make_plan)
