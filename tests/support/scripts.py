"""The script that `tune` writes, for any artifact and target."""

import runpy
from pathlib import Path

from support.engine_contract import INPUTS, OUTPUTS, arrays

from inferdyno.features.tune.export import script_text
from inferdyno.spec.messages import WriteLoader
from inferdyno.spec.target import Target
from inferdyno.spec.workload import Artifact
from inferdyno.worker.discovery import write_loader


def write_script(artifact, target):
    """Beside the model. Returns its path."""
    model = Path(artifact.path)
    text = script_text(model.name, artifact, artifact, write_loader(WriteLoader(artifact, target)))
    assert "inferdyno" not in text
    script = model.with_name("run_model.py")
    script.write_text(text, encoding="utf-8")
    return script


def load_script(artifact, target):
    """The script's `predict`, loaded in this process, where it finds any fake engine."""
    return runpy.run_path(str(write_script(artifact, target)))["load"]()


def reversed_contract(subject):
    """An artifact and a target whose ports are not in the file's order."""
    artifact = Artifact(subject.path, subject.format, subject.stored, INPUTS[::-1], OUTPUTS[::-1])
    return artifact, Target(subject.engine, subject.device, subject.precision, 1, subject.options)


def assert_script_keeps_the_contract(subject):
    """Ports are matched by name, and a call leaves the outputs of the one before alone."""
    predict = load_script(*reversed_contract(subject))
    first, second = predict(arrays(1)), predict(arrays(2))
    subject.assert_outputs(first[::-1], **arrays(1))
    subject.assert_outputs(second[::-1], **arrays(2))
    return predict
