"""Decoding, tensors and heads, against Pillow and against boxes that are known."""

import io
import json

import numpy as np
import pytest
from PIL import Image

from inferdyno.spec.workload import Port
from inferdyno.stages.decoding import decode
from inferdyno.stages.heads import Head, OtherHeadError, suppress
from inferdyno.stages.recipes import recognise
from inferdyno.stages.tensors import Batch, Fit
from inferdyno.stages.upright import UnreadableImageError, open_upright


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_an_image_that_is_stored_on_its_side_decodes_upright(kind):
    stored, exif, data = Image.new("RGB", (64, 32), "blue"), Image.Exif(), io.BytesIO()
    stored.paste("red", (0, 0, 32, 32))
    exif[0x0112] = 6
    stored.save(data, kind, exif=exif)
    pixels = decode(data.getvalue())
    assert pixels.shape == (64, 32, 3)
    np.testing.assert_allclose(pixels[[8, 56], 16], [[0, 0, 255], [255, 0, 0]], atol=6)


BROWN, GREY = (200, 100, 50), (128, 128, 128)
SECOND_FRAME = {"save_all": True, "append_images": [Image.new("RGB", (24, 16), "blue")]}


@pytest.mark.parametrize(
    ("mode", "value", "kind", "options", "rgb"),
    [
        ("CMYK", (55, 155, 205, 0), "JPEG", {}, BROWN),
        ("RGB", BROWN, "JPEG", {"progressive": True}, BROWN),
        ("L", 128, "JPEG", {}, GREY),
        ("I;16", 128 * 257, "PNG", {}, GREY),
        ("P", BROWN, "PNG", {}, BROWN),
        ("RGBA", (*BROWN, 99), "PNG", {}, BROWN),
        ("LA", (128, 99), "PNG", {}, GREY),
        ("RGB", BROWN, "GIF", SECOND_FRAME, BROWN),
        ("RGB", BROWN, "WEBP", {"lossless": True, **SECOND_FRAME}, BROWN),
    ],
)
def test_each_kind_of_pixel_decodes_to_its_colour(tmp_path, mode, value, kind, options, rgb):
    Image.new(mode, (24, 16), value).save(path := tmp_path / "image", kind, **options)
    for pixels in (decode(path.read_bytes())[..., ::-1], np.asarray(open_upright(str(path)))):
        np.testing.assert_allclose(pixels, np.full((16, 24, 3), rgb), atol=3)


def test_every_awkward_image_decodes_upright_to_the_right_colours(shared_data):
    expected = json.loads((shared_data / "expected.json").read_text())
    decoded = {}
    for name, size in expected["awkward_images_upright_width_height"].items():
        path = shared_data / "awkward-images" / name
        decoded[name] = pixels = decode(path.read_bytes())[..., ::-1].astype(np.int16)
        assert [pixels.shape[1], pixels.shape[0]] == size, name
        assert np.abs(pixels - np.asarray(open_upright(str(path)))).max() <= 2, name
    for name in ("Landscape_3.jpg", "Landscape_6.jpg", "Landscape_8.jpg"):
        assert np.abs(decoded[name] - decoded["Landscape_1.jpg"]).mean() < 5, name
    for name in ("hopper.gif", "hopper_orientation_5.jpg", "hopper_orientation_6.webp"):
        assert np.abs(decoded[name] - decoded["hopper.png"]).mean() < 12, name


@pytest.mark.parametrize("data", [b"", b"text", b"\xff\xd8\xff\xe0", b"RIFF0000WEBPVP8X"])
def test_what_is_no_image_is_refused(data):
    with pytest.raises(UnreadableImageError):
        decode(data)


def fill(batch, bgr, size, slot=0):
    pixels, fit = batch.resize(np.full((size[1], size[0], 3), bgr, np.uint8))
    batch.normalise(pixels, fit, slot)
    return fit


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("shape", [(2, 3, 32, 32), (2, 32, 32, 3)])
def test_a_letterbox_leaves_nothing_of_the_image_before(shape, dtype):
    batch = Batch("yolov8", Port("x", shape, dtype))
    fill(batch, (9, 9, 9), (100, 50), slot=1)
    assert fill(batch, (0, 51, 255), (50, 100), slot=1) == Fit(8, 0, 16, 32, (50, 100))
    expected = np.full((32, 32, 3), 114 / 255)
    expected[:, 8:24] = 1, 0.2, 0
    image = batch.tensor[1] if shape[3] == 3 else batch.tensor[1].transpose(1, 2, 0)
    np.testing.assert_allclose(image, expected, atol=1e-3)
    assert not batch.tensor[0].any()


