"""An environment with the mock engines in it, and ways to run the product there."""

import contextlib
import json
import os
import site
import subprocess
import sys
import time
import venv
from pathlib import Path

import psutil
from support.engine_models import write_onnx

ENGINES = ("A", "B", "C", "D", "Broken")


def make_mock_environment(folder):
    """It sees our own packages, and also prints on start-up as some environments do."""
    venv.create(folder, symlinks=os.name != "nt")
    packages = next(folder.rglob("site-packages"))
    paths = [*site.getsitepackages(), str(Path(__file__).parent)]
    (packages / "ours.pth").write_text(
        "\n".join([*paths, "import sys; print('hello', flush=True)"])
    )
    record = packages / "mock_engines-1.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: mock-engines\nVersion: 1.0\n")
    points = "".join(f"{name.lower()} = mock_engines:{name}\n" for name in ENGINES)
    (record / "entry_points.txt").write_text(f"[inferdyno.engines]\n{points}")
    return str(folder)


def doubling_model(path, factor=2):
    nodes = f"k = Constant<value_float={factor}.0>() y = Mul(x, k)"
    return write_onnx(path, f"g (float[1,64] x) => (float[1,64] y) {{ {nodes} }}")


def mock_flags(environment, **engines):
    """Command-line flags for mocks given as `a={"ms": 2}`."""
    options = [f"{name}:{k}={v}" for name, pairs in engines.items() for k, v in pairs.items()]
    return [
        "--env",
        environment,
        "--engine",
        *engines,
        *(["--option", *options] if options else []),
    ]


def start(*arguments, **more):
    command = [sys.executable, "-m", "inferdyno", *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **more
    )


@contextlib.contextmanager
def holding(cache, runs):
    """Keeps a run under `runs` half done: mocks with `fault=held` wait in its second replicate."""
    hold = Path(cache, "hold")
    hold.parent.mkdir(parents=True, exist_ok=True)
    hold.write_text(str(Path(runs).absolute()))
    try:
        yield
    finally:
        hold.unlink()


def workers_of(controller_pid):
    """By their command lines, which still name the controller once it is gone."""
    found = []
    for process in psutil.process_iter(["cmdline", "status"]):
        words = process.info["cmdline"] or []
        if (
            "inferdyno.worker.main" in words
            and str(controller_pid) in words
            and "--keep" not in words
        ):
            found.append(process)
    return found


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def children_started():
    """The ids of the processes that mocks with `child` have started from this working folder."""
    return [int(pid) for pid in Path("children").read_text().split()]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def events(run_dir, kind):
    lines = (Path(run_dir) / "events.jsonl").read_text().split("\n")[:-1]
    return [event for event in map(json.loads, lines) if event["event"] == kind]


def codes(result):
    return {warning.code for warning in result.warnings}
