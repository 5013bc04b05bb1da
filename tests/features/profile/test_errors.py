"""`profile --errors`, on real engines and models with a fault in a known layer."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.engine_models import write_onnx
from support.tracing import CONVOLUTIONS, IMAGES, changed, layered_model

import inferdyno
from inferdyno.cli.output import show
from inferdyno.features.profile.render.errors import show_errors
from inferdyno.features.profile.render.section import figures
from inferdyno.spec.errors import UsageError
from inferdyno.store.journal import read_journal

QUICK = {"threads": 1, "time": 0.01}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """int8 on two engines, where a channel of `third` is scaled up and `fourth` undoes that."""
    folder = tmp_path_factory.mktemp("planted")
    changes = {"third.w": (0, 300), "third.b": (0, 300), "fourth.w": (np.s_[:, 0], 1 / 300)}
    model = changed(layered_model(folder / "plain.onnx"), folder / "net.onnx", changes)
    np.savez(folder / "x.npz", x=IMAGES)
    data = {"input_data": folder / "x.npz", "calibration": folder / "x.npz"}
    target = {"engine": ["onnxruntime", "openvino"], "precision": "int8", "tolerance": 0.001}
    return inferdyno.profile(model, errors=True, run_dir=folder / "run", **data, **target, **QUICK)


def test_the_layer_that_int8_harms_comes_first_although_its_own_result_looks_right(planted):
    assert [row.status for row in planted.results] == ["mismatch"] * 2
    assert [each.result for each in planted.errors] == [0, 1]
    for errors in planted.errors:
        first, second = errors.layers[:2]
        assert first.nodes == ("third", "third.relu")
        assert first.added > 3 * second.added
        assert first.error < first.added
        assert {layer.name for layer in errors.layers} >= set(CONVOLUTIONS)
        assert (errors.samples, errors.warnings) == (len(IMAGES), ())
        assert errors.tap_error < 1e-6


def test_every_view_names_it(planted, capsys):
    folder = Path(planted.run_dir)
    assert inferdyno.read_run(folder).to_dict() == planted.to_dict()
    document = json.loads(json.dumps(planted.to_dict(), allow_nan=False))
    assert document["errors"][0]["layers"][0].keys() >= {"nodes", "error", "added"}
    assert all("is third (with 1 more node)." in sentence for sentence in planted.answer)
    assert "--errors" in planted.repeat
    assert "--errors" not in planted.results[0].reason
    assert "Errors by layer: net on openvino" in (folder / "report.html").read_text("utf-8")
    show(show_errors(planted))
    assert "third and 1 more" in capsys.readouterr().out
    charts = dict(figures([planted]))["errors_net on onnxruntime"]
    assert charts[0].spec["data"]["values"][0]["label"] == "third and 1 more"


def test_a_mismatch_points_to_it_and_a_plugin_with_no_tapper_is_still_traced(run_mocks):
    assert run_mocks(a={"fault": "zeros"}).results[0].reason == (
        "Output 0 is all zeros. To find the layers that add the error, run "
        "`inferdyno profile --errors` on it."
    )
    run = run_mocks(command=inferdyno.profile, flags={"errors": True}, a={"fault": "nan"})
    (layer,) = run.errors[0].layers
    assert (layer.added, run.exit_status) == (None, 4)
    assert "On made-up inputs, NaN or infinity reaches the outputs from" in run.answer[0]
    json.dumps(run.to_dict(), allow_nan=False)


def test_the_request_that_makes_a_mismatch_is_traced_however_late_it_comes(run_mocks, tmp_path):
    """The mock triples the longest request, which is not among the first eight."""
    text = "g (float[1,n] x) => (float[1,n] y) { [double] y = Add(x, x) }"
    write_onnx(tmp_path / "double.onnx", text)
    lines = (json.dumps({"x": [[1.0] * length]}) for length in range(1, 41))
    (tmp_path / "set.jsonl").write_text("\n".join(lines))
    flags = {"errors": True, "input_data": tmp_path / "set.jsonl"}
    run = run_mocks(command=inferdyno.profile, flags=flags, a={"wrong_size": 40})
    assert read_journal(Path(run.run_dir)).inspected[0].check.worst >= 8
    assert (run.errors[0].samples, run.errors[0].layers[0].nodes) == (8, ("double",))
    assert run.errors[0].layers[0].added > 0.1


def test_the_reference_alone_has_nothing_to_be_set_against(tmp_path):
    model = layered_model(tmp_path / "net.onnx")
    run = inferdyno.profile(model, errors=True, engine="onnxruntime", dry_run=True)
    assert run.errors == ()
    assert "Add another --engine" in run.warnings[-1].message


def test_another_tools_profile_has_no_errors(tmp_path):
    with pytest.raises(UsageError, match="--errors is for profiling a model"):
        inferdyno.profile(tmp_path / "trace.json", errors=True)
