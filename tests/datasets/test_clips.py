"""Reading real clips: every codec, awkward shapes and times, and damage."""

import contextlib
import itertools
from pathlib import Path
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest
from support.clips import ENCODERS, packet_places, picture, set_matrix, write_clip

from inferdyno.datasets.clips import open_clip, sample_frames
from inferdyno.spec.errors import UnavailableError, UsageError
from inferdyno.stages import video


def pictures(clip):
    pixels = video.Pixels(clip.turning)
    with contextlib.closing(video.Decoder(clip.path)) as decoder:
        return [pixels(frame) for frame in decoder.frames(decoder.packets())]


def is_like(found, wanted):
    return found.shape == wanted.shape and np.abs(found.astype(int) - wanted).mean() < 4


def are_in_order(found, size=(128, 64)):
    return all(is_like(image, picture(number, size)) for number, image in enumerate(found))


@pytest.mark.parametrize("codec", ENCODERS)
def test_each_codec_gives_every_frame_in_order(tmp_path, codec):
    clip = open_clip(write_clip(tmp_path / "街 %d", codec, frames=12))
    assert (clip.codec, clip.width, clip.height, clip.frame_rate) == (codec, 128, 64, 25)
    assert (clip.packets, clip.missing, clip.damaged, clip.variable_rate) == (12, 0, False, False)
    assert len(found := pictures(clip)) == 12
    assert are_in_order(found)


@pytest.mark.parametrize(
    ("codec", "pixels", "size"),
    [
        ("hevc", "yuv420p10le", (128, 64)),
        ("h264", "yuv422p10le", (128, 64)),
        ("h264", "yuv444p", (131, 67)),
        ("vp9", "yuv420p", (131, 67)),
    ],
)
def test_ten_bits_and_odd_sizes_keep_their_colours_and_shape(tmp_path, codec, pixels, size):
    clip = open_clip(write_clip(tmp_path / "a", codec, frames=4, pixels=pixels, size=size))
    assert (clip.pixel_format, clip.width, clip.height) == (pixels, *size)
    assert len(found := pictures(clip)) == 4
    assert are_in_order(found, size)


@pytest.mark.parametrize(
    ("matrix", "upright"),
    [
        ((0, 1, -1, 0), lambda image: np.rot90(image, -1)),
        ((-1, 0, 0, -1), lambda image: np.rot90(image, 2)),
        ((0, -1, 1, 0), np.rot90),
        ((-1, 0, 0, 1), np.fliplr),
        ((0, 1, 1, 0), lambda image: image.swapaxes(0, 1)),
    ],
)
def test_a_phones_clip_is_turned_upright(tmp_path, matrix, upright):
    path = set_matrix(write_clip(tmp_path / "a", frames=2), *matrix)
    clip, wanted = open_clip(path), upright(picture(0))
    assert (clip.height, clip.width) == wanted.shape[:2]
    assert is_like(pictures(clip)[0], wanted)
    if matrix[0] * matrix[3] - matrix[1] * matrix[2] > 0:  # OpenCV turns, but does not mirror.
        assert is_like(cv2.VideoCapture(str(path)).read()[1], wanted)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_a_variable_rate_is_its_mean_and_no_frame_is_lost_or_repeated(tmp_path, name):
    times_ms = [*range(0, 200, 20), *range(200, 1100, 100)]
    clip = open_clip(write_clip(tmp_path / name, times_ms=times_ms))
    assert (clip.variable_rate, clip.missing, clip.damaged) == (True, 0, False)
    assert clip.frame_rate == pytest.approx(18)
    decoder = video.Decoder(clip.path)
    times_s = [at_s for at_s, _ in decoder.timed_frames(decoder.packets(), clip.frame_rate)]
    assert times_s == pytest.approx([ms / 1000 for ms in times_ms])


@pytest.mark.parametrize("rate", [12, 15, 25])
def test_a_raw_stream_has_its_headers_rate_and_plays_from_its_start(tmp_path, rate):
    clip = open_clip(write_clip(tmp_path / "a.h264", frames=12, rate=rate))
    assert (clip.packets, clip.frame_rate, clip.variable_rate) == (12, rate, False)
    assert len(video.read_stretch(clip, 0.5)) == 12
    assert len(list(sample_frames(clip, 2, 1))) == 2


