import json

import pytest


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write_selector(tmp_path):
    """`write_selector(tree, ranges=..., machine=...)` gives the file."""

    def write(tree, **more):
        path = tmp_path / "selector.json"
        path.write_text(json.dumps({"format": 1, "tree": tree, **more}))
        return path

    return write
