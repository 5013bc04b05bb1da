"""Plain coloured images, and classifiers that name their colour."""

import numpy as np
from PIL import Image
from support.model_files import save_onnx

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
