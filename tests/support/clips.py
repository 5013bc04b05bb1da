"""Tiny real clips, in which a red square moves across the cells that `red_finder` scores."""

import struct
from fractions import Fraction

import av
import numpy as np

ENCODERS = {
    "h264": ("libx264", "mp4", {"g": "10", "x264-params": "b-adapt=0:scenecut=0"}),
    "hevc": ("libx265", "mp4", {"x265-params": "log-level=none:pools=1"}),
    "vp9": ("libvpx-vp9", "webm", {"deadline": "realtime"}),
    "av1": ("libsvtav1", "mkv", {"preset": "12"}),
    "mjpeg": ("mjpeg", "avi", {}),
}


def square(number):
    """Its left and top in this frame of 128x64."""
    return 32 * (number % 4), 32 * (number // 4 % 2)


def picture(number, size=(128, 64)):
    """In BGR."""
    image = np.full((size[1], size[0], 3), (90, 20, 20), np.uint8)
    left, top = square(number)
    image[top : top + 32, left : left + 32] = 0, 0, 255
    return image


def write_clip(
    path, codec="h264", *, frames=30, size=(128, 64), pixels=None, times_ms=None, rate=25
):
    """At that rate, or at these times. With no suffix, `path` gets the codec's usual."""
    encoder, suffix, options = ENCODERS[codec]
    path = path if path.suffix else path.with_suffix(f".{suffix}")
    flags = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    with av.open(str(path), "w", options=flags) as file:
        stream = file.add_stream(encoder, rate, options=options)
        stream.width, stream.height = size
        stream.pix_fmt = pixels or ("yuvj420p" if codec == "mjpeg" else "yuv420p")
        stream.codec_context.time_base = base = Fraction(1, 1000 if times_ms else rate)
        for number, pts in enumerate(times_ms or range(frames)):
            frame = av.VideoFrame.from_ndarray(picture(number, size), "bgr24")
            frame.pts, frame.time_base = pts, base
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def set_matrix(path, a, b, c, d):
    """Gives an MP4 file's track a display matrix, as a phone does."""
    data = bytearray(path.read_bytes())
    matrix = (a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30)
    struct.pack_into(">9i", data, data.index(b"tkhd") + 44, *matrix)
    path.write_bytes(data)
    return path


def packet_places(path):
    """The offset and the size of each."""
    with av.open(str(path)) as file:
        return [(packet.pos, packet.size) for packet in file.demux(video=0) if packet.size]
