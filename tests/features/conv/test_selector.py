"""Training, saving, exporting and asking a selector."""

import ctypes
import json
import random
import runpy
import shutil
import subprocess
from dataclasses import astuple
from pathlib import Path

import pytest

import inferdyno
from inferdyno import UsageError
from inferdyno.features.conv.analysis.selector import Picker
from inferdyno.features.conv.analysis.training import train
from inferdyno.features.conv.readers.selector_file import read_selector
from inferdyno.features.conv.readers.tables import read_timings
from inferdyno.features.conv.render.source_code import c_source, python_source
from inferdyno.spec.convolutions import FEATURES, ConvShape, Selector, Split, Timings

SAMPLE = Path(__file__).parent / "selector-format-1.json"


@pytest.fixture(autouse=True)
def fewer_repeats(monkeypatch):
    monkeypatch.setattr("inferdyno.features.conv.analysis.trees.REPEATS", 2)


def random_shapes(count, seed=0):
    draw = random.Random(seed).randint
    return [ConvShape(draw(1, 256), draw(8, 120), draw(1, 256), draw(1, 5)) for _ in range(count)]


def timings(cost_of, count=120):
    noise = random.Random(1).lognormvariate
    costs = {
        s: {k: ms * noise(0, 0.02) for k, ms in cost_of(s).items()} for s in random_shapes(count)
    }
    return Timings(costs)


def codes(warned):
    return {warning.code for warning in warned}


@pytest.fixture(scope="module")
def boundary(tmp_path_factory):
    """`small` is the faster up to HW 60."""
    folder = tmp_path_factory.mktemp("boundary")
    costs = timings(lambda s: {"small": 1 + (s.HW > 60), "large": 2 - (s.HW > 60)}).costs
    rows = (f"{s.C},{s.HW},{s.K},{s.RS},{ms['small']},{ms['large']}\n" for s, ms in costs.items())
    (folder / "times.csv").write_text("".join(("C,HW,K,RS,small_ms,large_ms\n", *rows)))
    return inferdyno.conv_train(
        folder / "times.csv", system="<b>lab", run_dir=folder / "run", output=folder / "mine.c"
    )


def test_a_known_boundary_is_recovered_and_beats_both_libraries(boundary):
    figures = boundary.selector
    tree = figures.selector.tree
    assert (tree.feature, tree.le, tree.gt) == ("HW", "small", "large")
    assert 58 < tree.threshold < 63
    assert figures.beats_best_single
    assert figures.held_out_over_best < 1.02
    assert [score.over_best > 1.3 for score in figures.libraries] == [True, True]
    assert boundary.exit_status == 0


def test_the_run_folder_holds_the_figures_the_selector_and_its_exports(boundary):
    folder = Path(boundary.run_dir)
    assert inferdyno.read_run(folder).selector == boundary.selector
    assert read_selector(str(folder)) == boundary.selector.selector
    assert (folder.parent / "mine.c").read_text() == (folder / "selector.c").read_text()
    assert runpy.run_path(folder / "selector.py")["pick_library"](8, 100, 8, 3) == "large"
    page = (folder / "report.html").read_text()
    assert "HW ≤ " in page
    assert "<b>lab" not in page


def test_it_minimises_time_lost_rather_than_labels_missed():
    def cost_of(shape):  # Which shapes are which cannot be told from their sizes.
        rare = random.Random(shape.name).random() < 0.2
        return {"often": 50 if rare else 1, "steady": 5 if rare else 1.2}

    figures = train(timings(cost_of), (), 0).figures
    assert figures.selector.tree == "steady"
    assert figures.libraries[0].missed > 0.7


def test_a_region_that_no_single_question_pays_for_is_found():
    def cost_of(shape):
        return {"a": 1, "b": 0.3 if 40 < shape.HW <= 70 else 2}

    figures = train(timings(cost_of), (), 0).figures
    picker = Picker(figures.selector.tree)
    assert [picker.pick(64, side, 64, 3) for side in (20, 55, 100)] == ["a", "b", "a"]