@pytest.mark.parametrize(
    ("head", "port", "first", "last"),
    [
        ("yolox", Port("x", (1, 3, 8, 8), "float32"), (0, 51, 255), (114, 114, 114)),
        ("dfine", Port("x", (1, 3, 8, 8), "float32"), (1, 0.2, 0), (1, 0.2, 0)),
        ("detr", Port("x", (1, 3, 8, 8), "float32"), (2.249, -1.143, -1.804), None),
        ("classifier", Port("x", (1, 8, 8, 3), "uint8", 1 / 128, 128), (255, 51, 0), None),
        ("yolov8", Port("x", (1, 8, 8, 3), "int8", 1 / 255, -128), (-14,) * 3, (-14,) * 3),
    ],
)
def test_each_family_gets_its_own_values(head, port, first, last):
    batch = Batch(head, port)
    fill(batch, (0, 51, 255), (32, 16))
    image = batch.tensor[0] if port.shape[3] == 3 else batch.tensor[0].transpose(1, 2, 0)
    np.testing.assert_allclose([image[0, 0], image[-1, -1]], [first, last or first], atol=1e-3)


@pytest.mark.parametrize(
    ("inputs", "outputs", "head"),
    [
        ("images", {"output0": (1, 84, 8400)}, "yolov8"),
        ("images", {"output0": (1, 8400, 84)}, "yolov8"),
        ("images", {"output0": (1, 25200, 85), "raw": (1, 3, 80, 80, 85)}, "yolov5"),
        ("images", {"output": (1, 8400, 6)}, "yolox"),
        ("images", {"output0": (1, 300, 6)}, "yolo-end2end"),
        ("images orig_target_sizes", {"labels": None, "boxes": None, "scores": None}, "dfine"),
        ("images", {"pred_logits": (1, 100, 80), "pred_boxes": (1, 100, 4)}, "dfine-raw"),
        ("pixel_values", {"logits": (1, 300, 80), "pred_boxes": (1, 300, 4)}, "dfine-raw"),
        ("images", {"output0": (1, 300, 84)}, "dfine-raw"),
        ("pixel_values", {"logits": (1, 100, 92), "pred_boxes": (1, 100, 4)}, "detr"),
        ("input", {"labels": (1, 300, 91), "dets": (1, 300, 4)}, "detr-sigmoid"),
        ("input", {"dets": (1, 300, 4), "labels": (1, 300, 4)}, "detr-sigmoid"),
        ("images", {"output0": (1, 116, 8400), "output1": (1, 32, 160, 160)}, "yolov8"),
        ("images", {"masks": (1, 160, 160, 32), "table": (1, 25200, 117)}, "yolov5"),
        ("images", {"output0": (1, 300, 38), "output1": (1, 32, 160, 160)}, "yolo-end2end"),
        ("x", {"y": (4, 1000)}, "classifier"),
        ("x", {"y": (1, 1000, 1, 1)}, "classifier"),
        ("x", {"y": (1, 21, 640, 640)}, "none"),
        ("x", {"last_hidden_state": (1, 197, 768)}, "none"),
        ("x", {"y": None}, None),
    ],
)
def test_a_head_is_recognised_from_its_tensors(inputs, outputs, head):
    assert recognise(inputs.split(), list(outputs), list(outputs.values()), (640, 640)) == head


def table(shape, at, values, otherwise=0.0):
    array = np.full(shape, otherwise, np.float32)
    array[at] = values
    return array


# A box from (16, 24) to (48, 40) in a tensor of 64x64, of class 1 out of 2, that scores 0.9.
FRACTIONS = [0.5, 0.5, 0.5, 0.25]
LOGIT = np.log(9)
MASKS = np.ones((1, 2, 16, 16))
UPRIGHT = np.pi / 2
OUTPUTS = [
    ("yolov8", [table((1, 6, 84), np.s_[0, :, 5], [32, 32, 32, 16, 0.1, 0.9])]),
    ("yolov8", [table((1, 84, 6), np.s_[0, 5], [*FRACTIONS, 0.1, 0.9])]),
    ("yolov5", [table((1, 252, 7), np.s_[0, 5], [32, 32, 32, 16, 0.9, 0.1, 1])]),
    ("yolov8", [table((1, 8, 84), np.s_[0, :, 5], [32, 32, 32, 16, 0.1, 0.9, 3, -1]), MASKS]),
    ("yolov8", [table((1, 9, 84), np.s_[0, :, 5], [32, 32, 32, 16, 0.1, 0.9, 30, 31, 1])]),
    ("yolov5", [MASKS, table((1, 252, 9), np.s_[0, 5], [32, 32, 32, 16, 0.9, 0.1, 1, 3, 3])]),
    ("yolov6", [table((1, 84, 7), np.s_[0, 5], [32, 32, 32, 16, 1, 0.1, 0.9])]),
    ("yolo-obb", [table((1, 7, 84), np.s_[0, :, 5], [32, 32, 16, 32, 0.1, 0.9, UPRIGHT])]),
    ("yolo-obb", [table((1, 9, 7), np.s_[0, 5], [32, 32, 16, 32, 0.9, 1, UPRIGHT])]),
    ("yolo-end2end", [table((1, 9, 8), np.s_[0, 2], [16, 24, 48, 40, 0.9, 1, 3, 3]), MASKS]),
    ("dfine-raw", [table((1, 3, 6), (0, 1), [*FRACTIONS, 0.9, 1])]),
    ("yolox", [table((1, 84, 7), np.s_[0, 64 + 6], [0, 1, np.log(2), 0, 0.9, 0.1, 1])]),
    ("yolox", [table((1, 84, 7), np.s_[0, -1], [33, 32, 32, 16, 0.9, 0.1, 1])]),
    ("yolo-end2end", [table((1, 9, 6), np.s_[0, 2], [16, 24, 48, 40, 0.9, 1])]),
    ("yolo-end2end", [np.array([[0, 16, 24, 48, 40, 1, 0.9], [1, 0, 0, 9, 9, 0, 0.9]])]),
    ("dfine", [np.array([0, 1]), np.array([[0, 0, 9, 9], [32, 16, 96, 48]]), np.array([0, 0.9])]),
    ("dfine", [np.array([[1]]), np.array([[[32.0, 16, 96, 48]]]), np.array([[0.9]])]),
    ("dfine-raw", [table((1, 3, 2), (0, 1, 1), LOGIT, -9), table((1, 3, 4), (0, 1), FRACTIONS)]),
    ("dfine-raw", [table((1, 3, 6), (0, 1), [*FRACTIONS, 0.1, 0.9])]),
    ("detr", [table((1, 3, 3), (0, 1), [-20, LOGIT, 0]), table((1, 3, 4), (0, 1), FRACTIONS)]),
]


