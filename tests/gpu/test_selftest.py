"""`selftest --hardware` on the real engines, as a user runs it."""

import json

import pytest


@pytest.mark.large
def test_every_engine_passes_on_the_device(device, cli, tmp_path):
    flags = ("--hardware", "--device", device, "--json", "--run-dir", tmp_path / "run")
    status, out, _ = cli("selftest", *flags)
    report = (tmp_path / "run/hardware.txt").read_text("utf-8")
    checks = {each["engine"]: each["checks"] for each in json.loads(out)["devices"]}
    assert status == 0, report
    has_clock = True if device == "cuda" else None
    assert [check["passed"] for check in checks["torch"]] == [True, True, True, has_clock], report
