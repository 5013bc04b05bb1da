"""What an engine adapter implements. Adapters never hold the stopwatch, convert or print."""

from __future__ import annotations

from typing import Any, Dict, Protocol

import numpy as np

from inferdyno.spec.target import EngineInfo, Kernel, Placement, Target, Traits
from inferdyno.spec.workload import Artifact

Arrays = Dict[str, "np.ndarray[Any, Any]"]


class Loaded(Protocol):
    """A model that is ready to run. Each call returns when the device has finished.

    It may also have `device_ns(inputs)`, which runs once and returns the device's own timing.

    For `inferdyno profile` it has `profiler(arrays, scratch)`, which takes the arrays of `put` and
    an empty folder, and returns an `engines.profiling.Profiler`. Only that is used afterwards.

    It may have `sibling()`, another `Loaded` on the same weights that can run at the same time in
    another thread; without it, concurrent requests get an instance each. `takes_any_shape` is true
    if it honours `Target.any_shape`.
    """

    actual: Placement

    def put(self, arrays: Arrays) -> Any:
        """Bind the inputs, copying them to the device if there is one.

        `arrays` follows `artifact.inputs` in names, order, shapes and dtypes (`bfloat16` comes as
        float32, `string` as NumPy text). Each is contiguous, 64-byte aligned, and outlives
        the model.
        """

    def run(self, inputs: Any) -> Any:
        """Run once on what `put` returned, by the fastest zero-copy call. Only this is timed."""

    def get(self, outputs: Any) -> list[Any]:
        """Copy what `run` returned to the host, in the order of `artifact.outputs`.

        Each item is an array, or lists and dicts that end in arrays or numbers.
        """

    def kernels(self, inputs: Any) -> list[Kernel] | None:
        """The steps that one call executes, or None if the engine cannot say.

        Only `close` follows it, so it may free the model and load it again under a profiler.
        """

    def close(self) -> None:
        """Free the model. A worker in a sweep loads hundreds, one after another."""


class Engine(Protocol):
    """An adapter. Its module imports the vendor's package only inside these methods.

    It may also have `prepare()`, a cheaper way than `describe` to import the engine before a load.
    `prepare_for(artifact)` imports whatever more that file needs. Neither counts as loading.

    `shares_threads` is true if it divides `Target.threads` among concurrent requests itself.
    `shares_pool` is true if each request's own thread works beside one pool of helpers, which is
    then sized for them all. Otherwise it is given each request's share.
    """

    traits: Traits

    def describe(self) -> EngineInfo:
        """Import the engine, and list the devices on which it can really run."""

    def load(self, artifact: Artifact, target: Target) -> Loaded:
        """Load for exactly this target; never fall back to another device.

        Raises UnavailableError for an absent device, UnsupportedError for a model, precision or
        option that the engine cannot take. Any other exception makes the case `failed`.
        """