@pytest.mark.parametrize(("name", "outputs"), OUTPUTS)
def test_each_head_gives_the_box_in_the_images_own_pixels(name, outputs):
    found = Head(name, (), (64, 64)).detect(outputs, 0, Fit(0, 16, 64, 32, (128, 64)), 0.5, 0.4)
    np.testing.assert_allclose(found[:, :4], [[32, 16, 96, 48]], atol=2.01)
    np.testing.assert_allclose(found[:, 4:], [[0.9, 1]], atol=1e-4)


WHOLE = Fit(0, 0, 64, 64, (64, 64))


def test_keypoints_in_fractions_are_no_classes_where_metadata_counts_those():
    outputs = [table((1, 8, 84), np.s_[0, :, 5], [*FRACTIONS, 0.6, 0.7, 0.8, 0.9])]
    found = Head("yolov8", (), (64, 64), 1).detect(outputs, 0, WHOLE, 0.5, 0.4)
    np.testing.assert_allclose(found, [[16, 24, 48, 40, 0.6, 0]], atol=1e-4)


def test_slanted_boxes_side_by_side_are_both_kept():
    cells = np.zeros((1, 6, 84), np.float32)
    cells[0, :, :3] = np.transpose(
        [[30, 34, 40, 2, 0.9, 0.8], [33, 31, 40, 2, 0.8, 0.8], [30, 34, 39, 2, 0.7, 0.8]]
    )
    found = Head("yolo-obb", (), (64, 64)).detect([cells], 0, WHOLE, 0.5, 0.4)
    np.testing.assert_allclose(found[:, 4], [0.9, 0.8])
    assert not len(Head("yolo-obb", (), (64, 64)).detect([cells], 0, WHOLE, 0.95, 0.4))


@pytest.mark.parametrize(
    ("name", "output", "other"),
    [
        ("yolox", table((1, 84, 7), np.s_[0, :], [60, 60, 8, 8, 1, 0.1, 0.2]), "yolov6"),
        ("yolov8", table((1, 7, 84), np.s_[0, :, 5], [32, 32, 8, 8, 0.1, 0.9, -0.3]), "yolo-obb"),
    ],
)
def test_values_that_show_another_head_are_refused(name, output, other):
    with pytest.raises(OtherHeadError, match=f"--head {other}"):
        Head(name, (), (64, 64)).detect([output], 0, WHOLE, 0.5, 0.4)


def test_rt_detr_is_no_yolo_on_a_grid_of_84_cells():
    assert recognise(["images"], ["output0"], [(1, 300, 84)], (64, 64)) == "dfine-raw"


def test_a_classifier_gives_its_confident_classes():
    outputs = [np.array([[0, 0, 9.0], [0, 0.7, 0.3]])]
    head, fit = Head("classifier", (), (8, 8)), Fit(0, 0, 8, 8, (8, 8))
    assert [head.detect(outputs, n, fit, 0.5, 0)[:, 5].tolist() for n in (0, 1)] == [[2], [1]]


def test_suppression_stays_within_a_class():
    rows = np.float32(
        [
            [0, 0, 10, 10, 0.9, 0],
            [1, 0, 11, 10, 0.8, 0],
            [1, 0, 11, 10, 0.7, 1],
            [8, 0, 18, 10, 0.6, 0],
        ]
    )
    assert suppress(rows, 0.5).tolist() == rows[[0, 2, 3]].tolist()
    assert len(suppress(rows, 0.9)) == 4
