"""Finding engines, built in and plugged in."""

import sys

import pytest
from support.engine_models import run_in

from inferdyno.engines import registry
from inferdyno.host.environments_build import recipe_for
from inferdyno.spec.catalog import NAMES
from inferdyno.spec.errors import UnavailableError


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    record = tmp_path / "plugins-1.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: plugins\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text(
        "[inferdyno.engines]\ngood = good_plugin:Good\nalias = good_plugin:Good\n"
        "broken = broken_plugin:Broken\ntorch = broken_plugin:Broken\n"
    )
    (tmp_path / "good_plugin.py").write_text(
        "from inferdyno.spec.target import Traits\n"
        "class Good: traits = Traits('good', 'json', ('onnx',), '')\n"
    )
    (tmp_path / "broken_plugin.py").write_text("raise SystemExit('no licence')\n")
    monkeypatch.syspath_prepend(tmp_path)


def test_finding_an_adapter_imports_no_vendor_and_scans_nothing():
    script = (
        "import sys\nfrom inferdyno.engines import registry\n"
        f"wanted = [registry.find(name).traits.module for name in {NAMES}]\n"
        "print(*[name for name in [*wanted, 'onnx', 'importlib.metadata'] if name in sys.modules])"
    )
    assert run_in(sys.executable, "-c", script).split() == []


@pytest.mark.parametrize(
    ("engine", "imported", "spared"),
    [
        ("onnxruntime", "onnxruntime", "onnx"),
        ("openvino", "openvino", "openvino_telemetry"),
        ("litert", "ai_edge_litert.interpreter", "ai_edge_litert.compiled_model"),
    ],
)
def test_preparing_imports_only_what_a_cpu_run_needs(engine, imported, spared):
    script = (
        f"import sys\nfrom inferdyno.engines import registry\nregistry.find({engine!r}).prepare()\n"
        f"print({imported!r} in sys.modules, {spared!r} in sys.modules)"
    )
    assert run_in(sys.executable, "-c", script).split() == ["True", "False"]


def test_each_built_in_says_how_to_install_it():
    for name in NAMES:
        traits = registry.find(name).traits
        assert (traits.name, traits.install) == (name, f"inferdyno env add {name}")
        assert recipe_for(name).name == name


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(UnavailableError, match=r"no engine 'ort'.*onnxruntime"):
        registry.find("ort")


@pytest.mark.usefixtures("plugins")
def test_plugins_follow_the_built_ins_and_fail_alone():
    assert registry.names() == [*NAMES, "alias", "broken", "good"]
    with pytest.raises(UnavailableError, match=r"broken.*no licence"):
        registry.find("broken")
    with pytest.raises(UnavailableError, match="calls itself 'good'"):
        registry.find("alias")
    assert registry.find("good").traits.module == "json"
    assert registry.find("torch").traits.module == "torch"
