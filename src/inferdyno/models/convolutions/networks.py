"""The convolutions of well-known networks, in order, at batch 1 and their usual image size."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from inferdyno.spec.convolutions import ConvShape

_DETECTIONS = 3 * (80 + 5)


class _Map(NamedTuple):
    channels: int
    side: int

    def halved(self) -> _Map:
        return _Map(self.channels, self.side // 2)


class _Net(list[ConvShape]):
    def conv(self, x: _Map, filters: int, size: int, stride: int = 1, padded: bool = True) -> _Map:
        padding = size // 2 if padded else 0
        self.append(ConvShape(x.channels, x.side, filters, size, 1, stride, padding))
        return _Map(filters, self[-1].output[-1])

    def squeezes(self, x: _Map, filters: int, layers: int) -> _Map:
        """1x1 to `filters` and 3x3 to twice as many, in turn."""
        for number in range(layers):
            x = self.conv(x, 2 * filters, 3) if number % 2 else self.conv(x, filters, 1)
        return x

    def detect(self, x: _Map, filters: int) -> None:
        self.conv(self.conv(x, filters, 3), _DETECTIONS, 1)


def _alexnet(net: _Net) -> None:
    """The paper's widths, on one device: without its two groups."""
    net.conv(_Map(3, 227), 96, 11, 4, padded=False)
    net.conv(_Map(96, 27), 256, 5)
    x = _Map(256, 13)
    for filters in (384, 384, 256):
        x = net.conv(x, filters, 3)


def _vgg16(net: _Net) -> None:
    x = _Map(3, 224)
    for filters, layers in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        for _ in range(layers):
            x = net.conv(x, filters, 3)
        x = x.halved()


def _resnet34(net: _Net) -> None:
    x = net.conv(_Map(3, 224), 64, 7, 2).halved()
    for filters, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for _ in range(blocks):
            stride = 1 if filters == x.channels else 2
            y = net.conv(net.conv(x, filters, 3, stride), filters, 3)
            if stride == 2:
                net.conv(x, filters, 1, 2)
            x = y


def _yolov4(net: _Net) -> None:
    x, stages = net.conv(_Map(3, 608), 32, 3), []
    for filters, blocks in ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4)):
        x = net.conv(x, filters, 3, 2)
        width = filters if blocks == 1 else filters // 2
        net.conv(x, width, 1)
        y = net.conv(x, width, 1)
        for _ in range(blocks):
            y = net.conv(net.conv(y, filters // 2, 1), width, 3)
        net.conv(y, width, 1)
        x = net.conv(_Map(2 * width, x.side), filters, 1)
        stages.append(x)
    net.squeezes(x, 512, 3)
    x = net.squeezes(_Map(4 * 512, x.side), 512, 3)  # After the pyramid of pools.
    for stage in (stages[3], stages[2]):
        filters = stage.channels // 2
        net.conv(x, filters, 1)
        net.conv(stage, filters, 1)
        x = net.squeezes(stage, filters, 5)
    net.detect(x, 256)
    for filters in (256, 512):
        x = net.conv(x, filters, 3, 2)
        x = net.squeezes(_Map(2 * filters, x.side), filters, 5)
        net.detect(x, 2 * filters)


def _yolov4_tiny(net: _Net) -> None:
    x = net.conv(net.conv(_Map(3, 416), 32, 3, 2), 64, 3, 2)
    for filters in (64, 128, 256):
        x = net.conv(x, filters, 3)
        half = _Map(filters // 2, x.side)
        net.conv(net.conv(half, half.channels, 3), half.channels, 3)
        net.conv(x, filters, 1)
        x = _Map(2 * filters, x.side).halved()
    x = net.conv(net.conv(x, 512, 3), 256, 1)
    net.detect(x, 512)
    net.conv(x, 128, 1)
    net.detect(_Map(128 + 256, 2 * x.side), 256)


NETWORKS: dict[str, Callable[[_Net], None]] = {
    "alexnet": _alexnet,
    "vgg16": _vgg16,
    "resnet34": _resnet34,
    "yolov4": _yolov4,
    "yolov4-tiny": _yolov4_tiny,
}


def network_layers(name: str) -> list[ConvShape] | None:
    """None for a name that is no network's. Case, hyphens and underscores do not matter."""
    for known, build in NETWORKS.items():
        if known.replace("-", "") == name.lower().replace("-", "").replace("_", ""):
            net = _Net()
            build(net)
            return list(net)
    return None
