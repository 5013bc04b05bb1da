"""The samples from which int8 routes learn each tensor's range."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from inferdyno.models.array_files import HeldArray, StoredArray, check_memory, list_arrays
from inferdyno.models.graph import Array
from inferdyno.spec.errors import UsageError
from inferdyno.spec.workload import Port, Workload

Stack = Sequence[np.ndarray[Any, Any]] | np.ndarray[Any, Any]
"""One input's samples. They are a list where their shapes may differ."""
_MOST_REQUESTS = 100
_MOST_BYTES = 128 << 20


def check_calibration(path: Path, workloads: Iterable[Workload]) -> None:
    """Raise UsageError unless the file has samples for every input of every workload."""
    for workload in workloads:
        calibration_samples(path, workload)


def is_raw(path: Path) -> bool:
    """Whether it holds requests, which a model must first turn into arrays."""
    is_arrays = path.suffix.lower() in (".npy", ".npz") or zipfile.is_zipfile(path)
    return path.is_dir() or (path.is_file() and not is_arrays)


def _arrays(path: Path, workload: Workload) -> Mapping[str, StoredArray]:
    if is_raw(path):
        raise UsageError(
            "This command takes --calibration only as arrays by input name, as in an .npz file. "
            "Without it, int8 is calibrated on the command's own images."
        )
    if path.suffix.lower() != ".npy":
        return list_arrays(path, "--calibration")
    names = [port.name for port in workload.source.inputs]
    if len(names) != 1:
        raise UsageError(
            f"--calibration is one array, and {workload.model} has the inputs {', '.join(names)}. "
            "Give an array for each, by name."
        )
    try:
        array = np.lib.format.open_memmap(path, "r")
    except (OSError, ValueError, EOFError) as error:
        raise UsageError(f"--calibration {path} is not a whole .npy file ({error}).") from error
    return {names[0]: HeldArray(path, "--calibration", names[0], array.shape, array.dtype, array)}


def save_as_they_are(samples: Sequence[Sequence[Array]], path: Path) -> None:
    """For a model that keeps its free dimensions: padding would have a say in the ranges."""
    arrays = {
        f"{n}/{place}": a for n, sample in enumerate(samples) for place, a in enumerate(sample)
    }
    np.savez(path, **arrays)  # type: ignore[arg-type]


def calibration_samples(path: Path, workload: Workload) -> list[Stack]:
    """For each input, an array of shape `(calls, *port.shape)`."""
    ports = workload.source.inputs
    arrays = _arrays(path, workload)
    if workload.shapes_vary and "0/0" in arrays:
        numbers = range(len(arrays) // len(ports))
        return [[arrays[f"{n}/{place}"].load() for n in numbers] for place in range(len(ports))]
    missing = [port.name for port in ports if port.name not in arrays]
    if missing:
        raise UsageError(
            f"{path} has no samples for input '{missing[0]}' of {workload.model}. It holds "
            f"{', '.join(arrays)}; name each array after its input."
        )
    stored = [arrays[port.name] for port in ports]
    size_bytes = sum(math.prod(array.shape) * array.dtype.itemsize for array in stored)
    check_memory(size_bytes, f"The samples in {path}", "Give fewer.")
    stacks: list[Stack] = [
        _as_calls(
            array.load(), _at_own_length(port, array.shape) if workload.shapes_vary else port, path
        )
        for port, array in zip(ports, stored, strict=True)
    ]
    if len({len(stack) for stack in stacks}) > 1:
        counts = ", ".join(
            f"{port.name}: {len(stack)}" for port, stack in zip(ports, stacks, strict=True)
        )
        raise UsageError(f"{path} needs as many samples for each input, and has {counts}.")
    return stacks


def own_samples(workload: Workload) -> list[Stack]:
    """The workload's inputs, as a single sample."""
    stacks: list[Stack] = []
    for port, file in zip(workload.source.inputs, workload.input_files, strict=True):
        shape = port.shape or ()
        values = np.load(file, mmap_mode="r").reshape(-1)[: math.prod(shape)]
        stacks.append(values.reshape(1, *shape))
    return stacks


def request_samples(workload: Workload) -> list[Stack]:
    """Of a set, some of its second half: outputs are checked on the first requests."""
    assert workload.requests is not None
    samples: list[list[Array]] = []
    size_bytes, count, places = 0, workload.requests.count, range(len(workload.source.inputs))
    with np.load(workload.requests.file) as archive:
        for number in reversed(range(count // 2, count)[-_MOST_REQUESTS:]):
            samples.append([archive[f"{number}/{place}"] for place in places])
            size_bytes += sum(array.nbytes for array in samples[-1])
            if size_bytes > _MOST_BYTES:
                break
    return [list(stack) for stack in zip(*samples, strict=True)]


def _at_own_length(port: Port, stored: tuple[int, ...]) -> Port:
    """Where a model keeps its free dimensions, samples need not have the workload's sizes."""
    shape = port.shape or ()
    if not shape or len(stored) not in (len(shape), len(shape) + 1):
        return port
    return replace(port, shape=(shape[0], *stored[len(stored) - len(shape) + 1 :]))


def _as_calls(array: Array, port: Port, path: Path) -> Array:
    """Samples come whole, or along the batch axis, where a last partial batch is left out."""
    shape = port.shape or ()
    where = f"'{port.name}' in {path}"
    if array.ndim == len(shape) and shape and shape[0] and array.shape[1:] == shape[1:]:
        calls = len(array) // shape[0]
        array = array[: calls * shape[0]].reshape(calls, *shape)
    elif array.ndim == 0 or array.shape[1:] != shape:
        found, wanted = ("x".join(map(str, s)) for s in (array.shape, ("N", *shape)))
        raise UsageError(f"{where} is {found or 'a scalar'}. Give N samples, as {wanted}.")
    if len(array) == 0:
        raise UsageError(f"{where} has too few samples for one call.")
    floats = "float" in (port.dtype or "float32")
    if array.dtype.kind not in ("fiub" if floats else "iub"):
        raise UsageError(f"{where} holds {array.dtype}, and the input takes {port.dtype}.")
    if not np.isfinite(array).all():
        raise UsageError(f"{where} holds NaN or infinity, which have no int8 range. Remove them.")
    return array
