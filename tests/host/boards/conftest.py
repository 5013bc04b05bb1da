"""A board on the loopback address, whose agent runs on Python 3.8 where that is installed."""

import shutil
import sys

import pytest
from support.ssh import Lab, Relay, serving

from inferdyno.host.environments_uv import installed_pythons


@pytest.fixture(scope="session")
def oldest_python():
    return installed_pythons().get((3, 8))


@pytest.fixture(scope="session")
def served_lab(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("ssh"):
        pytest.skip("A board runs Linux, and is reached with OpenSSH's client")
    lab = Lab(tmp_path_factory.mktemp("board") / "lab")
    with serving(lab) as port, Relay(port) as lab.relay:
        lab.configure(pi=lab.relay.port)
        yield lab


@pytest.fixture
def lab(served_lab, oldest_python, monkeypatch):
    """It is `ssh://pi`. Every test must leave nothing running there."""
    for program in served_lab.board_bin.iterdir():
        program.unlink()
    (served_lab.board_bin / "python3").symlink_to(oldest_python or sys.executable)
    served_lab.relay.delay_s = 0
    monkeypatch.setenv("PATH", served_lab.client_path())
    monkeypatch.setattr("inferdyno.measuring.measure.write_page", lambda *_: None)
    yield served_lab
    assert not served_lab.processes()
