"""The files and vendor libraries behind the sensors and the machine's settings."""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Dict, Tuple

from inferdyno.host.cpus import ROOT
from inferdyno.host.extras import install_command

_NVIDIA_FILES = ("proc/driver/nvidia/version", "dev/nvidiactl", "dev/dxg")
_AMD_FILES = ("sys/class/kfd/kfd", "dev/kfd")

Gpus = Tuple[Any, Dict[int, Any]]
"""A vendor's library, initialised, and its handles by index. With no driver there are none."""


class SensorError(Exception):
    """The hardware is here and cannot be read. The message is a sentence or two that says why."""


@dataclass(frozen=True)
class System:
    """This machine, unless it is given another tree and other libraries."""

    root: Path = ROOT
    load: Callable[[str], Any] = importlib.import_module
    platform: str = sys.platform

    def has(self, *names: str) -> bool:
        """Whether any of these paths exists."""
        return any(next(self.root.glob(name), None) for name in names)


def this_system() -> System:
    """The one place where the real machine is chosen."""
    return System()


@contextlib.contextmanager
def nvidia_gpus(system: System) -> Iterator[Gpus]:
    """Those that this process may open, through `pynvml`. Raises SensorError."""
    library, handles = None, {}
    if system.platform == "win32" or system.has(*_NVIDIA_FILES):
        try:
            module = system.load("pynvml")
        except ImportError as error:
            message = f"Reading NVIDIA GPUs needs an extra. Run: {install_command('sensors')}"
            raise SensorError(message) from error
        try:
            module.nvmlInit()
            library = module
        except module.NVMLError as error:
            # On Windows and WSL, only trying shows whether there is a driver.
            if system.has(*_NVIDIA_FILES[:2]):
                raise SensorError(f"NVML did not start: {error}.") from error
    if library is None:
        yield None, {}
        return
    try:
        with contextlib.suppress(library.NVMLError):
            for index in range(library.nvmlDeviceGetCount()):
                with contextlib.suppress(library.NVMLError):
                    handles[index] = library.nvmlDeviceGetHandleByIndex(index)
        yield library, handles
    finally:
        with contextlib.suppress(library.NVMLError):
            library.nvmlShutdown()


@contextlib.contextmanager
def amd_gpus(system: System) -> Iterator[Gpus]:
    """Those of AMD's compute driver, through `amdsmi`. Raises SensorError."""
    if not system.has(*_AMD_FILES):
        yield None, {}
        return
    try:
        library = system.load("amdsmi")
    except (ImportError, KeyError, OSError, AttributeError) as error:  # KeyError: ROCm is absent.
        message = "Reading AMD GPUs needs ROCm and the amdsmi package that comes with it."
        raise SensorError(message) from error
    try:
        library.amdsmi_init()
    except library.AmdSmiException as error:
        raise SensorError(f"AMD SMI did not start: {one_line(error)}.") from error
    handles = {}
    try:
        with contextlib.suppress(library.AmdSmiException):
            handles = dict(enumerate(library.amdsmi_get_processor_handles()))
        yield library, handles
    finally:
        with contextlib.suppress(library.AmdSmiException):
            library.amdsmi_shut_down()


def one_line(error: Exception) -> str:
    """A vendor's message, to go inside a sentence."""
    return " ".join(str(error).split()).rstrip(".")
