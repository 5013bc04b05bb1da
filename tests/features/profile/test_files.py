"""`inferdyno profile FILE`, as a user runs it."""

import json
from pathlib import Path

import pytest
from support import profile_files as files
from support.browser import chromium, find_chromium, visit
from support.places import SAVED_RUNS

import inferdyno
from inferdyno.features.profile.files import is_profile_file
from inferdyno.features.profile.readers import read_profile

SAVED = SAVED_RUNS / "profile-files"
SUMMARY = """
------------------------------------------------
[SUMMARY]
  CPU     sub-graph num :  2
  DRP-AI  sub-graph num :  2
  CPU     inference time :     1.00 [msec] ( 6.2[%])
  DRP-AI  inference time :    15.00 [msec] (93.8[%])
  Total inference time   :    16.00 [msec]
------------------------------------------------
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")
        return name

    return write


def test_a_drp_ai_table_prints_the_original_summary_and_its_export_does_too(cli, write):
    status, out, _ = cli("profile", write("table.txt", files.DRP_TABLE), "--run-dir", "run")
    assert (status, SUMMARY in out) == (0, True)
    for name in ("profile_table.txt", "profile.csv"):
        assert SUMMARY in cli("profile", f"run/{name}")[1]
    header = Path("run/profile.csv").read_text().partition("\n")[0]
    assert header.startswith("Percent,Argument Shapes,Duration (us),Name,Count,Device,")


@pytest.mark.parametrize("given", [True, False])
def test_a_relay_log_that_is_given_or_lies_beside_is_joined(write, given):
    log = write("elsewhere/log" if given else "relay_log.txt", files.RELAY)
    run = inferdyno.profile(write("table.txt", files.DRP_TABLE), *[log] * given)
    (profile,) = run.profiles
    assert (profile.kernels[0].op, profile.split_by) == ("nn.conv2d, nn.relu x2", ("nn.softmax",))
    assert inferdyno.read_run(run.run_dir).profiles == run.profiles


def test_another_models_relay_log_is_not_joined(write):
    log = write("relay_log.txt", files.RELAY.replace("main_7", "main_8"))
    table, alone = inferdyno.profile(write("table.txt", files.DRP_TABLE), log).profiles
    assert (table.subgraphs, alone.warnings[0].code) == ((), "unmatched-relay-log")


def test_a_failed_log_exits_with_4_and_leaves_the_others_whole(cli, write):
    failed = write("a/log", "======== Error: Application received signal 15\n")
    good = write("b/log", files.NVPROF_OLD)
    status, out, _ = cli("profile", failed, good, "--json", "--run-dir", "run")
    found = [(p["name"], p["status"], p["total_ms"]) for p in json.loads(out)["profiles"]]
    assert (status, found) == (4, [("a/log", "failed", None), ("b/log", "ok", 0.25)])
    assert [path.name for path in Path("run/profiles").iterdir()] == ["2-b-log"]


def test_bad_input_writes_nothing(cli, write):
    good = write("good", files.TVM_CSV)
    for arguments, message in [
        ((good, write("notes.txt", "hello")), "notes.txt is not a profile"),
        ((good, "absent.json"), "Cannot read absent.json"),
        ((good, "--threads", "2"), "--threads is for profiling a model"),
    ]:
        status, out, err = cli("profile", *arguments)
        assert (status, out, message in err) == (2, "", True)
    assert not Path("inferdyno-runs").exists()


def test_models_are_told_from_profiles():
    models = (
        "m.ONNX",
        Path("m.mlpackage"),
        "hf:a/b/c.onnx",
        "timm:resnet18.a1_in1k",
        "w.pth",
        None,
    )
    assert not any(map(is_profile_file, models))
    assert all(map(is_profile_file, ("log", "m.onnx.json", Path("profile.csv"))))


def every_sample(write, kinds=files.SAMPLES):
    long = "[red]<img src=x onerror=alert(1)>" + "very_long_name/" * 30
    texts = [files.SAMPLES[kind][0] for kind in kinds] + [files.NCU_RAW.replace("sum(", long)]
    return [write(f"{number}.txt", text) for number, text in enumerate(texts)]


def test_every_kind_is_shown_within_80_columns(cli, write, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    status, out, _ = cli("profile", *every_sample(write))
    rules = [line for line in out.splitlines() if line.startswith("─")]
    assert (status, max(map(len, rules))) == (0, 80)
    for words in ("[red]<img", "sm_efficiency", "22.5", "mera_drp", "mean compute", "xnnpack"):
        assert words in out


@pytest.mark.skipif(not find_chromium(), reason="needs Chromium")
def test_the_page_draws_every_chart_and_table(write):
    run = inferdyno.profile(*every_sample(write, ["onnxruntime trace", "nvprof metrics", "relay"]))
    with chromium() as browser:
        opened = visit(browser, Path(run.run_dir, "report.html").absolute())
        opened.settle()
        menu = opened.page.locator("#profiles .choice select").first
        for index in range(menu.locator("option").count()):
            menu.select_option(index=index)
            opened.page.wait_for_selector(
                "#profiles .option:visible .chart :is(svg, canvas)", timeout=5000
            )
        titles = opened.page.locator("#profiles .table h3").all_inner_texts()
        titles = [title.partition(":")[0] for title in titles]
        assert (titles, opened.faults) == (
            ["Devices", "Kernels", "Counters", "Relay functions"],
            [],
        )


@pytest.mark.parametrize("name", ["profile_table.txt", "profile.csv", "trace.json"])
def test_the_first_formats_exports_still_read_and_a_newer_one_is_refused(tmp_path, name):
    (saved,) = inferdyno.read_run(SAVED).profiles
    found = read_profile(SAVED / name)
    assert (found.devices, found.kernels) == (saved.devices, saved.kernels)
    text = (SAVED / name).read_text()
    for old, new in (("format: 1", "format: 2"), ("no,1", "no,2"), ('format": "1', 'format": "2')):
        text = text.replace(old, new)
    (tmp_path / name).write_text(text)
    with pytest.raises(inferdyno.UsageError, match="of format 2"):
        read_profile(tmp_path / name)