def test_a_stretch_starts_at_the_key_frame_before_its_place(tmp_path):
    clip = open_clip(write_clip(tmp_path / "a"))
    first = next(video.Decoder(clip.path).frames(packets := video.read_stretch(clip, 0.5, 7)))
    assert len(packets) == 7
    assert is_like(video.Pixels(clip.turning)(first), picture(10))


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "h264"), ("a.mkv", "h264"), ("a", "mjpeg")])
@pytest.mark.parametrize("into", [0, 9])
def test_a_truncated_clip_gives_its_frames_and_counts_the_rest(tmp_path, name, codec, into):
    path = write_clip(tmp_path / name, codec)
    path.write_bytes(path.read_bytes()[: packet_places(path)[20][0] + into])
    clip = open_clip(path)
    assert (clip.damaged, clip.packets + clip.missing, clip.frame_rate) == (True, 30, 25)
    assert len(found := pictures(clip)) == 20
    assert are_in_order(found)


def test_decoding_goes_on_after_corrupt_packets(tmp_path):
    path = write_clip(tmp_path / "a", "mjpeg")
    data = bytearray(path.read_bytes())
    for start, size in packet_places(path)[5:8]:
        data[start : start + size] = bytes(size)
    path.write_bytes(data)
    found = pictures(open_clip(path))
    assert len(found) == 27
    assert is_like(found[5], picture(8))


def test_what_is_no_clip_is_refused_with_its_cause(tmp_path):
    (tmp_path / "notes.txt").write_text("not a video\n" * 200)
    (tmp_path / "empty.mkv").touch()
    cv2.imwrite(str(tmp_path / "still.png"), picture(0))
    whole = write_clip(tmp_path / "whole").read_bytes()
    (tmp_path / "headless.mp4").write_bytes(whole.replace(b"moov", b"junk"))
    for name, cause in {
        "notes.txt": "holds no video",
        "empty.mkv": "cannot be read as video",
        "still.png": "single picture",
        "headless.mp4": "before its index",
        "absent.mp4": "does not exist",
        ".": "is not a file",
    }.items():
        with pytest.raises(UsageError, match=cause):
            open_clip(tmp_path / name)
    with pytest.raises(UsageError, match="not addresses"):
        open_clip(Path("rtsp://camera.invalid/stream"))


def test_hardware_that_is_named_is_never_replaced_and_auto_falls_back(tmp_path, monkeypatch):
    def no_device(*_):
        raise av.error.PermissionError(1, "Operation not permitted")

    clip = open_clip(write_clip(tmp_path / "a", frames=2))
    monkeypatch.setattr(video, "_on_hardware", no_device)
    with pytest.raises(UnavailableError, match=r"cuda cannot decode h264 here.*not permitted"):
        video.working_kind(clip, "cuda")
    assert video.working_kind(clip, "auto") == "software"


def test_hardware_gets_the_decoder_that_can_use_it_and_is_named(tmp_path, monkeypatch):
    """FFmpeg's own AV1 decoder takes hardware, and its default one does not."""
    clip, asked = open_clip(write_clip(tmp_path / "a", "av1", frames=3)), []
    if not av.Codec("av1", "r").hardware_configs:
        pytest.skip("This FFmpeg has no hardware for AV1.")
    kind = av.Codec("av1", "r").hardware_configs[0].device_type.name

    def create(name, mode, hardware):
        asked.append((name, hardware.allow_software_fallback))
        return av.codec.CodecContext.create("libdav1d", mode)

    monkeypatch.setattr(av, "CodecContext", SimpleNamespace(create=create))
    assert video.working_kind(clip, "auto") == kind
    decoder = video.Decoder(clip.path, clip.codec, kind)
    assert decoder.name.endswith(f" on {kind}")
    assert len(list(itertools.islice(decoder.frames(decoder.packets()), 9))) == 3
    assert set(asked) == {("av1", False)}
