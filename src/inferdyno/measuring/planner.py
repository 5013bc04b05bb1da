"""Turns models and the target flags into cases, converting models where an engine needs it."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from inferdyno.host.cpus import usable_cores
from inferdyno.host.sites import current_site
from inferdyno.measuring.engines import ALL, Engines, Offer
from inferdyno.measuring.flags import unused_argument
from inferdyno.measuring.inputs import ModelUnderTest
from inferdyno.measuring.options import Settings
from inferdyno.models.conversion.converter import Converter
from inferdyno.models.conversion.routes import needs_symmetric, plan_route
from inferdyno.spec.codes import Code
from inferdyno.spec.errors import UnavailableError, UnsupportedError, UsageError
from inferdyno.spec.functions import TRAITS
from inferdyno.spec.machine import Machine
from inferdyno.spec.plan import Case, Failure, Goal, Method, Plan, Progress
from inferdyno.spec.quantizing import MIXED, STATIC, WITHOUT_RANGES
from inferdyno.spec.target import Device, EngineInfo, Notice, Target
from inferdyno.spec.workload import Artifact, Workload
from inferdyno.store.writer import RunWriter

_ACCELERATOR_TURN_S = 0.04
_ACCELERATOR_ROUNDS = 16
_ACCELERATOR_PROBE_CALLS = 4000


@dataclass(frozen=True)
class Choice:
    """One combination of the target flags. None is left to the model or to the engine."""

    offer: Offer
    env: str | None
    device: str
    precision: str | None
    threads: int
    demand: tuple[object, ...]
    """The parts of it that the user named."""
    options: Mapping[str, str] = field(default_factory=dict)
    """The engine's settings that the command itself chose. The user's come over them."""
    concurrency: int = 1
    file: Artifact | None = None
    """One of the user's files, in place of the one that suits the engine best."""
    recipe: str | None = None


