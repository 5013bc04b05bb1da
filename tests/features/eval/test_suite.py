"""`eval --suite`, on stand-ins for its thirteen classifiers."""

import pytest
from support.labelled import colour_model, write_images

import inferdyno


def test_a_model_that_cannot_be_had_costs_only_its_own_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    suite = ("absent.onnx", str(colour_model(tmp_path / "colour.onnx")))
    monkeypatch.setattr("inferdyno.features.eval.api.SUITE", suite)
    flags = {"data": write_images(tmp_path / "images"), "engine": "onnxruntime", "time": 0.01}
    run = inferdyno.eval(suite=True, **flags)
    assert [(row.model, row.accuracy.top1) for row in run.results] == [("colour", 1)]
    (warning,) = (w for w in run.warnings if w.code == "model-unavailable")
    assert "absent.onnx" in warning.message


def test_one_weights_file_cannot_serve_the_suite():
    with pytest.raises(inferdyno.UsageError, match="--weights fits one"):
        inferdyno.eval(suite=True, weights="resnet18.pth")
