"""Plain coloured images, and classifiers that name their colour."""

import numpy as np
from PIL import Image
from support.model_files import save_onnx
from support.tflite_models import Graph

COLOURS = {"0": (220, 30, 30), "1": (30, 220, 30), "2": (30, 30, 220)}


def write_images(folder, each=4, names=tuple(COLOURS)):
    for name, colour in zip(names, COLOURS.values(), strict=True):
        (folder / name).mkdir(parents=True)
        for number in range(each):
            Image.new("RGB", (40 + number, 30), colour).save(folder / name / f"{number}.png")
    return folder


def colour_model(path, *, classes=3, first=0, channels_last=False, dtype="float", size="16"):
    """Class `first + c` scores the mean of channel c."""
    weights = np.zeros((3, classes), np.float32)
    weights[range(3), [(first + c) % classes for c in range(3)]] = 1
    shape = f"1,{size},{size},3" if channels_last else f"1,3,{size},{size}"
    text = f"""g ({dtype}[{shape}] x) => (float[1,{classes}] y) {{
        real = Cast<to=1>(x)
        mean = ReduceMean<keepdims=0>(real, axes)
        y = MatMul(mean, w) }}"""
    return save_onnx(path, text, w=weights, axes=np.array([1, 2] if channels_last else [2, 3]))


def fragile_model(path):
    """It names every colour in fp32. In int8 its weights round to one value, so all classes tie.

    Its outputs hardly move when they do, so only labels can show the loss.
    """
    text = """g (float[1,3,16,16] x) => (float[1,3] y) {
        mean = ReduceMean<keepdims=0>(x, axes)
        y = MatMul(mean, w) }"""
    return save_onnx(path, text, w=1000 + np.eye(3, dtype=np.float32), axes=np.array([2, 3]))


QUANTIZED_MACS = 16 * 16 * 3 * 9 + 3 * 1001


def quantized_colour_model(path):
    """A TFLite file with a uint8 MobileNet's interface: raw pixels, and a background class first.

    Class `1 + c` scores the peak of channel c, through a depthwise and a pointwise convolution.
    """
    graph, pixels, scores = Graph(), (1 / 128, 128), (1 / 16, 128)
    x, same = (graph.tensor(n, (1, 16, 16, 3), "uint8", quantization=pixels) for n in ("x", "same"))
    peak = graph.tensor("peak", (1, 1, 1, 3), "uint8", quantization=pixels)
    cell = graph.tensor("cell", (1, 1, 1, 1001), "uint8", quantization=scores)
    y = graph.tensor("y", (1, 1001), "uint8", quantization=scores)

    def weights_and_bias(name, weights, channels, scale):
        bias = np.zeros(channels, np.int32)
        return (
            graph.constant(name, weights + 128, quantization=(scale, 128)),
            graph.constant(f"{name}_bias", bias, quantization=(scale * pixels[0], 0)),
        )

    centre, picks = np.zeros((1, 3, 3, 3), np.uint8), np.zeros((1001, 1, 1, 3), np.uint8)
    centre[0, 1, 1] = 64
    picks[1:4, 0, 0] = 64 * np.eye(3)
    steps = {"strideH": 1, "strideW": 1}
    graph.operator(
        "DEPTHWISE_CONV_2D", [x, *weights_and_bias("centre", centre, 3, 1 / 64)], [same],
        "DepthwiseConv2DOptions", depthMultiplier=1, **steps,
    )  # fmt: skip
    window = {"filterHeight": 16, "filterWidth": 16, "padding": 1, **steps}
    graph.operator("MAX_POOL_2D", [same], [peak], "Pool2DOptions", **window)
    inputs = [peak, *weights_and_bias("picks", picks, 1001, 1 / 16)]
    graph.operator("CONV_2D", inputs, [cell], "Conv2DOptions", **steps)
    graph.operator("RESHAPE", [cell, graph.constant("flat", np.int32([1, 1001]))], [y])
    return graph.save(path, [x], [y])
