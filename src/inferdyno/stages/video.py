"""From a video file's packets to upright BGR pixels, through FFmpeg's libraries."""

from __future__ import annotations

import contextlib
import itertools
import os
from typing import Any, Iterable, Iterator

import av
import cv2
from av.video.reformatter import VideoReformatter

from inferdyno.spec.errors import UnavailableError
from inferdyno.spec.video import AUTO, HARDWARE_DECODERS, SOFTWARE, Clip, Turning

STRETCH_PACKETS = 300
_STRETCH_BYTES = 64 << 20
# From release 17 a conversion starts a thread for each CPU, unless it is told otherwise.
_ONE_THREAD: dict[str, Any] = {"threads": 1} if int(av.__version__.split(".")[0]) >= 17 else {}


def open_video(path: str) -> tuple[Any, Any]:
    """The container, and its main video stream or None. A playlist in it can reach only files."""
    options = {"protocol_whitelist": "file"}
    container = av.open(os.path.abspath(path), options=options, metadata_errors="ignore")
    streams = [stream for stream in container.streams.video if stream.codec_context]
    return container, max(streams, key=lambda s: (s.frames != 1, s.width * s.height), default=None)


def read_packets(container: Any, stream: Any) -> Iterator[Any]:
    """Those that hold data, as far as the file can be read."""
    with contextlib.suppress(av.FFmpegError):
        yield from (packet for packet in container.demux(stream) if packet.size)


def is_hidden(packet: Any) -> bool:
    """Whether it comes before the start that an editor chose, and only serves later frames."""
    return bool(getattr(packet, "is_discard", False))


def read_stretch(clip: Clip, place: float, most: int = STRETCH_PACKETS) -> list[Any]:
    """Packets from the key frame before `place`, a share of the clip's length.

    A raw stream has no times to seek by, and gives its first.
    """
    container, stream = open_video(clip.path)
    with container:
        if place and container.duration:
            offset = place * clip.packets / clip.frame_rate / stream.time_base
            with contextlib.suppress(av.FFmpegError):
                container.seek(int(offset) + (stream.start_time or 0), stream=stream)
        packets, size = [], 0
        for packet in itertools.dropwhile(
            lambda each: place and not each.is_keyframe, read_packets(container, stream)
        ):
            # A trimmed MP4 file hides the frames before its start, which a camera would show.
            packets.append(av.Packet(bytes(packet)) if is_hidden(packet) else packet)
            size += packet.size
            if len(packets) >= most or size > _STRETCH_BYTES:
                break
    return packets if packets or not place else read_stretch(clip, 0, most)


def _on_hardware(codec: str, stream: Any, kind: str) -> Any:
    """FFmpeg's default decoder may have no hardware behind it, as with AV1 or Quick Sync."""
    try:
        from av.codec.hwaccel import HWAccel
    except ImportError as error:
        raise UnavailableError("Hardware decoding needs PyAV 14 or newer.") from error
    family, _, device = kind.partition(":")
    for name in filter(av.codecs_available.__contains__, (codec, f"{codec}_{family}")):
        configs = av.Codec(name, "r").hardware_configs
        if any(each.is_supported and each.device_type.name == family for each in configs):
            hardware = HWAccel(family, device or None, allow_software_fallback=False)
            context = av.CodecContext.create(name, "r", hardware)
            context.extradata = stream.codec_context.extradata
            return context
    raise UnavailableError(
        f"PyAV's FFmpeg was built without {family} decoding for {codec}. "
        "Use --decoder software, or build PyAV against an FFmpeg that has it."
    )


class Decoder:
    """One stream's. Frames come in the order in which they are shown."""

    def __init__(self, path: str, codec: str = "", kind: str = SOFTWARE, threads: int = 1) -> None:
        self._container, stream = open_video(path)
        self._stream, self._time_base = stream, stream.time_base
        if kind == SOFTWARE:
            self._context = stream.codec_context
            self._context.thread_type = "AUTO"
            self.name: str = self._context.name
        else:
            self._context, threads = _on_hardware(codec, stream, kind), 1
            self.name = f"{self._context.name} on {kind}"
        self._context.thread_count = self.threads = threads
        self.refused_packets = 0

    def packets(self) -> Iterator[Any]:
        """The file's, read as they are asked for."""
        return read_packets(self._container, self._stream)

    def frames(self, packets: Iterable[Any]) -> Iterator[Any]:
        """A packet that cannot be decoded is passed over. Other packets may follow these."""
        for packet in itertools.chain(packets, [None]):
            try:
                yield from self._context.decode(packet)
            except av.FFmpegError:
                self.refused_packets += packet is not None
        self._context.flush_buffers()

    def timed_frames(self, packets: Iterable[Any], rate: float) -> Iterator[tuple[float, Any]]:
        """With the seconds since the first. One with no later time of its own follows at `rate`."""
        first, at_s = None, -1 / rate
        for frame in self.frames(packets):
            first = frame.pts if first is None else first
            own_s = -1.0 if frame.pts is None else float((frame.pts - first) * self._time_base)
            at_s = own_s if own_s > max(at_s, -1e-9) else at_s + 1 / rate
            yield at_s, frame

    def close(self) -> None:
        self._container.close()


def working_kind(clip: Clip, asked: str) -> str:
    """The decoder to use, once it has given a frame. Raises UnavailableError for a named one."""
    for kind in () if asked == SOFTWARE else HARDWARE_DECODERS if asked == AUTO else (asked,):
        try:
            with contextlib.closing(Decoder(clip.path, clip.codec, kind)) as decoder:
                first = itertools.islice(decoder.packets(), STRETCH_PACKETS)
                if next(decoder.frames(first), None) is not None:
                    return kind
            cause = f"it gives no frame of {clip.pixel_format} at {clip.width}x{clip.height}"
        except (av.FFmpegError, ValueError) as error:
            cause = f"its device does not open ({getattr(error, 'strerror', error)})"
        except UnavailableError:
            if asked != AUTO:
                raise
        if asked != AUTO:
            raise UnavailableError(
                f"{kind} cannot decode {clip.codec} here: {cause}. "
                "Check its driver, or use --decoder software."
            )
    return SOFTWARE


class Pixels:
    """Converts one stream's frames, of any depth and colour range, to upright 8-bit BGR."""

    def __init__(self, turning: Turning) -> None:
        self._turning, self._reformatter = turning, VideoReformatter()

    def __call__(self, frame: Any) -> Any:
        image = self._reformatter.reformat(frame, format="bgr24", **_ONE_THREAD).to_ndarray()
        across, down = self._turning.flipped_across, self._turning.flipped_down
        if self._turning.transposed:
            image = cv2.transpose(image)
        return cv2.flip(image, -1 if across and down else int(across)) if across or down else image
