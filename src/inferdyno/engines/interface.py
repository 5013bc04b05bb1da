"""What an engine adapter implements. Adapters never hold the stopwatch, convert or print."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Dict, Literal, Protocol, runtime_checkable

import numpy as np

from inferdyno.spec.target import EngineInfo, Kernel, Placement, Target, Traits
from inferdyno.spec.workload import Artifact

if TYPE_CHECKING:
    from inferdyno.engines.profiling import Profiler
    from inferdyno.engines.taps import Operations, Tapper

Arrays = Dict[str, "np.ndarray[Any, Any]"]


class Loaded(Protocol):
    """A model that is ready to run. Each call returns when the device has finished."""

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
    """An adapter. Its module imports the vendor's package only inside these methods."""

    traits: Traits

    def describe(self) -> EngineInfo:
        """Import the engine, and list the devices on which it can really run."""

    def load(self, artifact: Artifact, target: Target) -> Loaded:
        """Load for exactly this target; never fall back to another device.

        Raises UnavailableError for an absent device, UnsupportedError for a model, precision or
        option that the engine cannot take. Any other exception makes the case `failed`.
        """


def declares(
    subject: Engine | Loaded,
    flag: Literal["shares_threads", "shares_pool", "takes_any_shape", "collects_garbage"],
) -> bool:
    """An optional attribute, false if absent. docs/adding-an-engine.md says what each means."""
    return bool(getattr(subject, flag, False))


class _Capability(type(Protocol)):  # type: ignore[misc]
    """From Python 3.12, `isinstance` alone misses what a wrapper's `__getattr__` passes on."""

    def __instancecheck__(cls, subject: object) -> bool:
        if Protocol not in cls.__bases__:  # An adapter that inherits from a capability.
            return type.__instancecheck__(cls, subject)
        return all(getattr(subject, name, None) for name in vars(cls) if not name.startswith("_"))


@runtime_checkable
class Prepares(Protocol, metaclass=_Capability):
    def prepare(self) -> None:
        """Import the engine before a load, more cheaply than `Engine.describe` does."""


@runtime_checkable
class PreparesFor(Protocol, metaclass=_Capability):
    def prepare_for(self, artifact: Artifact) -> None:
        """Import whatever more this file needs, so that it does not count as loading."""


@runtime_checkable
class DeviceTimed(Protocol, metaclass=_Capability):
    def device_ns(self, inputs: Any) -> int:
        """Run once, and return the device's own timing."""


@runtime_checkable
class HasSiblings(Protocol, metaclass=_Capability):
    def sibling(self) -> Loaded:
        """Another on the same weights, which can run at the same time in another thread."""


@runtime_checkable
class Profilable(Protocol, metaclass=_Capability):
    def profiler(self, arrays: Arrays, scratch: str) -> Profiler:
        """Takes the arrays of `put` and an empty folder. Only the profiler is used afterwards."""


@runtime_checkable
class Tappable(Protocol, metaclass=_Capability):
    def tapper(self, scratch: str, every: int) -> Tapper:
        """On the same kernels, for one in `every` of their tensors. Only it is used afterwards."""


@runtime_checkable
class Divisible(Protocol, metaclass=_Capability):
    def operations(self) -> Operations:
        """For a reference: its file's nodes, unfused. Only these are used afterwards."""


@runtime_checkable
class Refreshes(Protocol, metaclass=_Capability):
    def refresh(self) -> None:
        """A profiler's step before each burst of calls, which may take its time."""
