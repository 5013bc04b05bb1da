"""The advice for a missing extra."""

import shlex
import sys

import pytest

from inferdyno.host.extras import require
from inferdyno.spec.errors import UsageError


@pytest.mark.skipif(sys.platform == "win32", reason="the command is quoted for cmd.exe")
@pytest.mark.parametrize("installer", [["pip"], ["uv", "pip"]])
def test_the_command_installs_into_the_python_that_lacks_the_extra(monkeypatch, installer):
    monkeypatch.setattr(sys, "executable", "/my tools/python")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: name in installer[:1] or None)
    with pytest.raises(UsageError, match="Reading needs an extra") as raised:
        require("absent_module", "images", "Reading")
    command = shlex.split(str(raised.value).partition("Run: ")[2])
    assert command == ["/my tools/python", "-m", *installer, "install", "inferdyno[images]"]
