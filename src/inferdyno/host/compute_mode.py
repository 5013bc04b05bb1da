"""Whether an NVIDIA GPU takes only one process at a time."""

from __future__ import annotations

from inferdyno.host.provenance import output_of


def has_exclusive_gpu() -> bool:
    """Any of them: CUDA and the driver number cards differently. A suspended worker keeps its card.

    The driver's own program is asked, since the library for NVML is an extra.
    """
    return "Exclusive" in output_of("nvidia-smi", "--query-gpu=compute_mode", "--format=csv")
