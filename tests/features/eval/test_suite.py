"""`eval --suite`, on stand-ins for its thirteen classifiers."""

import pytest
from support.labelled import colour_model, write_images

import inferdyno
from inferdyno.measuring.options import Settings
from inferdyno.measuring.sources import open_models


def test_a_model_that_cannot_be_had_costs_only_its_own_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    suite = ("absent.onnx", str(colour_model(tmp_path / "colour.onnx")))
    monkeypatch.setattr("inferdyno.features.eval.suite.SUITE", suite)
    flags = {"data": write_images(tmp_path / "images"), "engine": "onnxruntime", "time": 0.01}
    run = inferdyno.eval(suite=True, **flags)
    assert [(row.model, row.accuracy.top1) for row in run.results] == [("colour", 1)]
    (warning,) = (w for w in run.warnings if w.code == "model-unavailable")
    assert "absent.onnx" in warning.message


def test_one_weights_file_cannot_serve_the_suite():
    with pytest.raises(inferdyno.UsageError, match="--weights fits one"):
        inferdyno.eval(suite=True, weights="resnet18.pth")


def test_a_shard_of_a_subset_opens_only_its_own_models(tmp_path, monkeypatch):
    opened = []

    def open_stand_in(sources, settings):
        opened.extend(sources)
        return open_models([colour_model(tmp_path / f"m{len(opened)}.onnx")], Settings())

    monkeypatch.setattr("inferdyno.features.eval.suite.open_models", open_stand_in)
    names = ("ResNet18", "timm:levit_128s", "mobilenet_v2", "resnet50")
    flags = {"data": write_images(tmp_path / "images"), "engine": "onnxruntime", "dry_run": True}
    run = inferdyno.eval(*names, suite=True, shard=(2, 2), **flags)
    assert opened == ["torchvision:mobilenet_v2", "torchvision:resnet50"]
    assert len(run.results) == 2
    empty = inferdyno.eval(*names, suite=True, shard=(5, 5), **flags)
    assert (empty.results, [w.code for w in empty.warnings]) == ((), ["empty-shard"])
    with pytest.raises(inferdyno.UsageError, match=r"no model mine\.onnx.*convnext_tiny"):
        inferdyno.eval("mine.onnx", suite=True, **flags)
