"""The functions take objects for files, refuse wrong types in words, and ignore nothing."""

import inspect
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from support import reports
from support.model_files import save_onnx
from support.request_sets import WORDS, doubler, requests_of, text_model

import inferdyno
from inferdyno.features.conv.readers.selector_file import selector_text
from inferdyno.measuring.arguments import conforming, keyword_hints
from inferdyno.measuring.inputs import prepare_models
from inferdyno.measuring.options import FLAGS, LoadOptions, check_options
from inferdyno.models.conversion.calibration import calibration_samples
from inferdyno.store.writer import claim

FUNCTIONS = [name for name in inferdyno.__all__ if name.islower()]
ROW = np.arange(4, dtype=np.float32)


@pytest.fixture
def prepared(tmp_path):
    with claim(tmp_path / "run", "run", resume=False) as writer:
        yield lambda path, **given: prepare_models(
            [path], check_options(given, LoadOptions), writer
        )[0]


@pytest.mark.parametrize(
    ("given", "lengths"),
    [
        (ROW, [4]),
        (ROW.tolist(), [4]),
        (np.stack([ROW] * 3), [4] * 3),
        ([ROW, {"x": ROW[:2]}, [1.0, 2.0, 3.0]], [2, 3, 4]),
        (iter([ROW, ROW[:1]]), [1, 4]),
    ],
)
def test_arrays_are_requests(prepared, tmp_path, given, lengths):
    workload = prepared(doubler(tmp_path / "m.onnx"), input_data=given).workload
    with np.load(workload.requests.file) as stored:
        assert sorted(stored[f"{n}/0"].size for n in range(workload.requests.count)) == lengths


def test_a_mapping_and_example_inputs_are_the_inputs_of_one_call(prepared, tmp_path):
    model = doubler(tmp_path / "m.onnx")
    for given in ({"input_data": {"x": ROW[None]}}, {"example_inputs": ROW[None]}):
        tested = prepared(model, **given)
        assert (tested.workload.requests, tested.notices) == (None, ())
        assert np.load(tested.workload.input_files[0]).tolist() == [ROW.tolist()]


def test_texts_are_requests_and_samples_for_int8(prepared, tmp_path):
    model, texts = text_model(tmp_path / "text"), [" ".join(WORDS[-n:]) for n in (1, 2, 3)]
    Path(tmp_path, "lines.txt").write_text("\n".join(texts))
    from_file = prepared(model, input_data=tmp_path / "lines.txt").workload
    tested = prepared(model, input_data=texts, calibration=texts)
    np.testing.assert_equal(*(list(requests_of(w).values()) for w in (tested.workload, from_file)))
    assert {len(stack) for stack in calibration_samples(tested.calibration, tested.workload)} == {3}


def test_images_are_requests_and_samples_for_int8(prepared, tmp_path):
    text = "g (float[1,3,8,8] x) => (float[1,3,1,1] y) { y = GlobalAveragePool(x) }"
    model = save_onnx(tmp_path / "m.onnx", text)
    images = [Image.new("RGB", (9, 9), "red"), Image.new("CMYK", (12, 9))]
    tested = prepared(model, input_data=images, calibration=images)
    (samples,) = calibration_samples(tested.calibration, tested.workload)
    assert (tested.workload.requests.count, samples.shape) == (2, (2, 1, 3, 8, 8))
    assert {tuple(sample.mean((0, 2, 3)) > 0) for sample in samples} == {
        (True, False, False),
        (True, True, True),
    }


@pytest.mark.parametrize("given", [np.stack([ROW] * 5), [ROW] * 5, [{"x": ROW[None]}] * 5])
def test_arrays_are_samples_for_int8(prepared, tmp_path, given):
    tested = prepared(doubler(tmp_path / "m.onnx", "1,4"), calibration=given)
    path = check_options({"calibration": given}, LoadOptions).calibration
    assert calibration_samples(path, tested.workload)[0].tolist() == [[ROW.tolist()]] * 5


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (3, "Give a path"),
        ([], "holds no requests"),
        (["text", ROW], "mixes arrays"),
        ([(ROW, ROW)], "a dict by input name"),
        ({"x": [[1], [1, 2]]}, "differ in length"),
        ([object()], r"input_data\[0\]"),
    ],
)
def test_what_is_no_request_is_refused(given, message):
    with pytest.raises(inferdyno.UsageError, match=message):
        inferdyno.run(input_data=given)


