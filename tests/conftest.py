"""Set-up that every test shares."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

from inferdyno.spec.telemetry import TELEMETRY_OFF

os.environ.update(TELEMETRY_OFF)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Keeps tests out of the user's cache and managed environments."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INFERDYNO_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("INFERDYNO_ENVS", str(tmp_path_factory.mktemp("envs")))
        yield


@pytest.fixture(scope="session")
def shared_data():
    """Other people's real files, which lie beside the checkout and are never committed."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real test data is not beside this checkout")
    return folder
