"""Runs the commands in docs/, page by page and in order, on tiny stand-ins for the user's files."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from support.engine_models import write_onnx
from support.labelled import colour_model, write_images
from support.manual import commands_in
from support.pipelines import filter_model, red_finder, red_squares
from support.places import ROOT
from support.profile_files import DRP_TABLE, NVPROF_SUMMARY, ORT_TRACE, TRT_PROFILE
from support.tflite_models import Graph

import inferdyno

NOT_RUN = (
    *("env add", "env remove", "--env", "hf:", "timm:", "MODEL"),  # They install or download.
    *("machine tune", "machine restore", "--tune-machine", "--pin"),  # They depend on the machine.
    *("fleet serve", "fleet join", "fleet status", "--tls"),  # They need other machines.
    "--watch",
)
MEASURING = ("run", "compare", "tune", "eval", "pipeline", "profile", "ops", "selftest", "sweep")
CUT_DOWN = {
    "resnet34 yolov4-tiny": "--C 2 4 8 --HW 6 8 --K 2 4 --RS 3 --library onnxruntime openvino",
    "vgg16": "4_8_4_3 --library onnxruntime openvino",
    "_3 model.onnx": "_3 yolo.onnx",
    "torch litert": "torch",
    "conv matmul": "relu",
    "--trials 10": "--trials 1",
    "--time 120": "",
}


def runnable(page):
    lines = (" ".join(words) for words in commands_in(page))
    return [line for line in lines if not any(word in line for word in NOT_RUN)]


def write_models():
    for name in ("model", "old", "new", "models-main/m", "models-branch/m"):
        Path(name).parent.mkdir(exist_ok=True)
        colour_model(Path(f"{name}.onnx"))
    for name in ("a", "b", "yolo", "yolov8n"):
        red_finder(Path(f"{name}.onnx"))
    filter_model(Path("detr.onnx"))
    write_onnx(Path("bert.onnx"), "g (float[1,sequence] x) => (float[1,sequence] y) {y = Relu(x)}")


def write_twins():
    """One model in two formats."""
    write_onnx(Path("a.onnx"), "g (float[1,8] x) => (float[1,8] y) { y = Add(x, x) }")
    graph = Graph()
    x, y = (graph.tensor(name, (1, 8)) for name in "xy")
    graph.operator("ADD", [x, x], [y], "AddOptions")
    graph.save(Path("b.tflite"), [x], [y])


def write_data():
    write_images(Path("val"), each=8)
    np.savez("samples.npz", x=np.random.default_rng(0).random((4, 3, 16, 16), np.float32))
    red_squares(Path("photos"))
    shutil.move(red_squares(Path("val2017")), "instances_val2017.json")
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


def write_sweeps():
    inferdyno.ops(operators="relu", engine="onnxruntime", time=0.01, output="laptop.csv")
    for name in ("server.csv", "results_1.csv"):
        shutil.copy("laptop.csv", name)


def shortened(line):
    line = "ops -op relu" if line == "ops" else line.replace("Jetson TX2", "TX2")
    for long, short in CUT_DOWN.items():
        line = line.replace(long, short)
    words = line.split()
    measures = set(words[:2]) & set(MEASURING) and not line.endswith((".txt", "--json"))
    return [*words, "--time", "0.01"] if measures else words


@pytest.mark.large
@pytest.mark.parametrize(
    "page", [p for p in sorted(ROOT.glob("docs/*.md")) if runnable(p)], ids=lambda page: page.name
)
def test_a_pages_commands_run(page, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    write_models()
    write_data()
    lines = runnable(page)
    if any("b.tflite" in line for line in lines):
        write_twins()
    if any(line.startswith("report") for line in lines):
        write_sweeps()
    for line in lines:
        status, shown, messages = cli(*shortened(line))
        undecided = line.startswith("compare") and status == 3
        assert status == 0 or undecided, (line, shown, messages)
