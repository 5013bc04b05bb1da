"""When a number of cameras is claimed, and what is said when it is not."""

import json
import shutil
from dataclasses import replace

import pytest
from rich.console import Console
from support.places import SAVED_RUNS

import inferdyno
from inferdyno.features.video.analysis import cameras_shown, keeps_up
from inferdyno.features.video.render.terminal import show_machines
from inferdyno.spec.video import FlatOut, Paced


@pytest.mark.parametrize(
    ("rates", "paced", "verdict"),
    [
        ((61, 70), Paced(10, 600, 6, 0), True),
        ((61, 70), Paced(10, 600, 7, 0), False),
        ((90, 90), Paced(10, 600, 0, 1), False),
        ((59, 59), Paced(10, 600, 0, 0), False),
        ((59, 90), Paced(10, 600, 0, 0), None),
        ((90, 90), Paced(3, 180, 0, 0), None),
    ],
)
def test_keeping_up_takes_a_clean_trial_and_the_speed_to_go_on(rates, paced, verdict):
    assert keeps_up([FlatOut(rate, 1, (), (), (), 0) for rate in rates], paced, 60) is verdict


@pytest.mark.parametrize(
    ("verdicts", "cameras"),
    [
        ({1: True, 4: True, 8: False}, 4),
        ({1: True, 2: False, 3: True}, 1),
        ({1: True, 2: None}, 1),
        ({1: False, 2: True}, 0),
        ({4: False, 8: False}, None),
        ({1: None, 2: False}, None),
        ({1: None}, None),
    ],
)
def test_no_more_cameras_are_claimed_than_kept_up(verdicts, cameras):
    assert cameras_shown(list(verdicts.items())) == cameras


def edited(tmp_path, change):
    """The saved run of 1 and 2 streams, with `change` made to each process of the second."""
    folder = shutil.copytree(SAVED_RUNS / "video", tmp_path / "run")
    events = list(map(json.loads, (folder / "events.jsonl").read_text().splitlines()))
    played = [e for e in events if e["event"] == "played" and e["flat_out"]["threads"][0] == 2]
    for number, event in enumerate(played):
        change(number, event)
    (folder / "events.jsonl").write_text("".join(f"{json.dumps(event)}\n" for event in events))
    return inferdyno.read_run(folder)


def test_the_answer_gives_the_cameras_and_why_no_more(tmp_path):
    run = edited(tmp_path, lambda _, event: event["paced"].update(dropped=2))
    assert [(row.video.keeps_up, row.video.cameras) for row in run.results] == [
        (True, 1),
        (False, 1),
    ]
    assert "keeps up with 1 camera of 128x64 H.264 at 25 FPS" in run.answer[0]
    assert "With 2, 8 of " in run.answer[0]


def test_no_more_streams_are_suggested_than_may_be_given(tmp_path):
    run = edited(tmp_path, lambda _, event: event["flat_out"].update(frames=10**6))
    assert "give --streams 256." in run.answer[1]


def test_machines_are_ranked_by_their_cameras_and_not_by_latency_or_fps():
    run = inferdyno.read_run(SAVED_RUNS / "video")
    first = run.results[0]
    rows = [
        replace(first, system=name, fps=fps, video=replace(first.video, cameras=cameras))
        for name, fps, cameras in (("unsure", 900, None), ("few", 800, 1), ("many", 700, 2))
    ]
    console = Console(width=100, record=True)
    console.print(*show_machines(replace(run, results=tuple(rows))))
    lines = [line.split() for line in console.export_text().strip().splitlines()[-3:]]
    assert [(words[0], words[-2]) for words in lines] == [
        ("many", "2"),
        ("few", "1"),
        ("unsure", "-"),
    ]


@pytest.mark.parametrize(("disturbed", "cameras"), [(1, 2), (2, 1)])
def test_a_process_is_set_aside_only_for_other_work_and_only_if_enough_remain(
    tmp_path, disturbed, cameras
):
    def change(number, event):
        event["others_share"] = 0.5 if number < disturbed else 0
        event["paced"].update(seconds=2, dropped=9 if number < disturbed else 0)

    row = edited(tmp_path, change).results[1]
    assert row.video.cameras == cameras
    assert ("disturbed" in [notice.code for notice in row.warnings]) == (disturbed == 2)