def test_noise_is_not_sold_as_skill():
    figures = train(timings(lambda _: {"a": 1, "b": 1.01, "c": 1.01}), (), 0).figures
    assert not figures.beats_best_single
    assert figures.selector.tree == figures.best_single == "a"
    assert figures.trees.over_best > 1.004
    assert figures.held_out_over_best == figures.best_single_over_best


def test_the_seed_decides_the_folds_and_the_order_of_rows_nothing():
    given = timings(lambda s: {"a": 1, "b": random.Random(s.name).uniform(0.1, 1.9)}, 30)
    backwards = Timings(dict(reversed(given.costs.items())))
    assert train(given, (), 1) == train(backwards, (), 1)
    assert len({train(given, (), seed).figures.trees.total_ms for seed in range(3)}) > 1


def test_a_library_is_not_picked_where_it_failed():
    trained = train(timings(lambda s: {"safe": 2, **({"quick": 1} if s.RS < 5 else {})}), (), 0)
    picker = Picker(trained.figures.selector.tree)
    assert [picker.pick(64, 56, 64, size) for size in (3, 5)] == ["quick", "safe"]
    assert trained.figures.best_single == "safe"
    assert codes(trained.notices) == {"shapes-left-out"}


def test_labels_give_a_tree_but_no_times(tmp_path):
    rows = (
        f"{s.C};{s.HW};{s.K};{s.RS};{'TRT' if s.K > 99 else 'CUBLASS'}" for s in random_shapes(60)
    )
    (tmp_path / "labels.csv").write_text("\n".join(("C;HW;K;RS;Fastest", *rows)), "utf-16")
    trained = train(read_timings(tmp_path / "labels.csv"), (), 0)
    tree = trained.figures.selector.tree
    assert (tree.feature, tree.le, tree.gt) == ("K", "cublas", "tensorrt")
    assert trained.figures.held_out_over_best is trained.figures.trees.total_ms is None
    assert codes(trained.notices) == {"labels-only"}


def test_a_time_of_zero_is_a_failed_run(tmp_path):
    (tmp_path / "t.csv").write_text("C,HW,K,RS,a_ms,b_ms\n8,8,8,3,0,2.5\n")
    assert read_timings(tmp_path / "t.csv").costs == {ConvShape(8, 8, 8, 3): {"b": 2.5}}


def test_the_published_timings_stand_beside_the_published_trees(shared_data, cli):
    folder = shared_data / "tx2"
    against = ("--against", folder / "published_trees.json")
    status, out, _ = cli("conv", "train", folder / "times.csv", *against, "--run-dir", "run")
    figures = inferdyno.read_run("run").to_dict()["selector"]
    assert (status, figures["shapes"], figures["best_single"]) == (0, 159, "tensorrt")
    assert figures["trees"]["over_best"] < 1.03
    assert figures["best_single_over_best"] == pytest.approx(1.02, abs=0.001)
    assert [round(rival["total_ms"]) for rival in figures["rivals"]] == [2405, 1923]
    for text in ("2.0% over", "tree79 is 58% over", "tree150 is 27% over", "always picks it"):
        assert text in " ".join(out.split())
        assert text in Path("run/report.html").read_text()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("C,HW,K\n1,2,3\n", "no column named RS"),
        ("C,HW,K,RS\n8,8,8,3\n", "nothing to learn"),
        ("C,HW,K,RS,a_ms\n", "no rows"),
        ("C,HW,K,RS,a_ms\n8,8,8,3,1\n", "this has 1"),
        ("C,HW,K,RS,a_ms\n8,8,8,3,\n", "this has 0"),
        ("C,HW,K,RS,a_ms\n8,2,8,3,1\n", "line 2: RS 3 is larger"),
        ("C,HW,K,RS,a_ms\n8.5,8,8,3,1\n", "C is 8.5"),
        ("C,HW,K,RS,a_ms\n8,8,8,3,-1\n", "no time"),
        ('C,HW,K,RS,Fastest\n8,8,8,3,"x"");exit(1"\n', "cannot name a library"),
    ],
)
def test_a_bad_table_is_refused_and_leaves_nothing(tmp_path, table, message):
    (tmp_path / "t.csv").write_text(table)
    with pytest.raises(UsageError, match=message):
        inferdyno.conv_train(tmp_path / "t.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


def every_feature():
    """A tree of all the features, and shapes that reach many of its leaves."""
    draw = random.Random(0).randint
    shapes = [
        ConvShape(
            2 * draw(1, 999), draw(7, 999), 2 * draw(1, 999), *(draw(1, n) for n in (7, 9, 3, 3, 2))
        )
        for _ in range(300)
    ]
    tree = "last"
    for place, name in enumerate(FEATURES):
        low = sorted(shape.features[place] for shape in shapes)[30]
        tree = Split(name, low + 0.5, f"lib{place}", tree)
    picks = [Picker(tree).pick_for(shape) for shape in shapes]
    assert len(set(picks)) > 9
    return Selector("s", tree), shapes, picks


def test_the_python_export_agrees_with_the_selector(tmp_path):
    selector, shapes, picks = every_feature()
    (tmp_path / "s.py").write_text(python_source(selector))
    function = runpy.run_path(tmp_path / "s.py")["pick_library"]
    assert [function(*astuple(shape)) for shape in shapes] == picks


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_c_export_compiles_cleanly_and_agrees_with_the_selector(tmp_path):
    selector, shapes, picks = every_feature()
    (tmp_path / "s.c").write_text(c_source(selector))
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, "s.c", "-o", "s.so"], check=True)
    function = ctypes.CDLL(str(tmp_path / "s.so")).pick_library
    function.restype = ctypes.c_char_p
    assert [function(*astuple(shape)).decode() for shape in shapes] == picks