class Planner:
    """Collects workloads, cases and groups. Leave its `with` block before anything is timed."""

    def __init__(self, settings: Settings, writer: RunWriter, machine: Machine) -> None:
        self.settings, self.writer, self.machine = settings, writer, machine
        self.engines = Engines(settings.env)
        self.engines.check_names(set(settings.engine) - {ALL}, "--engine")
        self.engines.check_names(settings.option, "--option")
        self.cases: list[Case] = []
        self.notices = list(settings.notices)
        self._calibration = settings.calibration
        self._tested: list[ModelUnderTest] = []
        self._envs: dict[int, str | None] = {}
        self._used: set[str] = set()
        self._groups: list[tuple[int, ...]] = []
        self._converter = Converter()
        pin = list(settings.pin)
        self.cores = current_site().call(usable_cores, pin) if pin else machine.usable_cores

    def __enter__(self) -> Planner:
        return self

    def __exit__(self, *_: object) -> None:
        self._converter.close()

    def choices(
        self, formats: Sequence[str], settings: Settings, *, only_own_engine: bool = False
    ) -> list[Choice]:
        """Every combination of the target flags in `settings`, for a model in these formats."""
        offers = [
            (env, offer)
            for env in dict.fromkeys(settings.env or [None])
            for offer in self.engines.choose(env, settings.engine, formats, only_own_engine)
        ]
        self.engines.describe_all(offer for _, offer in offers)
        return [choice for env, offer in offers for choice in self._expand(env, offer, settings)]

    def _expand(self, env: str | None, offer: Offer, settings: Settings) -> Iterator[Choice]:
        info = self.engines.describe(offer)
        found = [] if isinstance(info, Failure) else usual_devices(info.devices)
        is_code = offer.traits == TRAITS  # Beside models, it is timed once whatever their targets.
        named = offer.traits.name in (*settings.engine, *settings.option)
        engine = offer.traits.name if named else None
        for level, device, precision, threads in itertools.product(
            dict.fromkeys(settings.concurrency or [1]),
            dict.fromkeys((not is_code and settings.device) or found or ["cpu"]),
            dict.fromkeys((not is_code and settings.precision) or [None]),
            dict.fromkeys(settings.threads or [None]),
        ):
            load = (level,) if settings.concurrency else ()
            demand = (env, engine, device if settings.device else None, precision, threads, *load)
            choice = Choice(offer, env, device, precision, threads or self.cores, demand, {}, level)
            if precision != "int8" or not settings.recipe:
                yield choice
            for recipe in dict.fromkeys(settings.recipe) if precision == "int8" else ():
                own = None if recipe == STATIC else recipe
                yield replace(choice, recipe=own, demand=(*demand, recipe))

    def add_model(self, tested: ModelUnderTest) -> int:
        """Returns the workload's index."""
        self._tested.append(tested)
        self.notices += (notice for notice in tested.notices if notice not in self.notices)
        return len(self._tested) - 1

    def _target(self, tested: ModelUnderTest, choice: Choice) -> Target:
        engine = choice.offer.traits.name
        file = choice.file or _native_file(tested, choice) or tested.workload.source
        return Target(
            engine,
            choice.device,
            choice.precision or file.precision,
            choice.threads,
            {**choice.options, **self.settings.option.get(engine, {})},
            concurrency=choice.concurrency,
            any_shape=tested.workload.shapes_vary,
            recipe=choice.recipe,
        )

    def files_for(self, workload: int, choice: Choice) -> list[Artifact]:
        """What it would run, converted if need be: one file, a ladder, or none if it cannot."""
        made = self._artifacts(self._tested[workload], choice)
        return [] if isinstance(made, Failure) else made

    def rungs(self, workload: int, choice: Choice) -> list[Choice]:
        """For the recipe `mixed`, a choice for each model of its ladder. Otherwise itself."""
        ladder = self.files_for(workload, choice) if choice.recipe == MIXED else ()
        return [replace(choice, recipe=f.quantized.recipe) for f in ladder if f.quantized] or [
            choice
        ]

    def add_case(
        self, workload: int, choice: Choice, *, refusal: Failure | None = None, **fields: object
    ) -> int:
        """Plan one case, converting its model if need be. Returns its index."""
        tested, offer = self._tested[workload], choice.offer
        info, target = self.engines.describe(offer), self._target(tested, choice)
        native = choice.file or _native_file(tested, choice)
        made = info if isinstance(info, Failure) else refusal or self._artifacts(tested, choice)
        outcome = made if isinstance(made, Failure) else made[0]
        if choice.recipe and isinstance(outcome, Artifact) and outcome.quantized:
            target = replace(target, recipe=outcome.quantized.recipe)
        if native and (outcome is native or isinstance(outcome, Failure)):
            self._used.add(native.path)
        model = None if tested.workload.operator else workload
        case = Case(
            workload,
            offer.environment,
            target,
            engine_version=None if isinstance(info, Failure) else info.version,
            artifact=None if isinstance(outcome, Failure) else outcome,
            refusal=outcome if isinstance(outcome, Failure) else None,
            demand=json.dumps([model, *choice.demand]),
            precision_named=choice.precision is not None,
        )
        self.cases.append(replace(case, **fields))  # type: ignore[arg-type]
        self._envs.setdefault(workload, choice.env)
        return len(self.cases) - 1

    def add_group(self, cases: Sequence[int]) -> None:
        """These cases will take turns."""
        self._groups.append(tuple(cases))

    def add_rivals(self, tested: ModelUnderTest, targets: Settings, *more: ModelUnderTest) -> None:
        """Models on every one of these targets, with a group for each rate and concurrency."""
        entries: list[tuple[int, Choice]] = []
        for one in (tested, *more):
            workload = self.add_model(one)
            choices = self.choices([file.format for file in one.artifacts], targets)
            choices += _for_other_files(one, choices)
            entries += ((workload, rung) for each in choices for rung in self.rungs(workload, each))
        levels = dict.fromkeys(choice.concurrency for _, choice in entries)
        swept: Sequence[float | None] = targets.rate if len(targets.rate) > 1 else [None]
        for rate_hz, level in itertools.product(swept, levels):
            alike = (entry for entry in entries if entry[1].concurrency == level)
            self.add_group([self.add_case(*entry, rate_hz=rate_hz) for entry in alike])

    def _artifacts(self, tested: ModelUnderTest, choice: Choice) -> list[Artifact] | Failure:
        offer, target = choice.offer, self._target(tested, choice)
        named = self.settings.recipe and target.precision == "int8"
        recipe = target.recipe or (STATIC if named else None)
        native = None if recipe else choice.file or _native_file(tested, choice)
        if isinstance(info := self.engines.describe(offer), Failure):
            return info
        device = _find_device(info, target.device)
        if device is None:
            # The engine itself gives the truest cause, if it can be asked without converting.
            found = ", ".join(item.name for item in info.devices)
            reason = f"{target.engine} finds no {target.device} here, only {found}."
            askable = None if self.settings.dry_run else native
            return [askable] if askable else Failure("unavailable", reason)
        if native and (
            native.precision == target.precision
            or (native.precision == "fp32" and target.precision in device.casts)
        ):
            return [native]
        wanted = {
            "formats": offer.traits.formats,
            "precision": target.precision,
            "casts": device.casts,
            "recipe": recipe,
            "symmetric": needs_symmetric(target),
        }
        try:
            if self.settings.dry_run:
                routes = plan_route(tested.workload.source, free=target.any_shape, **wanted)  # type: ignore[arg-type]
                return [replace(tested.workload.source, converter=", ".join(routes) or None)]
            made = self._converter.provide(
                tested.workload,
                **wanted,  # type: ignore[arg-type]
                environment=offer.environment,
                calibration=tested.calibration or self.settings.calibration,
                timeout_s=self.settings.case_timeout,
                log_folder=self.writer.logs,
                announce=lambda text: self.settings.progress(
                    Progress(text, lasting=not tested.workload.operator)
                ),
            )
        except UnsupportedError as error:
            return Failure("unsupported", str(error))
        except UnavailableError as error:
            return Failure("unavailable", str(error))
        ranges = made[0].precision == "int8" and target.recipe not in WITHOUT_RANGES
        calibrated = tested.calibration_notices if ranges else ()
        return [replace(file, notices=(*file.notices, *calibrated)) for file in made]

    def _reference(self, workload: int, cases: Sequence[int]) -> int | None:
        """The source, unconverted, on the CPU in its own engine. A planned case may be that."""
        own = self._tested[workload].workload
        source, any_shape = own.source, bool(own.requests and own.requests.varies)
        owner = self.engines.owner(source.format, self._envs[workload])
        if owner is None:
            return None
        target = Target(owner.traits.name, "cpu", source.precision, self.cores, any_shape=any_shape)
        for index in cases:
            case = self.cases[index]
            if case.artifact == source and replace(case.target, threads=target.threads) == target:
                return index
        info = self.engines.describe(owner)
        version, refusal = (None, info) if isinstance(info, Failure) else (info.version, None)
        self.cases.append(
            Case(workload, owner.environment, target, version, source, refusal, "reference")
        )
        return len(self.cases) - 1

    def finish(self, method: Method, goal: Goal) -> Plan:
        """Add the references, and make paths inside the run folder relative to it."""
        if unused := set(self.settings.option) - {case.target.engine for case in self.cases}:
            raise UsageError(
                f"--option is for {min(unused)}, which is not in this run. Add it with --engine."
            )
        runnable: dict[int, list[int]] = {}
        for index, case in enumerate(self.cases):
            if case.refusal is None:
                runnable.setdefault(case.workload, []).append(index)
        for workload, cases in runnable.items():
            reference = self._reference(workload, cases)
            for index in cases if reference is None else {*cases, reference}:
                self.cases[index] = replace(self.cases[index], reference=reference)
        if self._calibration and not any(map(_is_quantized_here, self.cases)):
            reason = "no model is converted to int8. Add --precision int8 for a float model"
            self.notices.append(unused_argument("calibration", reason))
        groups = self._own_groups()
        files = (file.path for tested in self._tested for file in tested.native_files)
        self.notices += (_unused(path) for path in dict.fromkeys(files) if path not in self._used)
        return Plan(
            tuple(self._portable(tested.workload) for tested in self._tested),
            tuple(
                replace(c, artifact=c.artifact and self._portable_file(c.artifact))
                for c in self.cases
            ),
            groups,
            self.settings.seed,
            _for_accelerators(method) if any(map(_is_accelerated, self.cases)) else method,
            goal,
            tuple(self.notices),
        )

    def _own_groups(self) -> tuple[tuple[int, ...], ...]:
        """Those of this shard. Every shard needs all the ceilings for its roofline."""
        part, parts = self.settings.shard or (1, 1)
        dealt = [g for g in self._groups if all(self.cases[i].role != "ceiling" for i in g)]
        if part > len(dealt) > 0:
            message = (
                f"Shard {part}/{parts} has nothing to measure: cases that are compared stay "
                f"together, so the work divides into at most {len(dealt)}."
            )
            self.notices.append(Notice(Code.EMPTY_SHARD, message))
        others = set(dealt) - set(dealt[part - 1 :: parts])
        return tuple(group for group in self._groups if group not in others)

    def _inside(self, path: str) -> str:
        folders = (self.writer.arrays, self.writer.scratch)
        inside = any(Path(path).is_relative_to(folder) for folder in folders)
        return Path(path).relative_to(self.writer.path).as_posix() if inside else path

    def _portable_file(self, artifact: Artifact) -> Artifact:
        return replace(artifact, path=self._inside(artifact.path))

    def _portable(self, workload: Workload) -> Workload:
        files = tuple(map(self._inside, workload.input_files))
        rotation = tuple(
            replace(feed, input_files=tuple(map(self._inside, feed.input_files)))
            for feed in workload.rotation
        )
        source = self._portable_file(workload.source)
        requests = workload.requests and replace(
            workload.requests, file=self._inside(workload.requests.file)
        )
        return replace(
            workload, source=source, input_files=files, rotation=rotation, requests=requests
        )


