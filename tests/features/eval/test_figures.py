"""Preprocessing, and the statistics of accuracy."""

import json
import struct
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from support.labelled import colour_model

from inferdyno import UsageError
from inferdyno.features.eval.analysis_figures import (
    against_labels,
    divergences,
    embedding_agreement,
    mean_gap,
    paired_difference,
    same_neighbours,
    wilson,
)
from inferdyno.features.eval.render.spreadsheet import sheet_names
from inferdyno.models.preprocessing import preprocessing_for
from inferdyno.models.sources import open_model
from inferdyno.spec.accuracy import Crop, Preprocessing
from inferdyno.spec.workload import Port
from inferdyno.stages.classifying import model_input, top_classes
from inferdyno.stages.upright import open_upright

TIMM = {"input_size": [3, 224, 224], "crop_pct": 224 / 232, "interpolation": "bicubic"}
HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}


@pytest.mark.parametrize(
    ("size", "files", "flags", "crop", "mean"),
    [
        ("224", {}, {}, Crop(224, 224, 256), 0.485),
        ("299", {}, {}, Crop(299, 299, 342), 0.485),
        ("S", {"config.json": {"pretrained_cfg": TIMM}}, {}, Crop(224, 224, 232, "bicubic"), 0.485),
        ("224", {"config.json": ["other"]}, {"mean": [0]}, Crop(224, 224, 256), 0),
        (
            "224",
            {"config.json": {"pretrained_cfg": TIMM}},
            {"resize": 256, "interpolation": "bilinear"},
            Crop(224, 224, 256),
            0.485,
        ),
        (
            "S",
            {"preprocessor_config.json": {"size": {"height": 384, "width": 384}, **HALVES}},
            {},
            Crop(384, 384, None),
            0.5,
        ),
    ],
)
def test_flags_come_over_the_models_own_settings_and_those_over_imagenets(
    tmp_path, size, files, flags, crop, mean
):
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    steps = preprocessing_for(open_model(colour_model(tmp_path / "m.onnx", size=size)), flags)
    assert (steps.crop, steps.mean[0]) == (crop, mean)


def test_a_free_image_size_is_never_guessed(tmp_path):
    with pytest.raises(UsageError, match="--crop 224"):
        preprocessing_for(open_model(colour_model(tmp_path / "m.onnx", size="S")), {})


def test_a_quantized_input_gets_the_same_real_values():
    pixels = np.array([[[0, 51, 255]]], np.uint8)
    steps = Preprocessing(Crop(1, 1, 1), (0.5,), (0.25,), bgr=True)
    real = model_input(pixels, steps, Port("x", dtype="float32"))
    stored = model_input(pixels, steps, Port("x", dtype="int8", scale=0.02, zero_point=3))
    assert real.ravel() == pytest.approx([2, -1.2, -2])
    assert (stored.shape, stored.ravel().tolist()) == ((1, 3, 1, 1), [103, -57, -97])


def test_an_odd_exif_tag_does_not_stop_an_image_from_being_turned(tmp_path):
    orientation = struct.pack("<HHI4s", 0x0112, 3, 1, b"\6")
    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0\x08\0\0\0\2\0" + orientation + resolution_as_text + bytes(4)
    Image.new("RGB", (8, 4)).save(tmp_path / "odd.jpg", exif=exif)
    assert open_upright(str(tmp_path / "odd.jpg")).size == (4, 8)


def test_ties_go_to_the_lowest_class_and_nan_to_none():
    assert top_classes(np.array([0.0, 2, 2])) == [1, 2, 0, -1, -1]
    assert top_classes(np.array([np.nan, 1])) == [-1] * 5


def test_the_change_is_paired_and_names_the_images_that_flipped():
    def table(*guesses):
        files = np.array(list("abcd"))
        return SimpleNamespace(files=files, labels=np.zeros(4), top=np.array(guesses)[:, None])

    accuracy = against_labels(table(1, 1, 0, 0), table(0, 0, 0, 1))
    assert (accuracy.change, accuracy.lost, accuracy.gained) == (-0.25, ("a", "b"), ("d",))


@pytest.mark.parametrize("total", [20, 200, 1000])
def test_intervals_cover_the_truth(total):
    draws = np.random.default_rng(0).multinomial(total, [0.01, 0.03, 0.77, 0.19], 2000).tolist()
    shares = (wilson(gained + both, total) for gained, _, both, _ in draws)
    changes = (paired_difference(gained, lost, total) for gained, lost, _, _ in draws)
    assert np.mean([low <= 0.78 <= high for low, high in shares]) > 0.93
    assert np.mean([low <= -0.02 <= high for low, high in changes]) > 0.94


def test_a_mean_cosines_interval_covers_the_truth_though_a_few_samples_are_far_off():
    gaps = np.random.default_rng(0).lognormal(-5, 1, (1000, 100))
    truth = np.exp(-5 + 1 / 2)
    assert np.mean([low <= truth <= high for _, low, high in map(mean_gap, gaps)]) > 0.92


def test_divergence_is_the_same_from_logits_probabilities_and_one_sigmoid():
    ours, theirs = np.array([[0.5, 0.5]]), np.array([[0.1, 0.9]])
    expected = 0.1 * np.log(0.1 / 0.5) + 0.9 * np.log(0.9 / 0.5)
    forms = (lambda p: p, lambda p: np.log(p) + 3, lambda p: p[:, 1:], lambda p: np.diff(np.log(p)))
    for form in forms:
        assert divergences(form(ours), form(theirs)) == pytest.approx([expected])


def test_neighbours_leave_out_the_sample_itself_and_allow_a_tie():
    def at(*degrees):
        return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], 1)

    assert same_neighbours(at(0, 10, 50, 80), at(0, 10, 25, 80)).tolist() == [1, 1, 0, 1]
    assert same_neighbours(at(0, 21, 20), at(0, 20, 20)).tolist() == [1, 1, 1]


def test_an_embedding_of_zeros_or_nan_agrees_with_nothing():
    ours = np.array([[0, 0], [np.nan, 1], [2, 0], [0, 3]], np.float32)
    accuracy, columns = embedding_agreement(ours, np.eye(2, dtype=np.float32)[[0, 1, 0, 1]])
    assert (columns["cosine"].tolist(), accuracy.change) == ([0, 0, 1, 1], -0.5)


def test_sheet_names_are_cut_and_kept_apart():
    names = sheet_names(["a" * 40, "A" * 35, "summary", "x/y"], ["Summary"])
    assert names == ["a" * 31, "A" * 29 + "~2", "summary~2", "x_y"]
