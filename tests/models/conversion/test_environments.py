"""Managed environments, built by the real uv from wheels that the tests write."""

import json
import os
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from inferdyno.features.admin.api import env_add, env_list, env_remove
from inferdyno.host import environments, environments_build, environments_cuda
from inferdyno.host.environments_build import recipe_for
from inferdyno.host.environments_uv import installed_pythons, pip_settings
from inferdyno.spec.errors import UsageError


def write_wheel(folder, name, version, code="", tag="py3-none-any", needs=None):
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-{tag}.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", f"__version__ = {version!r}\n{code}")
        fields = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"
        wheel.writestr(f"{info}/METADATA", fields + (f"\nRequires-Dist: {needs}" if needs else ""))
        wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}")
        wheel.writestr(f"{info}/RECORD", "")


@pytest.fixture(autouse=True)
def wheels(tmp_path, monkeypatch):
    """The only source of packages, and named only in pip's configuration file."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    folder = tmp_path / "wheels"
    folder.mkdir()
    write_wheel(folder, "numpy", "2.0")
    write_wheel(folder, "openvino", "1.0")
    (tmp_path / "pip.conf").write_text(f"[install]\nno-index = true\nfind-links =\n  {folder}\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("INFERDYNO_ENVS", str(tmp_path / "my 环境"))
    return folder


def folders(tmp_path):
    return [path.name for path in (tmp_path / "my 环境").glob("*") if path.is_dir()]


def test_add_list_use_and_remove(tmp_path):
    with ThreadPoolExecutor() as pool:
        added, at_the_same_time = pool.map(env_add, ["openvino==1.0"] * 2)
    assert (added.name, added.packages) == ("openvino-1.0", {"openvino": "1.0", "numpy": "2.0"})
    assert env_list() == (added,) == (at_the_same_time,)
    code = "import openvino; print(openvino.__version__)"
    assert subprocess.check_output([added.python, "-I", "-c", code], text=True) == "1.0\n"
    for spelling in (added.name, added.python, str(tmp_path / "my 环境" / added.name)):
        assert environments.resolve(spelling).python == added.python
    with pytest.raises(UsageError, match="already exists with other contents"):
        env_add("openvino==2.0", name=added.name)
    assert env_remove(added.name) == added
    assert folders(tmp_path) == []
    with pytest.raises(UsageError, match="There are none"):
        env_remove(added.name)


def test_the_command_line_adds_lists_and_removes(cli):
    status, out, _ = cli("env", "add", "openvino==1.0", "--name", "mine", "--json")
    (added,) = json.loads(out)["environments"]
    assert (status, added["name"], added["packages"]["openvino"]) == (0, "mine", "1.0")
    assert "openvino 1.0" in cli("env", "list")[1]
    assert cli("env", "remove", "mine")[0] == 0
    assert "There are none" in cli("env", "list")[1]


@pytest.mark.parametrize(
    ("version", "reason"), [("9.9", "No Python here"), ("2.0", "cannot be imported.*no libfoo")]
)
def test_a_failed_install_leaves_nothing(wheels, tmp_path, version, reason):
    write_wheel(wheels, "openvino", "2.0", "raise ImportError('no libfoo')")
    with pytest.raises(UsageError, match=reason):
        env_add(f"openvino=={version}")
    assert folders(tmp_path) == []


def test_an_interrupted_install_leaves_nothing(tmp_path, monkeypatch):
    def interrupt(folder, _):
        assert folder.is_dir()
        assert env_list() == ()
        raise KeyboardInterrupt

    monkeypatch.setattr(environments_build, "_import_complaint", interrupt)
    with pytest.raises(KeyboardInterrupt):
        env_add("openvino==1.0")
    assert folders(tmp_path) == []


def test_a_release_from_before_numpy_2_gets_numpy_1(wheels):
    check = "import numpy\nassert numpy.__version__ < '2', '_ARRAY_API not found'"
    write_wheel(wheels, "openvino", "0.9", check)
    write_wheel(wheels, "numpy", "1.26")
    assert env_add("openvino==0.9").packages["numpy"] == "1.26"


def test_an_engine_gets_the_image_libraries_that_fit_its_numpy(wheels):
    write_wheel(
        wheels, "openvino", "0.9", "import numpy; assert numpy.__version__ < '2', '_ARRAY_API'"
    )
    write_wheel(wheels, "numpy", "1.26")
    write_wheel(wheels, "pillow", "11")
    write_wheel(wheels, "opencv_python_headless", "4.11")
    write_wheel(wheels, "opencv_python_headless", "4.12", needs="numpy>=2")
    found = environments.installed_versions(environments.resolve(env_add("openvino==0.9").name))
    assert (found["numpy"], found["opencv-python-headless"], found["pillow"]) == (
        "1.26",
        "4.11",
        "11",
    )


def test_an_engine_gets_the_video_library_where_it_has_a_wheel(wheels):
    write_wheel(wheels, "av", "16")
    assert "av" in environments.installed_versions(
        environments.resolve(env_add("openvino==1.0").name)
    )


@pytest.mark.parametrize(
    ("cuda", "name", "wanted"),
    [
        (12, "tensorrt", {"tensorrt-cu12==11.4.0.106", "cuda-python<13"}),
        (13, "tensorrt", {"tensorrt==11.4.0.106", "cuda-python"}),
        (12, "onnxruntime-gpu", {"onnxruntime-gpu[cuda,cudnn]==1.26.0"}),
        (12, "onnxruntime-tensorrt==1.24.4", {"tensorrt-cu12-libs>=10.16,<11"}),
        (13, "onnxruntime-tensorrt", {"tensorrt-cu13-libs>=10.16,<11"}),
        (None, "onnxruntime-openvino", {"openvino==2025.4.1; sys_platform == 'win32'"}),
        (None, "onnxruntime-openvino==1.23.0", {"openvino; sys_platform == 'win32'"}),
    ],
)
def test_a_recipe_has_the_libraries_that_suit_the_driver(monkeypatch, cuda, name, wanted):
    monkeypatch.setattr(environments_cuda, "driver_cuda", lambda: cuda)
    assert wanted <= set(recipe_for(name).requirements)


@pytest.mark.parametrize(
    ("platform", "cuda", "chosen"),
    [("win32", 13, True), ("linux", 12, True), ("linux", 13, False), ("win32", None, False)],
)
def test_pytorch_comes_from_its_own_index_where_pypis_would_miss_the_gpu(
    monkeypatch, platform, cuda, chosen
):
    asked = []

    def run_uv(*arguments, **_):
        asked.extend(arguments)
        return subprocess.CompletedProcess(arguments, 1, "", "error: stop")

    monkeypatch.setattr(environments_cuda, "driver_cuda", lambda: cuda)
    monkeypatch.setattr(environments_cuda, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(environments_build, "installed_pythons", lambda: {(3, 11): "python"})
    monkeypatch.setattr(environments_build, "run_uv", run_uv)
    with pytest.raises(UsageError, match="stop"):
        env_add("torch")
    assert ("--torch-backend=auto" in asked) == chosen


@pytest.mark.parametrize(("cuda", "warned"), [(None, True), (11, True), (12, False)])
def test_a_recipe_for_a_gpu_warns_where_it_will_find_none(cli, monkeypatch, cuda, warned):
    monkeypatch.setattr(environments_cuda, "driver_cuda", lambda: cuda)
    monkeypatch.setattr(environments_build, "build", lambda *_: None)
    monkeypatch.setattr(environments, "resolve", lambda _: environments.own_environment())
    assert ("will find no GPU" in cli("env", "add", "tensorrt")[2]) == warned


def test_a_python_that_has_wheels_is_found(wheels):
    others = list(installed_pythons())[1:]
    if not others:
        pytest.skip("there is only one Python here")
    major, minor = others[0]
    write_wheel(wheels, "openvino", "3.0", tag=f"cp{major}{minor}-none-any")
    version = subprocess.check_output([env_add("openvino==3.0").python, "-V"], text=True)
    assert version.startswith(f"Python {major}.{minor}.")


@pytest.mark.parametrize("name", ["../up", ".hidden", "default", "", "a/b"])
def test_a_name_stays_inside_the_folder(name):
    with pytest.raises(UsageError, match="cannot name an environment"):
        env_add("openvino==1.0", name=name)


@pytest.mark.parametrize("request_text", ["requests", "torch>=2", "torch==--pre", ""])
def test_an_unknown_request_lists_the_choices(request_text):
    with pytest.raises(UsageError, match="one of: onnxruntime, "):
        env_add(request_text)


def test_a_named_version_drops_the_pins_that_were_tested_with_another():
    assert recipe_for("apache_tvm==0.26").requirements[0] == "apache-tvm==0.26"
    assert recipe_for("onnxruntime==1.19.2").requirements == (
        "onnxruntime==1.19.2",
        "numpy",
        "onnx",
    )


def test_pips_variables_win_over_its_files(wheels, monkeypatch):
    assert pip_settings()["find-links"] == str(wheels)
    monkeypatch.setenv("PIP_FIND_LINKS", "elsewhere")
    assert pip_settings()["find-links"] == "elsewhere"


def test_resolve_knows_our_own_environment_and_refuses_the_rest(tmp_path):
    assert environments.resolve("default").python == sys.executable
    for wrong in ("absent", str(tmp_path), str(tmp_path / "pip.conf")):
        with pytest.raises(UsageError, match="not a managed environment"):
            environments.resolve(wrong)
