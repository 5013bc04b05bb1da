"""What an engine's `generator.py` implements. No sampler, template or stop token has a say."""

from __future__ import annotations

from typing import Any, Collection, Mapping

import numpy as np

from inferdyno.spec.codes import Code
from inferdyno.spec.target import Notice, Placement
from inferdyno.spec.workload import Artifact


class Generates:
    """A loaded language model, with a cache for one sequence."""

    actual: Placement

    def reset(self) -> None:
        """Empty the cache."""
        raise NotImplementedError

    def feed(self, ids: Any) -> Any:
        """Append these int32 ids. Returns the last one's logits, whose `argmax` must work."""
        raise NotImplementedError

    def on_host(self, logits: Any) -> Any:
        """A float32 copy of what `feed` returned."""
        return np.array(logits, np.float32)

    def put(self, arrays: Mapping[str, Any]) -> Any:
        return arrays

    def kernels(self, inputs: Any) -> None:
        """What really ran is read from the weights."""


def context_of(artifact: Artifact) -> int:
    """The most tokens that the cache must hold."""
    return (artifact.inputs[0].shape or ())[-1]


def lacking(built: Collection[str], names: Mapping[str, str], advice: str) -> tuple[Notice, ...]:
    """`slow-build`, if the CPU has more. `names` gives the build's word for each of NumPy's."""
    core = getattr(np, "_core", None) or vars(np)["core"]
    has = core._multiarray_umath.__cpu_features__
    missing = [theirs for ours, theirs in names.items() if has.get(ours) and theirs not in built]
    message = (
        f"This build does not use the CPU's {', '.join(missing)}, so it can be several times "
        f"slower than the engine is. {advice}"
    )
    return (Notice(Code.SLOW_BUILD, message),) if missing else ()