def usual_devices(devices: Sequence[Device]) -> list[str]:
    """Without `--device`, the first of each kind: on a shared host, the others are others'."""
    first: dict[str, str] = {}
    for device in devices:
        if not device.only_when_named:
            first.setdefault(device.name.partition(":")[0], device.name)
    return list(first.values())


def _is_accelerated(case: Case) -> bool:
    return case.refusal is None and not case.target.device.endswith("cpu")


def _for_accelerators(method: Method) -> Method:
    """An idle accelerator lowers its clocks, and takes far longer than a CPU to raise them.

    A sweep's shared workers keep it busy, and their cases are too many for longer turns.
    """
    if method.shared_workers:
        return method
    return replace(
        method,
        rewarm_s=max(method.rewarm_s, _ACCELERATOR_TURN_S),
        slice_s=max(method.slice_s, _ACCELERATOR_TURN_S),
        rounds=min(method.rounds, _ACCELERATOR_ROUNDS),
        probe_calls=max(method.probe_calls, _ACCELERATOR_PROBE_CALLS),
    )


def _is_quantized_here(case: Case) -> bool:
    return case.target.precision == "int8" and bool(not case.artifact or case.artifact.converter)


def _find_device(info: EngineInfo, name: str) -> Device | None:
    return next(
        (d for d in info.devices if d.name.removesuffix(":0") == name.removesuffix(":0")), None
    )


