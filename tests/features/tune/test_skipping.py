"""The engine options that a search does not spend a process on."""

from dataclasses import replace
from pathlib import Path

import pytest
from support.model_files import noise, save_onnx

import inferdyno
from inferdyno.analysis.evidence import Evidence
from inferdyno.features.tune.analysis_race import Race
from inferdyno.store.journal import read_journal


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("skipping")
    text = "g (float[1,64] x) => (float[1,64] y) { y = MatMul(x, w) }"
    model = save_onnx(folder / "m.onnx", text, w=noise(64, 64))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("inferdyno.runner.execute.SEARCH_SHARE", float("inf"))
        return inferdyno.tune(model, engine="onnxruntime", time=1, run_dir=folder / "run")


def test_a_lossy_precision_without_data_is_tried_plain_only(run):
    lossy = [row for row in run.results if row.requested.precision == "int8"]
    assert {(bool(row.options), row.load_ms is None) for row in lossy} == {
        (False, False),
        (True, True),
    }
    assert all("without --data" in row.reason for row in lossy if row.options)


@pytest.mark.parametrize(
    ("option_ms", "one_thread_ms", "exhaustive", "skipped"),
    [(10, 19, False, True), (10, 17, False, False), (7, 17, False, False), (10, 19, True, False)],
)
def test_an_option_is_not_tried_on_threads_that_are_far_behind(
    run, option_ms, one_thread_ms, exhaustive, skipped
):
    journal = read_journal(Path(run.run_dir))
    targets = {case: journal.plan.cases[case].target for case in journal.plan.groups[0]}
    if targets[min(targets)].threads == 1:
        pytest.skip("needs two cores")
    for case, inspected in journal.inspected.items():
        target = journal.plan.cases[case].target
        ms = one_thread_ms if target.threads == 1 else option_ms if target.options else 10
        journal.inspected[case] = replace(
            inspected, warm_up=replace(inspected.warm_up, call_ns=ms * 10**6)
        )
    case = next(
        case
        for case, target in targets.items()
        if (target.threads, target.precision) == (1, "fp32") and target.options
    )
    race = Race(Evidence(journal), replace(journal.plan.goal.search, exhaustive=exhaustive))
    assert (race.skip(case) is not None) == skipped
