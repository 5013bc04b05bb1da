"""Puts a pipeline's stages around a model that was loaded bare, so that it can be scored."""

from __future__ import annotations

from inferdyno.spec.messages import AddStages
from inferdyno.worker.session import Session
from inferdyno.worker.stream import PipelineScenario


def add_stages(session: Session, request: AddStages) -> None:
    session.input_files = (*session.input_files, request.feed)
    session.scenario = PipelineScenario(session)
