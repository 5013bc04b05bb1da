"""What a run of these tests may go without, and what it must have once it is asked for."""

import os
import shutil
import subprocess
import sys

import pytest
from support.devices import VARIABLE, go_without
from support.places import ROOT

READS_REAL_DATA = "def test_reads(shared_data):\n    assert (shared_data / 'known').exists()\n"


@pytest.mark.parametrize(
    ("flags", "folder", "outcome"),
    [
        ((), "", "1 skipped"),
        (("-m", "not real_data"), "", "1 deselected"),
        (("-m", "real_data"), "", "1 error"),
        ((), "absent", "1 error"),
        (("-m", "real_data"), "elsewhere", "1 passed"),
    ],
)
def test_absent_data_fails_the_tests_that_were_asked_for(tmp_path, flags, folder, outcome):
    clone = tmp_path / "clone"
    (clone / "tests").mkdir(parents=True)
    for name in ("pyproject.toml", "tests/conftest.py"):
        shutil.copy(ROOT / name, clone / name)
    (clone / "tests/test_reads.py").write_text(READS_REAL_DATA)
    (clone / "elsewhere").mkdir()
    (clone / "elsewhere/known").touch()
    variables = {"INFERDYNO_TEST_DATA": folder, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", *flags]
    done = subprocess.run(
        command, cwd=clone, env=os.environ | variables, capture_output=True, text=True
    )
    assert done.stdout.splitlines()[-1].startswith(outcome), done.stdout
    assert ("There is no real test data" in done.stdout) == (outcome[2:] in ("skipped", "error"))


@pytest.mark.parametrize(
    ("required", "device", "outcome"),
    [
        ("", "cpu", pytest.fail),
        ("", "cuda", pytest.skip),
        ("npu cuda", "cuda", pytest.fail),
        ("npu,torch:cuda", "cuda", pytest.fail),
        ("onnxruntime:cuda", "cuda", pytest.skip),
    ],
)
def test_an_absent_device_fails_where_it_is_required(monkeypatch, required, device, outcome):
    monkeypatch.setenv(VARIABLE, required)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception), match="No driver") as ended:
        go_without("torch", device, "No driver.")
    assert ended.type is outcome.Exception
