"""What one call is, for each kind of workload."""

from dataclasses import replace
from types import SimpleNamespace
from typing import get_args

from inferdyno.spec.generation import Generation
from inferdyno.spec.pipeline import Pipeline, ScenarioSpec
from inferdyno.spec.workload import Artifact, Kind, Workload
from inferdyno.worker.main import SCENARIOS
from inferdyno.worker.session import ModelScenario


def test_a_workloads_kind_follows_from_what_is_stored_and_has_a_scenario():
    model = Workload("m", "", 0, Artifact("m.onnx", "onnx", "fp32", ()), ())
    others = replace(model, operator="relu"), replace(model, pipeline=Pipeline(ScenarioSpec("s")))
    others += (replace(model, generation=Generation("m", 8, 4)),)
    assert tuple(each.kind for each in (model, *others)) == get_args(Kind)
    assert {*get_args(Kind), "requests", "server"} == set(SCENARIOS)


def test_nothing_stands_between_the_timing_loop_and_a_models_run():
    session = SimpleNamespace(loaded=SimpleNamespace(run=id), inputs="bound")
    assert ModelScenario(session).calls(1) == [(id, "bound")]
