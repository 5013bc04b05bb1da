"""Turns libraries and the target flags into a plan's cases."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from inferdyno.features.conv.analysis.selector import Picker, leaves, machine_notices, range_notices
from inferdyno.measuring.engines import ALL, Offer
from inferdyno.measuring.inputs import ModelUnderTest
from inferdyno.measuring.options import Settings
from inferdyno.measuring.planner import Choice, Planner
from inferdyno.models.convolutions.workloads import convolution_workloads
from inferdyno.spec.codes import Code
from inferdyno.spec.convolutions import ConvShape, Selector
from inferdyno.spec.errors import UsageError
from inferdyno.spec.libraries import LIBRARIES, SELECTOR, Library, library_name
from inferdyno.spec.plan import Failure, Progress
from inferdyno.spec.target import Notice

_KINDS = tuple(dict.fromkeys(library.device for library in LIBRARIES.values()))


@dataclass(frozen=True)
class _Entry:
    """A library on one device and thread count, and why it cannot run there, if so."""

    library: Library
    choice: Choice
    refusal: Failure | None


def check_libraries(names: Sequence[str], settings: Settings) -> list[str]:
    """In our spelling. Also refuses the target flags that mean nothing to these libraries."""
    if set(settings.precision) - {"fp32"}:
        raise UsageError(
            "Libraries are compared in fp32. Leave out --precision; --tf32 allows TF32."
        )
    if len(set(settings.env)) > 1:
        raise UsageError("A sweep of libraries takes one --env. Run one sweep for each.")
    if odd := [device for device in settings.device if device.partition(":")[0] not in _KINDS]:
        raise UsageError(f"No library runs on '{odd[0]}'. Choose from: {', '.join(_KINDS)}.")
    try:
        spelled = list(dict.fromkeys(map(library_name, names)))
    except ValueError:
        spelled = list(names)
    for name in spelled:
        if name not in (*LIBRARIES, SELECTOR, ALL):
            raise UsageError(
                f"There is no library '{name}'. Choose from: {', '.join(LIBRARIES)}. "
                "Shapes go before the flags."
            )
    return spelled


def _offer(planner: Planner, library: Library) -> Offer:
    """A library's engine may be an adapter of its own for a package that another installs."""
    offer = planner.engines.offers(next(iter(planner.settings.env), None))[library.package]
    if library.engine == library.package or not offer.listing.installed:
        return offer
    traits = replace(offer.traits, name=library.engine, formats=(library.format,))
    return replace(offer, listing=replace(offer.listing, traits=traits))


def _entry(planner: Planner, library: Library, device: str, threads: int, tf32: bool) -> _Entry:
    offer = _offer(planner, library)
    info, env = planner.engines.describe(offer), next(iter(planner.settings.env), None)
    refusal = None
    if isinstance(info, Failure):
        refusal = info
    elif device.removesuffix(":0") not in (found.name for found in info.devices):
        reason = f"{library.package} {info.version} finds no {device} here."
        refusal = Failure("unavailable", reason)
    demand = (device if planner.settings.device else None, threads)
    choice = Choice(offer, env, device, None, threads, demand, library.settings(tf32))
    return _Entry(library, choice, refusal)


def _named(entry: _Entry, name: str) -> _Entry:
    return replace(entry, choice=replace(entry.choice, demand=(*entry.choice.demand, name)))


def _selector_libraries(selector: Selector) -> list[Library]:
    names = list(dict.fromkeys(leaves(selector.tree)))
    if unknown := [name for name in names if name not in LIBRARIES]:
        raise UsageError(
            f"The selector picks '{unknown[0]}', which cannot be measured here. "
            f"Train it on these: {', '.join(LIBRARIES)}."
        )
    if len({LIBRARIES[name].device for name in names}) > 1:
        raise UsageError("The selector picks both CPU and GPU libraries. Train it on one kind.")
    return [LIBRARIES[name] for name in names]


