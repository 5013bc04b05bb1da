"""A loaded pipeline on real video: its streams timed, and every frame of its clip in order."""

from __future__ import annotations

import functools
import gc
import itertools
import sys
from time import perf_counter, process_time
from typing import Any, Iterator, Sequence

import numpy as np

from inferdyno.engines.interface import Loaded
from inferdyno.spec.errors import UnavailableError, UnsupportedError
from inferdyno.spec.messages import PlayStreams, ScreenFrames
from inferdyno.spec.video import Playback, Screening, Trial
from inferdyno.worker import arrays, memory
from inferdyno.worker.cameras import run_flat_out, run_paced
from inferdyno.worker.overlap import Frame, Overlap, Stages
from inferdyno.worker.session import ModelScenario, Session
from inferdyno.worker.stream import ModelInputs, PipelineScenario

try:
    from inferdyno.stages import video
except ImportError as error:
    raise UnavailableError(
        f"--video needs PyAV in the engine's environment ({error}). "
        f"Run: uv pip install --python {sys.executable} av"
    ) from error

_MOST_DECODER_THREADS = 8
_PLACES_TRIED = 8


class _Server:
    """One call in flight, with input tensors of its own. A part-filled batch costs a full one."""

    def __init__(self, session: Session, scenario: PipelineScenario, model: Loaded) -> None:
        self._model, self._ports = model, session.artifact.outputs
        self._inputs = ModelInputs(session, scenario.feed, scenario.head.name)
        self._size = scenario.batch_size

    def __call__(self, prepared: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        for slot, (pixels, fit) in enumerate(prepared):
            self._inputs.batch.normalise(pixels, fit, slot)
        fits, model = [fit for _, fit in prepared], self._model
        inputs = self._inputs.arrays(fits + fits[-1:] * (self._size - len(fits)))
        outputs = model.get(model.run(model.put(inputs)))
        return list(arrays.comparable_outputs(outputs, self._ports).values()), fits


def _scenario(session: Session) -> PipelineScenario:
    assert isinstance(session.scenario, PipelineScenario)
    return session.scenario


def _stages(session: Session, playback: Playback, streams: int) -> Stages:
    scenario = _scenario(session)
    feed, resize = scenario.feed, scenario.inputs.batch.resize

    def prepare(pixels: video.Pixels, frame: Any) -> Any:
        return resize(pixels(frame), reuse=False)

    def finish(returned: tuple[list[Any], list[Any]]) -> list[Any]:
        return scenario.boxes(*returned, feed.confidence, feed.nms)

    converters = [video.Pixels(playback.clip.turning) for _ in range(streams)]
    models = ModelScenario(session).models(session.target.concurrency)
    gc.enable()
    return Stages(
        [functools.partial(prepare, pixels) for pixels in converters],
        [_Server(session, scenario, model) for model in models],
        finish,
        scenario.batch_size,
    )


def _decoder_threads(cpus: int, streams: int) -> int:
    """Few streams on many cores share each picture's decoding out, as FFmpeg would."""
    return max(1, min(cpus // (2 * streams), _MOST_DECODER_THREADS))


class _Camera:
    """Plays packets that are in memory, as a network would have put them, round and round."""

    def __init__(self, decoder: video.Decoder, packets: Sequence[Any], place: float) -> None:
        """It starts at the key frame before `place`, a share of the packets."""
        self._now_ns = 0
        self._arrived_ns: dict[int | None, int] = {}
        keys = (n for n in range(int(place * len(packets)), 0, -1) if packets[n].is_keyframe)
        rounds = itertools.chain([packets[next(keys, 0) :]], itertools.repeat(packets))
        self._frames = (frame for each in rounds for frame in decoder.frames(self._arriving(each)))

    def _arriving(self, packets: Sequence[Any]) -> Iterator[Any]:
        for packet in packets:
            self._arrived_ns[packet.pts] = self._now_ns
            yield packet

    def __call__(self, now_ns: int) -> tuple[Any, int]:
        self._now_ns = now_ns
        frame = next(self._frames)
        return frame, self._arrived_ns.get(frame.pts, now_ns)


def _stretch(playback: Playback, kind: str, process: int) -> list[Any]:
    """Each process has its own part of a long clip, so that an interval covers their variety."""
    clip = playback.clip
    length = min(clip.packets, playback.most_frames or clip.packets)
    most = min(length, video.STRETCH_PACKETS)
    for step in range(_PLACES_TRIED):  # A part may be damaged throughout.
        share = (process / playback.processes + step / _PLACES_TRIED) % 1
        packets = video.read_stretch(clip, share * (length - most) / clip.packets, most)
        for number, packet in enumerate(packets):
            packet.pts = number  # The decoder hands it on to the packet's frame.
        decoder = video.Decoder(clip.path, clip.codec, kind)
        gives_frames = next(decoder.frames(packets), None) is not None
        decoder.close()
        if gives_frames:
            return packets
    raise UnsupportedError(f"No stretch of {clip.path} can be decoded. Encode it again.")


def play(session: Session, request: PlayStreams) -> Trial:
    playback, began_s = request.playback, process_time()
    clip, streams = playback.clip, playback.streams
    kind = video.working_kind(clip, playback.decoder)
    packets = _stretch(playback, kind, request.process)
    gc.collect()  # The decoders that tried the clip still hold their frames.
    threads = _decoder_threads(request.cpus, streams)
    decoders = [video.Decoder(clip.path, clip.codec, kind, threads) for _ in range(streams)]
    place = request.process / playback.processes
    cameras = [_Camera(own, packets, (place + n / streams) % 1) for n, own in enumerate(decoders)]
    stages = _stages(session, playback, streams)
    for number, camera in enumerate(cameras):
        for _ in range(1 + 5 * number % 16):  # Real cameras' key frames do not come together.
            frame, _arrived = camera(0)
    for server in stages.servers:
        server([stages.prepare[0](frame)])

    flat_out, paced = run_flat_out(stages, cameras, playback.warm_s, playback.flat_out_s), None
    if request.latencies:
        limits = (playback.frame_rate, playback.deadline_ms, playback.warm_s, playback.paced_s)
        paced, latencies = run_paced(stages, cameras, *limits)
        np.save(request.latencies, np.array(latencies, np.int64))
    peak_mib, cpu_s = memory.resident_and_peak()[1], process_time() - began_s
    return Trial(decoders[0].name, decoders[0].threads, flat_out, paced, peak_mib, cpu_s)


class _Screen:
    """The clip as one stream, read from its file as it goes."""

    def __init__(self, session: Session, playback: Playback) -> None:
        clip, self._playback = playback.clip, playback
        kind = video.working_kind(clip, playback.decoder)
        # With several threads, an error in one can cost the frames that the others hold.
        self._decoder = video.Decoder(clip.path, clip.codec, kind, threads=1)
        self.stages, self._packets_read, self._shown = _stages(session, playback, 1), 0, 0
        timed = self._decoder.timed_frames(self._counted(), clip.frame_rate)
        self._frames = itertools.islice(timed, playback.most_frames)

    def _counted(self) -> Iterator[Any]:
        for packet in self._decoder.packets():
            self._packets_read += not video.is_hidden(packet)
            yield packet

    @property
    def packets(self) -> int:
        """Those that should have given a frame. Short of the clip's end, a decoder holds others."""
        if self._shown == self._playback.most_frames:
            return self._shown + self._decoder.refused_packets
        return self._packets_read

    def more(self, seconds: float, seen: list[tuple[float, int, int]]) -> Iterator[Frame]:
        """The next frames, for about so long. Each adds its `FRAME_COLUMNS` to `seen`."""
        until, turned = perf_counter() + seconds, self._playback.clip.turning.transposed
        for at_s, frame in self._frames:
            number, self._shown = self._shown, self._shown + 1
            width, height = frame.width, frame.height
            seen.append((at_s, height, width) if turned else (at_s, width, height))
            yield Frame(0, number, frame)
            if perf_counter() > until:
                return


_screen = functools.lru_cache(maxsize=1)(_Screen)


def screen(session: Session, request: ScreenFrames) -> Screening:
    own = _screen(session, request.playback)
    seen: list[tuple[float, int, int]] = []
    boxes: list[tuple[float, ...]] = []

    def deliver(frames: list[Frame]) -> None:
        boxes.extend((frame.number, *row) for frame in frames for row in frame.value.tolist())

    Overlap(own.stages, [own.more(request.seconds, seen)], deliver).run()
    head, peak_mib = _scenario(session).head, memory.resident_and_peak()[1]
    return Screening(tuple(seen), tuple(boxes), own.packets, head.name, head.classes, peak_mib)
