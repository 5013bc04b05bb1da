"""Fits a recipe to the NVIDIA driver here. The usual wheels are for CUDA 13, or for no GPU."""

from __future__ import annotations

import ctypes
import os
import sys

from inferdyno.spec.catalog import FOR_CUDA_12, TORCH_FOR_GPUS, Recipe


def driver_cuda() -> int | None:
    """The newest major version of CUDA that the driver runs; None without one."""
    version = ctypes.c_int()
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    driver.cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000 or None


def for_this_driver(recipe: Recipe) -> Recipe:
    """The same recipe, in its builds for CUDA 12 if the driver runs nothing newer."""
    changes = FOR_CUDA_12.get(recipe.name)
    return recipe._replace(**changes) if changes and driver_cuda() == 12 else recipe


def torch_flags(recipe: Recipe) -> tuple[str, ...]:
    """For uv. PyPI's PyTorch is for CUDA 13 on Linux, and only for the CPU on Windows."""
    name = recipe.name.removesuffix(f"-{recipe.version}")
    if name not in TORCH_FOR_GPUS or "UV_TORCH_BACKEND" in os.environ:
        return ()
    cuda = driver_cuda()
    return ("--torch-backend=auto",) if cuda and (cuda < 13 or sys.platform == "win32") else ()


def missing_gpu(recipe: Recipe) -> str | None:
    """A warning, if the recipe is for an NVIDIA GPU and none can run it here."""
    name = recipe.name.removesuffix(f"-{recipe.version}")
    if name not in FOR_CUDA_12 or (driver_cuda() or 0) >= 12:
        return None
    return (
        f"{name} will find no GPU, because there is no NVIDIA driver for CUDA 12 or newer here. "
        "Install one, then remove this environment and add it again."
    )
