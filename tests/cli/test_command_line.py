"""What a user sees: messages, tables, JSON and the installed package."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.mocks import mock_flags, start

import inferdyno

RESULT_KEYS = """system model converter engine engine_version env operator config library scenario
requested actual status reason inputs flops latency_ms relative output_error load_ms first_call_ms
memory_mib energy_j accuracy concurrency throughput fps stages_ms detections error_rate warnings"""


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run absent.onnx", "does not exist"),
        ("run resnet18", "timm:resnet18"),
        ("run https://example.invalid/m.onnx", "is a URL"),
        ("run --model double.onnx", "no flag before it"),
        ("run double.onnx --batch 4", "--dim batch=4"),
        ("run double.onnx --engine ort", "Did you mean onnxruntime?"),
        ("run cut.onnx", "truncated"),
        ("run pointer.onnx", "git lfs pull"),
        ("run notes.txt", "not a type of model"),
        ("run weights.pth", "--weights"),
        ("run double.onnx --engine onnx", "Did you mean onnxruntime?"),
        ("run double.onnx --precision fp8", "fp32, bf16, fp16, int8"),
        ("run double.onnx --threads 0", "from 1"),
        ("run double.onnx --threads two", "--threads"),
        ("run double.onnx --time nan", "above 0"),
        ("run double.onnx --shape x", "1x3x224x224"),
        ("run double.onnx --shape y=1x64", "x (1x64)"),
        ("run double.onnx --option torch:compile=true", "not in this run"),
        ("run double.onnx --env nowhere", "not a managed environment"),
        ("run double.onnx --run-dir notes.txt/x", "Cannot write"),
        ("run double.onnx --random-weights", "timm:resnet18"),
        ("run --resume", "no unfinished"),
        ("run --bogus", "--bogus"),
        ("env add --bogus", "`inferdyno env add --help`"),
        ("pipeline double.onnx", "no place for double.onnx"),
        ("compare", "BASE CANDIDATE"),
        ("compare double.onnx", "exactly two sides"),
        ("compare double.onnx --threads 1 2 --precision fp32 bf16", "exactly two sides"),
        ("compare . double.onnx", "two folders or two models"),
        ("compare double.onnx double.onnx --margin 0", "percentage"),
        ("compare double.onnx double.onnx --junit .", "Name a file"),
        ("ops --operators convv", "conv"),
        ("ops --benchmark 0", "above 0"),
        ("report", "No run folder or CSV"),
        ("selftest --trials 0", "above 0"),
        ("selftest --engine nope", "no engine"),
        ("selftest --engine all", "one engine"),
        ("compare double.onnx double.onnx --junit x --markdown x", "its own file"),
        ("env remove nope", "no managed environment"),
    ],
)
def test_bad_input_gets_one_message_and_status_2_and_leaves_nothing(cli, model, line, words):
    Path("cut.onnx").write_bytes(model.read_bytes()[:60])
    Path("pointer.onnx").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
    Path("notes.txt").write_text("notes")
    status, output, message = cli(*line.split())
    assert (status, output, message.count("\n")) == (2, "", 1)
    assert words in message
    assert not list(Path().glob("inferdyno-runs/*"))


def test_the_table_fits_80_columns_and_ends_with_what_to_ship(cli, model, mock_env, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    named = shutil.copy(model, "[red]x.onnx")
    flags = mock_flags(mock_env, a={"ms": 1234.5}, b={"ms": 0.004}, c={"fault": "raise"})
    _, output, messages = cli("run", named, *flags)
    assert max(map(len, output.splitlines())) <= 80
    assert "…" not in output
    assert "failed (c): ValueError: no such kernel" in output
    assert "Ship [red]x on b" in output
    assert Path(messages.splitlines()[-1].removeprefix("Report: ")).is_file()


def test_json_has_the_contracts_keys_and_a_command_that_repeats_the_run(cli, model, mock_env):
    flags = [
        *mock_flags(mock_env, a={"ms": 2}),
        "--time",
        "0.1",
        "--seed",
        "7",
        "--shape",
        "x=1x64",
    ]
    document = json.loads(cli("run", model, *flags, "--json")[1])
    assert {"format", "run_dir", "results", "comparisons", "best", "profiles", "selector"} <= set(
        document
    )
    assert set(RESULT_KEYS.split()) <= set(document["results"][0])
    assert document["machine"]["cpu"]
    again = json.loads(cli(*shlex.split(shlex.join(document["repeat"]))[1:], "--json")[1])
    assert (again["repeat"], again["seed"]) == (document["repeat"], 7)
    assert again["results"][0]["options"] == {"ms": "2"}


def test_a_dry_run_lists_cases_and_routes_and_writes_nothing(cli, model):
    status, output, _ = cli(
        "run", model, "--engine", "onnxruntime", "torch", "--threads", 1, 2, "--dry-run", "--json"
    )
    document = json.loads(output)
    assert [bool(row["converter"]) for row in document["results"]] == [False, False, True, True]
    assert (status, document["estimate_s"] > 0, os.listdir()) == (0, True, [model.name])


def test_a_dry_run_prints_the_runs_warnings(cli, model):
    for folder, names in (("old", "ab"), ("new", "a")):
        Path(folder).mkdir()
        for name in names:
            shutil.copy(model, Path(folder, f"{name}.onnx"))
    status, output, _ = cli("compare", "old", "new", "--dry-run")
    assert (status, "\nwarning: " in output, "2 cases" in output) == (0, True, True)


def test_chinese_letters_and_spaces_load_and_print_on_an_ascii_console(model):
    Path("模型 一").mkdir()
    named = shutil.copy(model, "模型 一/网络 a.onnx")
    ascii_only = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    process = start("run", named, "--time", 0.2, "--run-dir", "模型 一/run", env=ascii_only)
    output, messages = process.communicate()
    assert (process.returncode, output.isascii(), " a call" in " ".join(output.split())) == (
        0,
        True,
        True,
    ), messages
    assert [row.status for row in inferdyno.read_run("模型 一/run").results] == ["ok", "ok"]


def test_doctor_lists_engines_and_how_to_install_the_missing(cli):
    engines = {item["engine"]: item for item in json.loads(cli("doctor", "--json")[1])["engines"]}
    assert [device["name"] for device in engines["onnxruntime"]["devices"]][:1] == ["cpu"]
    assert engines["tensorrt"]["install"] == "inferdyno env add tensorrt"
    assert "inferdyno env add tensorrt" in cli("doctor")[1]


@pytest.mark.parametrize("line", ["--help", "run --help", "--version"])
def test_help_imports_no_numerical_library(line):
    command = [sys.executable, "-X", "importtime", "-m", "inferdyno", *line.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert "cyclopts" in imported
    assert not imported & {"numpy", "scipy", "onnx", "onnxruntime", "vl_convert"}


def test_an_unknown_keyword_is_refused():
    with pytest.raises(TypeError, match="engines"):
        inferdyno.run(engines="openvino")