def _contests(
    planner: Planner, names: Sequence[str], picked: Sequence[Library], tf32: bool
) -> list[tuple[list[_Entry], dict[str, _Entry]]]:
    """For each device and thread count: its libraries, and those that the selector may pick."""
    settings = planner.settings
    engines = set(settings.engine) - {ALL}
    named = [lib for lib in LIBRARIES.values() if lib.name in names or lib.package in engines]
    if odd := sorted(engines - {library.package for library in named}):
        raise UsageError(f"No convolution library uses {odd[0]}. Choose libraries with --library.")
    wanted = list(LIBRARIES.values()) if ALL in names or not (names or engines) else named
    devices = dict.fromkeys(settings.device or _KINDS)
    kinds = {device.partition(":")[0] for device in devices}
    for library in (lib for lib in (*named, *picked) if lib.name in names or lib in picked):
        if library.device not in kinds:
            raise UsageError(f"{library.name} runs on {library.device}. Add that to --device.")
    planner.engines.describe_all(_offer(planner, library) for library in (*wanted, *picked))

    cores = planner.cores
    contests = []
    for device in devices:
        kind = device.partition(":")[0]
        counts = list(dict.fromkeys(settings.threads or [cores]))[: None if kind == "cpu" else 1]
        for threads in counts:
            entries, picks = (
                [_entry(planner, lib, device, threads, tf32) for lib in some if lib.device == kind]
                for some in (wanted, picked)
            )
            kept = _worth_rows(planner, entries, names, kind)
            contests.append((kept, {e.library.name: _named(e, SELECTOR) for e in picks}))
    return [contest for contest in contests if any(contest)]


def _worth_rows(
    planner: Planner, entries: Sequence[_Entry], names: Sequence[str], kind: str
) -> list[_Entry]:
    """An absent library that nobody named is mentioned once, and an absent GPU not at all."""
    runs = any(entry.refusal is None for entry in entries)
    expected = bool(planner.settings.device) or kind == "cpu"
    kept = []
    for entry in entries:
        library = entry.library
        if library.name in names:
            kept.append(_named(entry, library.name))
        elif entry.refusal is None or (expected and not runs):
            kept.append(entry)
        elif runs:
            notice = Notice(
                Code.ENGINE_UNAVAILABLE, f"Left out {library.name}: {entry.refusal.reason}"
            )
            planner.notices += [] if notice in planner.notices else [notice]
    return kept


def plan_libraries(
    planner: Planner,
    shapes: Sequence[ConvShape],
    names: Sequence[str],
    selector: Selector | None,
    tf32: bool,
) -> None:
    """A group for each shape, device and thread count. `names` are from `check_libraries`."""
    settings = planner.settings
    if selector is None and SELECTOR in names:
        raise UsageError("To measure a selector, name its file with --selector.")
    contests = _contests(planner, names, _selector_libraries(selector) if selector else (), tf32)
    if not contests:
        raise UsageError("None of those engines has a library for a device here. Add --device.")
    if selector:
        planner.notices += range_notices(selector, shapes)
        planner.notices += machine_notices(selector.machine, planner.machine)
    picker = Picker(selector.tree if selector else "")
    everything = (e for own, picks in contests for e in itertools.chain(own, picks.values()))
    formats = {entry.library.format for entry in everything if entry.refusal is None}
    settings.progress(Progress("Building the convolutions"))
    built = convolution_workloads(
        shapes,
        formats,
        seed=settings.seed,
        folder=planner.writer.scratch,
        write=not settings.dry_run,
    )
    for shape, (workload, files) in zip(shapes, built, strict=True):
        index = planner.add_model(ModelUnderTest(workload, files))
        too_large = next((Failure("skipped", n.message) for n in workload.notices), None)
        for own, picks in contests:
            labelled = [(entry.library.name, entry) for entry in own]
            labelled += [(SELECTOR, picks[picker.pick_for(shape)])] if picks else []
            planner.add_group(
                [
                    planner.add_case(index, e.choice, refusal=e.refusal or too_large, library=name)
                    for name, e in labelled
                ]
            )