def test_a_saved_selector_of_format_1_picks_and_warns(cli):
    status, out, _ = cli("conv", "pick", SAMPLE, "8_16_8_3", "8_900_8_3", "8_16_8_3", "--json")
    document = json.loads(out)
    picks = [(pick["library"], pick["layers"], pick["outside"]) for pick in document["picks"]]
    assert (status, picks) == (0, [("litert", 2, []), ("onnxruntime", 1, ["HW"])])
    assert [warning["code"] for warning in document["warnings"]] == [
        "outside-range",
        "other-machine",
    ]
    assert (
        "HW 7 to 112"
        in cli("conv", "pick", SAMPLE, "--C", 8, "--HW", "8,900", "--K", 8, "--RS", 3)[1]
    )


def test_a_file_of_named_trees_answers_with_each_or_with_one(tmp_path):
    first = {"feature": "HW", "threshold": 18.191, "le": "unroll_cublass", "gt": "tensorrt"}
    (tmp_path / "trees.json").write_text(json.dumps({"first": first, "second": "cudnn"}))
    both = inferdyno.conv_pick("trees.json", C=3, HW=[18, 19], K=8, RS=3)
    assert [pick.library for pick in both.picks] == ["cublas", "tensorrt", "cudnn", "cudnn"]
    assert codes(both.warnings) == {"range-unknown"}
    assert read_selector("trees.json:second").tree == "cudnn"
    with pytest.raises(UsageError, match=r"trees\.json:first"):
        read_selector("trees.json")
    with pytest.raises(UsageError, match="Choose from: first, second"):
        read_selector("trees.json:third")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 2, "tree": "a"}', "format 2.*Upgrade"),
        ('{"format": 1, "results": []}', "lacks"),
        ('{"format": 1, "tree": "a", "ranges": {"C": 3}}', "not a selector"),
        ('{"feature": "W", "threshold": 1, "le": "a", "gt": "b"}', "asks about 'W'"),
        ('{"feature": "C", "threshold": NaN, "le": "a", "gt": "b"}', "not a number"),
        ('{"feature": "C", "threshold": 1, "le": "a"}', "neither"),
        ('{"t": "a\\"b"}', "cannot name a library"),
        pytest.param("[" * 100_000, "not a selector", id="deep"),
        ("", "not a selector"),
    ],
)
def test_a_bad_selector_is_refused(tmp_path, text, message):
    (tmp_path / "s.json").write_text(text)
    with pytest.raises(UsageError, match=message):
        inferdyno.conv_pick("s.json", "8_8_8_3")
