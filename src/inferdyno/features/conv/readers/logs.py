"""A tree of nvprof logs: `LIBRARY/nvprof_comp_C_HW_K_RS.txt`, and likewise in `metrics/NAME/`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

from inferdyno.features.profile.readers import read_profile
from inferdyno.reading.folders import files_below
from inferdyno.spec.codes import Code
from inferdyno.spec.convolutions import ConvShape, ImportedTimes
from inferdyno.spec.errors import UsageError
from inferdyno.spec.libraries import library_name
from inferdyno.spec.profiles import KernelTime, Profile
from inferdyno.spec.target import Notice

_PREFIX = "nvprof_comp_"
_MOST_LOGS = 200_000
_SET_UP_SHARE = 0.01


def find_logs(folder: Path) -> list[Path]:
    """At any depth, but for the copies in the run folder of an earlier import."""
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder. Name the one that holds the libraries' logs.")
    files = list(files_below(folder))
    runs = {file.parent for file in files if file.name == "events.jsonl"} - {folder}
    found = (file for file in files if fnmatch(file.name.lower(), f"{_PREFIX}*.txt"))
    logs = sorted(path for path in found if path.is_file() and runs.isdisjoint(path.parents))
    if not logs:
        raise UsageError(
            f"{folder} holds no logs named as in cudnn/{_PREFIX}64_112_128_3.txt. Name another."
        )
    if len(logs) > _MOST_LOGS:
        raise UsageError(f"{folder} holds over {_MOST_LOGS:,} logs. Import a part of it.")
    return logs


def _subject(log: Path) -> tuple[ConvShape, str]:
    try:
        if shape := ConvShape.of_name(log.stem.lower().removeprefix(_PREFIX)):
            return shape, library_name(log.absolute().parent.name)
        raise ValueError(f"its name is not {_PREFIX}C_HW_K_RS.txt")
    except ValueError as error:
        raise UsageError(f"Cannot place {log}: {error}. Rename it, or move it away.") from error


def _metric(log: Path) -> str:
    """Empty for a timing log, which may also lie under `metrics/None/`."""
    folder = log.absolute().parent.parent
    return folder.name if folder.parent.name.lower() == "metrics" and folder.name != "None" else ""


def _read(log: Path, folder: Path) -> Profile:
    """An empty or cut-off log is one more way for a run to have failed."""
    try:
        return read_profile(log)
    except UsageError as error:
        reason = str(error).replace(str(log), log.relative_to(folder).as_posix())
        return Profile(log.name, "nvprof", "failed", reason)


def _doubts(kernels: Sequence[KernelTime], iterations: int) -> Iterator[Notice]:
    own = [kernel for kernel in kernels if not kernel.added]
    rare = [kernel for kernel in own if (kernel.count or 0) < iterations]
    if own and rare == own:
        message = f"No kernel ran {iterations:,} times. If the logs had fewer, give --iterations."
        yield Notice(Code.ITERATIONS_DOUBTFUL, message)
    elif sum(k.ms or 0 for k in rare) > _SET_UP_SHARE * sum(k.ms or 0 for k in own):
        message = (
            f"Over {_SET_UP_SHARE:.0%} of the time is in kernels that did not run in every "
            "iteration, such as the trials of TensorRT's builder. It is counted."
        )
        yield Notice(Code.INCLUDES_SET_UP, message)


def _with_timing(event: ImportedTimes, profile: Profile) -> ImportedTimes:
    if profile.status != "ok":
        return replace(event, problem=profile.reason)
    if not any(kernel.ms and not kernel.added for kernel in profile.kernels):
        return replace(event, problem="The log holds no kernel's time.")
    kernels = tuple(
        KernelTime(kernel.name, ms=kernel.ms, count=kernel.count, added=kernel.added)
        for kernel in profile.kernels
    )
    notices = (*profile.warnings, *_doubts(kernels, event.iterations))
    return replace(event, kernels=kernels, notices=notices)


def _with_counters(event: ImportedTimes, metric: str, profile: Profile) -> ImportedTimes:
    """Each kernel takes its time from the timing log, which weighs it in a ratio."""
    if profile.status != "ok":
        notice = Notice(Code.COUNTER_MISSING, f"Not measured: {metric}. {profile.reason}")
        return replace(event, notices=(*event.notices, notice))
    times = {kernel.name: kernel.ms for kernel in event.kernels}
    kernels = (
        KernelTime(k.name, ms=times.get(k.name), count=k.count, counters=k.counters)
        for k in profile.kernels
    )
    return replace(event, counted=(*event.counted, *kernels))


def read_logs(
    folder: Path, logs: Sequence[Path], *, system: str, iterations: int
) -> list[ImportedTimes]:
    """One record for each shape and library, in order of size."""
    places: dict[tuple[ConvShape, str], dict[str, Path]] = {}
    for log in logs:
        metric = _metric(log)
        if (other := places.setdefault(_subject(log), {}).setdefault(metric, log)) != log:
            raise UsageError(f"{other} and {log} are of the same run. Import one tree at a time.")
    events = []
    for shape, library in sorted(places, key=lambda key: (key[0].features, key[1])):
        event = ImportedTimes(shape, library, system, iterations)
        for metric, log in sorted(places[shape, library].items()):
            profile = _read(log, folder)
            event = (
                _with_counters(event, metric, profile) if metric else _with_timing(event, profile)
            )
        events.append(event)
    return events
