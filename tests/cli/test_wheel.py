"""The built wheel, with no extras, away from the checkout."""

import json
import subprocess
import sys
from pathlib import Path

from support.engine_models import make_environment

from inferdyno.host.environments_uv import run_uv


def test_a_bare_wheel_runs_the_built_in_model(tmp_path):
    built = run_uv("build", "--wheel", "--out-dir", str(tmp_path), str(Path(__file__).parents[2]))
    assert built.returncode == 0, built.stderr
    python = make_environment(tmp_path / "bare", sys.executable, str(next(tmp_path.glob("*.whl"))))
    program = Path(python).with_name("inferdyno")
    output = subprocess.check_output([program, "run", "--time", "0.5", "--json"], cwd=tmp_path)
    document = json.loads(output)
    assert [(row["engine"], row["status"]) for row in document["results"]] == [
        ("onnxruntime", "ok")
    ]
    assert Path(document["run_dir"], "report.html").is_file()
