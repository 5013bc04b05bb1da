"""Runs the manual's commands, page by page and in order, on tiny stand-ins for the user's files.

A command that cannot be run is reported as skipped, with its reason.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from support.engine_models import write_onnx
from support.labelled import colour_model, write_images
from support.manual import lines_in
from support.pipelines import SQUARES, filter_model, red_finder, red_squares
from support.places import ROOT
from support.profile_files import DRP_TABLE, NVPROF_SUMMARY, ORT_TRACE, TRT_PROFILE
from support.repositories import BENCH, commit, git, work_of
from support.tflite_models import Graph

import inferdyno

PAGES = sorted([*ROOT.glob("docs/**/*.md"), *ROOT.glob("benchmarks/**/*.md")])
SHIPPED_SCRIPT = r"python \S+/run_model\.py$"
NOT_RUN = {
    r"^sudo | machine (tune|restore)| --tune-machine": "It changes this machine's settings.",
    r" fleet (?!init|run --local)": "It names other machines. test_lab.py uses loopback.",
    r"\b(hf|timm|torchvision):": "It downloads a model.",
    r" MODEL\b": "MODEL stands for models that are downloaded.",
    r"\.gguf\b": "It needs llama.cpp and a language model, as generate's own tests have.",
    r" --endpoint ": "It needs a server. generate's own tests start mocks.",
    r" --on ssh:": "It names another machine. tests/host/boards uses loopback.",
    r" --hardware": "It takes no cap on its time. tests/gpu/test_selftest.py runs it.",
    r" --watch": "It runs until Ctrl-C.",
    r"iree": "It builds the example plugin, as test_the_example_plugin does.",
    rf"^(?!inferdyno |{SHIPPED_SCRIPT})": "It is another program's command.",
}
MEASURING = (
    "run",
    "compare",
    "history",
    "tune",
    "eval",
    "pipeline",
    "profile",
    "ops",
    "selftest",
    "sweep",
)
CPUS = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else [0]
CUT_DOWN = {
    r"resnet34 yolov4-tiny": "--C 2 4 8 --HW 6 8 --K 2 4 --RS 3 --library onnxruntime openvino",
    r"vgg16": "4_8_4_3 --library onnxruntime openvino",
    r"(conv pick .*)model\.onnx": r"\1yolo.onnx",
    r"a\.onnx(.b\.tflite)": r"twin.onnx\1",
    r"net=\S+": "net=twin.onnx,b.tflite",
    r"^ops(?!.* (-op|--operators|--dry-run))": "ops -op relu",
    r"conv matmul": "relu",
    r"static mixed": "static dynamic",  # The model has one layer, so nothing to mix.
    r"--streams[ \d]+": "--streams 2 ",
    r"--trials \d+": "--trials 1",
    r"--time \d+": "",
    r"--rate 10 20 40": "--rate 200 400",
    r"--input-data images/": "--input-data val",
    r"--sustain \d+": "--sustain 0.5",
    r"--pin( \d+)+": f"--pin {CPUS[0]}",
    r"/path/to/\S*venv": ".venv",
    r" *[|>].*": "",
}


def reason_not_to_run(line):
    return next((reason for words, reason in NOT_RUN.items() if re.search(words, line)), None)


def runnable(page):
    return [line for line in lines_in(page) if not reason_not_to_run(line)]


def pages_and_skipped_commands():
    for page in PAGES:
        name = page.relative_to(ROOT).as_posix()
        if runnable(page):
            yield pytest.param(runnable(page), id=name)
        for line in lines_in(page):
            if reason := reason_not_to_run(line):
                skip = pytest.mark.skip(reason=f"{name}: `{line}`. {reason}")
                yield pytest.param([line], id=f"{name}: {line}", marks=skip)


def write_models():
    folders = ("models-main", "models-branch", "base/models", "branch/models")
    for name in ("model", "old", "new", *(f"{folder}/m" for folder in folders)):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        colour_model(Path(f"{name}.onnx"))
    for name in ("a", "b", "yolo", "yolov8n"):
        red_finder(Path(f"{name}.onnx"))
    filter_model(Path("detr.onnx"))
    write_onnx(Path("bert.onnx"), "g (float[1,sequence] x) => (float[1,sequence] y) {y = Relu(x)}")


def write_twins():
    """One model in two formats."""
    write_onnx(Path("twin.onnx"), "g (float[1,8] x) => (float[1,8] y) { y = Add(x, x) }")
    graph = Graph()
    x, y = (graph.tensor(name, (1, 8)) for name in "xy")
    graph.operator("ADD", [x, x], [y], "AddOptions")
    graph.save(Path("b.tflite"), [x], [y])


def write_data():
    write_images(Path("val"), each=8)
    np.savez("samples.npz", x=np.random.default_rng(0).random((4, 3, 16, 16), np.float32))
    red_squares(Path("photos"))
    shutil.move(red_squares(Path("val2017")), "instances_val2017.json")
    red_squares(Path("yolo-set")).with_name("cut.jpg").unlink()
    for name, (left, top) in SQUARES.items():
        label = f"0 {(left + 16) / 128} {(top + 16) / 64} 0.25 0.5"
        Path("yolo-set", name).with_suffix(".txt").write_text(label)
    Path("data.yaml").write_text("val: yolo-set\nnames: [red]\n")
    video = cv2.VideoWriter("street.mp4", cv2.VideoWriter_fourcc(*"mp4v"), 10, (64, 48))
    for _ in range(5):
        video.write(np.zeros((48, 64, 3), np.uint8))
    video.release()
    scenario = {"model_type": "yolo", "resolution": {"width": 64, "height": 64}, "iterations": 5}
    texts = {
        "config.json": json.dumps(
            {"test_images_path": "photos", "model_paths": {"yolo": "a.onnx"}}
        ),
        "scenarios.json": json.dumps({"scenarios": [scenario]}),
        "profile_table.txt": DRP_TABLE,
        "onnxruntime_profile.json": ORT_TRACE,
        "trtexec_profile.json": TRT_PROFILE,
        "tx2-logs/cudnn/nvprof_comp_8_8_8_3.txt": NVPROF_SUMMARY,
    }
    for name, text in texts.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def write_repository():
    bench = f"{BENCH}\nold = new = setup\n"
    commit({"bench.py": bench, "shop.py": work_of(1)})
    git("tag", "v1.0")
    commit({"shop.py": work_of(1) + "\n"})


def write_sweeps():
    inferdyno.ops(operators="relu", engine="onnxruntime", time=0.01, output="laptop.csv")
    for name in ("server.csv", "results_1.csv"):
        shutil.copy("laptop.csv", name)


def shortened(line):
    line = line.removeprefix("inferdyno ")
    for long, short in CUT_DOWN.items():
        line = re.sub(long, short, line)
    words = [sys.prefix if word == ".venv" else word for word in shlex.split(line)]
    command = words[words.index("--") + 1 :] if "--" in words else words
    reads_files = command[0] == "profile" and not re.search(r"\.(onnx|tflite)", line)
    measures = set(command[: 2 if command[0] == "conv" else 1]) & set(MEASURING) and not reads_files
    return [*words, "--time", "0.01"] if measures else words


def run_shipped_script(line):
    script = max(Path().glob(line.split()[1]))
    assert subprocess.check_output([sys.executable, script], text=True).endswith("ms a call\n")


def test_the_manual_shows_each_measuring_command_in_a_form_that_is_run():
    shown = {word for page in PAGES for line in runnable(page) for word in line.split()[1:3]}
    assert set(MEASURING) - shown == set()


@pytest.mark.route
@pytest.mark.parametrize("lines", list(pages_and_skipped_commands()))
def test_a_pages_commands_run(lines, tmp_path, tmp_path_factory, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("INFERDYNO_ENVS", str(tmp_path_factory.mktemp("envs")))
    write_models()
    write_twins()
    write_data()
    if any("bench.py" in line or "--git" in line for line in lines):
        write_repository()
    if any(line.startswith("inferdyno report") for line in lines):
        write_sweeps()
    for line in lines:
        if re.match(SHIPPED_SCRIPT, line):
            run_shipped_script(line)
            continue
        words = shortened(line)
        status, shown, messages = cli(*words)
        verdicts = (0, 3) if words[0] in ("compare", "history") else (0,)  # It is very short.
        assert status in verdicts, f"{line}\n{shown}\n{messages}"