def test_protos_are_models_and_what_had_no_effect_is_said(model, mock_env):
    proto, data = onnx.load(model), np.ones((2, 64), np.float32)
    other = onnx.load(model)
    other.doc_string = "another"
    run = inferdyno.run(
        proto, other, env=mock_env, engine="a", dry_run=True, threads=np.int64(1), warmup=3.0,
        calibration=data, example_inputs=ROW,
    )  # fmt: skip
    assert [row.model for row in run.results] == ["g", "g-2"]
    assert onnx.load(run.repeat[2]) == proto
    unused = [w.message.split()[0] for w in run.warnings if w.code == "unused-argument"]
    assert sorted(unused) == ["--calibration", "example_inputs"]
    with pytest.raises(inferdyno.UsageError, match="dry run"):
        inferdyno.report(run)


def test_picking_says_what_it_has_no_use_for(tmp_path):
    trained = tmp_path / "selector.json"
    saved = inferdyno.read_run(Path(__file__).parents[1] / "store/samples/format-1/conv-train")
    trained.write_text(selector_text(saved.selector.selector))
    picks = inferdyno.conv_pick(trained, "64_56_64_3", threads=2, dim={"n": 1}, zip=True)
    unused = [w.message.split()[0] for w in picks.warnings if w.code == "unused-argument"]
    assert sorted(unused) == ["--dim", "--threads", "--zip"]


def test_a_run_stands_for_its_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("inferdyno.features.report.api.write_report", lambda *_, **__: [])
    saved = inferdyno.read_run(Path(__file__).parents[1] / "store/samples/format-1/eval")
    assert inferdyno.read_run(saved) == saved
    held = reports.model_run()
    assert inferdyno.report(saved, held, saved.run_dir).runs == (saved, held)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_typed_argument_refuses_a_wrong_type_by_name(name):
    function = getattr(inferdyno, name)
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    required = {p.name: "x" for p in named if p.default is p.empty}
    hints = {p.name: p.annotation for p in named} | keyword_hints(function)
    for keyword in (keyword for keyword, hint in hints.items() if "Any" not in str(hint)):
        with pytest.raises(
            inferdyno.UsageError, match=f"{name}.. cannot take .* `{keyword}`. Give"
        ):
            function(**required | {keyword: [object()]})


def test_what_python_would_take_is_still_taken():
    class Device:
        def __str__(self):
            return "cuda"

    @conforming
    def echo(on: bool = False, n: int = 1, names: str = "a"):
        return on, n, names

    assert echo(1, np.int8(3), Device()) == (True, 3, "cuda")
    assert echo(None, None, None) == (False, 1, "a")


def test_the_help_has_each_keyword_with_its_flags_words():
    shown = " ".join(inferdyno.run.__doc__.split())
    assert all(f" {keyword}:" in shown for keyword in LoadOptions.__annotations__)
    assert FLAGS["sustain"].help in shown
    assert "\nHW: a whole number or a list" in inferdyno.conv_sweep.__doc__
    assert "\nrate:" not in inferdyno.eval.__doc__


def test_a_dry_run_names_the_files_that_it_does_not_write(tmp_path):
    (tmp_path / "b.py").write_text("def setup():\n    return lambda: 1\n")
    sides = [f"{tmp_path}/b.py:setup"] * 2
    run = inferdyno.compare(*sides, dry_run=True, junit=tmp_path / "out.xml")
    assert [w.message for w in run.warnings if w.code == "unused-argument"] == [
        "--junit had no effect: a dry run writes nothing."
    ]
