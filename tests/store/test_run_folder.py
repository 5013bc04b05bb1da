"""The run folder's promises, and a saved sample of every format."""

import json
import shutil
from pathlib import Path

import pytest

import inferdyno
from inferdyno.store.journal import FORMAT
from inferdyno.store.writer import claim

SAMPLES = Path(__file__).parent / "samples"


def contains(found, expected):
    """Later releases may add keys, and change none."""
    if isinstance(expected, dict):
        return all(key in found and contains(found[key], item) for key, item in expected.items())
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(contains, found, expected))
    return found == (pytest.approx(expected) if isinstance(expected, float) else expected)


def take_out_what_follows_the_ratio(now, then, rows):
    """The first release let a latency behind the leader's disagree with its ratio."""
    if not then["latency_ms"]["typical"]:
        return
    (leader,) = (
        row["latency_ms"]["typical"]
        for row in rows
        if row["group"] == now["group"] and (row["relative"] or {}).get("verdict") == "fastest"
    )
    assert now["latency_ms"]["typical"] == pytest.approx(leader * now["relative"]["ratio"])
    for key in ("typical", "low", "high"):
        saved = then["latency_ms"].pop(key)
        assert now["latency_ms"][key] == (saved and pytest.approx(saved, rel=0.06))
    gflops = then.pop("gflops")
    assert now["gflops"] == (gflops and pytest.approx(gflops, rel=0.04))
    if then["relative"]["low"] is None:
        assert now["relative"]["ratio"] == pytest.approx(then["relative"].pop("ratio"), rel=0.04)


@pytest.mark.parametrize("command", [path.stem for path in sorted(SAMPLES.glob("*-1/*.json"))])
@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_saved_run_of_every_format_gives_the_results_that_it_gave_then(version, command):
    folder = SAMPLES / f"format-{version}" / command
    expected = json.loads(folder.with_suffix(".json").read_text())
    del expected["run_dir"]
    found = inferdyno.read_run(folder).to_dict()
    for now, then in zip(found["results"], expected["results"], strict=True):
        behind = (then.get("relative") or {}).get("verdict", "fastest") != "fastest"
        if behind and not then.get("operator"):
            take_out_what_follows_the_ratio(now, then, found["results"])
    for gate in expected.get("gates", ()):
        if gate["name"] == "max-latency":
            del gate["message"]  # It quotes such a latency.
    assert contains(found, expected)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SAMPLES / "format-1/run", tmp_path / "run")


def test_a_newer_format_is_refused_by_name(folder):
    (folder / "manifest.json").write_text('{"format": 99}')
    with pytest.raises(inferdyno.UsageError, match=r"format 99.*Upgrade"):
        inferdyno.read_run(folder)


def test_damage_is_named_by_file_and_line(folder):
    lines = (folder / "events.jsonl").read_text().splitlines(keepends=True)
    (folder / "events.jsonl").write_text("".join([lines[0], "{}\n", *lines[1:]]))
    with pytest.raises(inferdyno.UsageError, match=r"events.jsonl, line 2"):
        inferdyno.read_run(folder)
    (folder / "events.jsonl").write_text("".join(lines))
    next(folder.glob("arrays/*process*")).write_bytes(b"")
    with pytest.raises(inferdyno.UsageError, match=r"process-\d.npy is missing or damaged"):
        inferdyno.read_run(folder)


def test_a_run_cut_off_after_any_event_can_be_read(folder):
    whole = (folder / "events.jsonl").read_bytes()
    for end in [0, *(at + 5 for at, byte in enumerate(whole[:-1]) if byte == ord("\n"))]:
        (folder / "events.jsonl").write_bytes(whole[:end])
        assert inferdyno.read_run(folder).finished is False


def test_an_existing_run_is_never_overwritten_and_has_one_writer(folder):
    before = (folder / "events.jsonl").read_bytes()
    with pytest.raises(inferdyno.UsageError, match="never overwritten"):
        inferdyno.run(run_dir=folder)
    with (
        claim(folder, "run", resume=True),
        pytest.raises(inferdyno.UsageError, match="Another inferdyno"),
    ):
        inferdyno.run(run_dir=folder, resume=True)
    assert (folder / "events.jsonl").read_bytes() == before


def test_bad_input_leaves_the_users_folder_as_it_was(tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/mine.txt").write_text("keep")
    with pytest.raises(inferdyno.UsageError):
        inferdyno.run(tmp_path / "absent.onnx", run_dir=tmp_path)
    assert [path.name for path in tmp_path.rglob("*")] == ["logs", "mine.txt"]