def _native_file(tested: ModelUnderTest, choice: Choice) -> Artifact | None:
    """Of the user's files that an engine reads, one at the right precision, in its best format."""
    formats = choice.offer.traits.formats
    readable = [artifact for artifact in tested.artifacts if artifact.format in formats]
    wanted = choice.precision or tested.workload.source.precision
    return min(
        readable, key=lambda a: (a.precision != wanted, formats.index(a.format)), default=None
    )


def _for_other_files(tested: ModelUnderTest, choices: Sequence[Choice]) -> list[Choice]:
    """A file that no choice takes runs at its own precision, where that tells its row apart."""
    taken = [_native_file(tested, choice) for choice in choices]
    more: list[Choice] = []
    for choice, best in zip(choices, taken, strict=True):
        if best is None or choice.precision is not None:
            continue
        precisions = {best.precision}
        for file in tested.artifacts:
            readable = file.format in choice.offer.traits.formats
            if readable and file not in taken and file.precision not in precisions:
                precisions.add(file.precision)
                more.append(replace(choice, file=file))
    return more


def _unused(path: str) -> Notice:
    return Notice(
        Code.UNUSED_FILE,
        f"No row ran {path}: each engine and precision takes one file, and none took this one. "
        "Name an --engine and a --precision for it, or give it as a model of its own.",
    )
