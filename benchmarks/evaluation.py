"""Does `eval` measure a planted 200 MB, and how does it grow from 1,000 to 10,000 samples?

The model is tiny, so that only the harness's own time and memory show. Exits with 1 on a miss.
"""

import contextlib
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import psutil
import tools
from PIL import Image

PLANTED_BYTES = 200_000_000
FLAGS = ("--engine", "onnxruntime", "--time", 1)


def write_images(folder, count):
    noise = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)
    Image.fromarray(noise).resize((320, 240)).save(folder / "image.jpg")
    for number in range(count):
        path = folder / "images" / str(number % 3) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.hardlink_to(folder / "image.jpg")
    return folder / "images"


def write_model(folder, planted_bytes):
    """It copies its three channel means until they fill that many bytes, on every call."""
    copies = max(1, planted_bytes // 12)
    text = f"""<ir_version: 9, opset_import: ["" : 17]>
    g (float[1,3,224,224] x) => (float[1,3] y) {{
        mean = ReduceMean<axes=[2,3], keepdims=0>(x)
        copies = Constant<value_ints=[{copies},1]>()
        planted = Tile(mean, copies)
        y = ReduceMax<axes=[0]>(planted) }}"""
    onnx.save(onnx.parser.parse_model(text), folder / f"plant-{planted_bytes}.onnx")
    return folder / f"plant-{planted_bytes}.onnx"


def seconds_and_peak_mib(model, images, samples, run_dir):
    """The peak is that of the controller and its workers together."""
    arguments = (
        "eval",
        model,
        "--data",
        images,
        "--samples",
        samples,
        *FLAGS,
        "--run-dir",
        run_dir,
    )
    command = [sys.executable, "-m", "inferdyno", *map(str, arguments)]
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            family = (process, *process.children(recursive=True))
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.02)
    if process.returncode:
        sys.exit(f"{' '.join(command)} ended with status {process.returncode}")
    return time.perf_counter() - started, peak / 2**20


def main():
    tools.print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        images = write_images(folder, 10_000)
        bare, planted = (write_model(folder, size) for size in (0, PLANTED_BYTES))
        rows = tools.inferdyno_json("eval", bare, planted, "--data", images, "--blaze", *FLAGS)
        below, above = (row["memory_mib"]["peak"] for row in rows["results"])
        found = (above - below) * 2**20
        print(f"A planted {PLANTED_BYTES / 1e6:.0f} MB is measured as {found / 1e6:.1f} MB")
        costs = [seconds_and_peak_mib(bare, images, n, folder / str(n)) for n in (1000, 10_000)]
    tools.print_header("Samples", "Time", "Peak memory")
    for samples, (seconds, mib) in zip(("1,000", "10,000"), costs, strict=True):
        tools.print_row(samples, f"{seconds:.1f} s", f"{mib:.0f} MiB")
    slower, larger = (many / few for few, many in zip(*costs, strict=True))
    tools.print_row("Ratio (limit)", f"{slower:.1f} (11)", f"{larger:.2f} (1.2)")
    return int(not math.isclose(found, PLANTED_BYTES, rel_tol=0.05) or slower > 11 or larger > 1.2)


if __name__ == "__main__":
    sys.exit(main())
