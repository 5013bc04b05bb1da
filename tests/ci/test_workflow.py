"""The repository's own workflow, which cannot run here."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).resolve().parents[2]
WORKFLOW = (ROOT / ".github/workflows/tests.yml").read_text("utf-8")


def test_it_runs_what_make_test_runs_on_four_systems():
    job = yaml.safe_load(WORKFLOW)["jobs"]["quick"]
    systems = [row["system"] for row in job["strategy"]["matrix"]["include"]]
    assert systems == ["Linux", "Arm Linux", "macOS", "Windows"]
    quick = re.search(r"^test:.*\n.*/(pytest .*)", (ROOT / "Makefile").read_text("utf-8"), re.M)[1]
    assert f"python -m {quick}" in [step.get("run") for step in job["steps"]]


@pytest.mark.skipif(not shutil.which("actionlint"), reason="no actionlint: .ci/run installs it")
def test_actionlint_accepts_it():
    def complaints(text):
        done = subprocess.run(["actionlint", "-"], input=text, capture_output=True, text=True)
        return done.stdout + done.stderr

    assert complaints(WORKFLOW) == ""
    assert "is unknown" in complaints(WORKFLOW.replace("24.04-arm", "24.04-leg"))
