"""The target flags as cases of a language model: where each runs, on what file, and if it fits."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from inferdyno.host import environments
from inferdyno.host.sites import current_site
from inferdyno.host.usage import available_bytes
from inferdyno.measuring.boards import environment_named
from inferdyno.measuring.engines import ALL, describe_engines
from inferdyno.measuring.options import Settings
from inferdyno.measuring.planner import Planner, usual_devices
from inferdyno.models.array_files import free_memory_bytes
from inferdyno.models.language import weights
from inferdyno.models.language.converting import LanguageConverter, Provided, needs_converting
from inferdyno.models.language.opening import LanguageModel
from inferdyno.spec.catalog import GENERATORS
from inferdyno.spec.errors import UnavailableError, UnsupportedError, UsageError
from inferdyno.spec.generation import GGUF, TRANSFORMERS, adapter_name
from inferdyno.spec.plan import Case, Failure, Progress
from inferdyno.spec.target import EngineInfo, Environment, Target
from inferdyno.spec.workload import Workload

_HEADROOM = 1.1
_ENGINE_BYTES = 300 << 20


class Choice(NamedTuple):
    """One combination of the target flags."""

    target: Target
    env: str | None = None
    demand: tuple[object, ...] = ()
    """The parts of it that the user named."""


def own_engine(model: LanguageModel) -> str:
    """The one that reads it as it is."""
    return next(name for name, engine in GENERATORS.items() if engine.format == model.format)


def _gib(size_bytes: float) -> str:
    return f"{size_bytes / 2**30:.1f} GiB"


def _check_fit(model: LanguageModel, target: Target, tokens: int, converts: bool) -> None:
    """Before anything is converted or loaded. Raises UnsupportedError."""
    if 0 < model.shape.context < tokens:
        raise UnsupportedError(
            f"The prompt and the reply are {tokens:,} tokens, and the model takes "
            f"{model.shape.context:,}. Lower --prompt-tokens or --new-tokens."
        )
    bits = weights.BITS.get(target.precision)
    changed = bits and target.precision != model.weights.precision
    stored = model.weights.count * (bits or 0) / 8 if changed else model.weights.size_bytes
    cache = tokens * (model.shape.cached_at(tokens) or 0) * (4 if target.precision == "fp32" else 2)
    site, free = current_site(), free_memory_bytes()
    room = site.call(available_bytes) if site.address else free
    if target.device == "cpu" and _HEADROOM * (stored + cache) + _ENGINE_BYTES > room:
        raise UnsupportedError(
            f"It needs {_gib(stored)} for weights and {_gib(cache)} for its cache, and "
            f"{_gib(room)} is free. Ask for a smaller --precision, or fewer tokens."
        )
    loads_whole = converts and GENERATORS[target.engine].format != GGUF
    if loads_whole and _HEADROOM * model.weights.size_bytes > free:
        raise UnsupportedError(
            f"Converting it takes over {_gib(model.weights.size_bytes)}, and {_gib(free)} is free. "
            "Name a model that is already built."
        )


class Targets:
    """Finds each engine's environment once, and converts each file once."""

    def __init__(self, planner: Planner) -> None:
        self._planner, settings = planner, planner.settings
        if unknown := set(settings.engine) - {ALL, *GENERATORS}:
            raise UsageError(
                f"{min(unknown)} makes no tokens. Choose from: {', '.join(GENERATORS)}."
            )
        self._converter = LanguageConverter(
            planner.writer.logs,
            settings.case_timeout,
            lambda text: settings.progress(Progress(text, lasting=True)),
        )
        self._described: dict[tuple[Environment, str], EngineInfo | Failure] = {}
        self._provided: dict[str, Provided | Failure] = {}

    def _place(self, engine: str, env: str | None) -> tuple[Environment, EngineInfo | Failure]:
        needs, recipe = GENERATORS[engine].needs, GENERATORS[engine].recipe
        places, own = self._converter.places, environments.own_environment()
        if current_site().address:
            place = environment_named(env)
        elif env is not None:
            place = environments.resolve(env)
            if missing := [name for name in needs if name not in places.versions(place)]:
                return place, Failure("unavailable", f"'{place.name}' lacks {missing[0]}.")
        else:
            try:
                place = places.choose(needs, recipe, own, None)
            except UnavailableError as error:
                return own, Failure("unavailable", str(error))
        return place, self.describe(place, engine)

    def describe(self, place: Environment, engine: str) -> EngineInfo | Failure:
        """Its version and devices, or why it cannot be used."""
        key = (place, adapter_name(engine, "generation"))
        self._described |= describe_engines({key} - self._described.keys())
        return self._described[key]

    def choices(self, model: LanguageModel, settings: Settings) -> Iterator[Choice]:
        """`all` leaves out the engines that cannot read a file that is already built."""
        every = GENERATORS if model.format == TRANSFORMERS and ALL in settings.engine else ()
        named = [name for name in settings.engine if name != ALL]
        engines = dict.fromkeys([*every, *named] or [own_engine(model)])
        for env, engine in itertools.product(dict.fromkeys(settings.env or [None]), engines):
            _, info = self._place(engine, env)
            devices = () if isinstance(info, Failure) else info.devices
            found = usual_devices(devices)
            for device, precision, threads in itertools.product(
                dict.fromkeys(settings.device or found or ["cpu"]),
                dict.fromkeys(settings.precision or [None]),
                dict.fromkeys(settings.threads or [None]),
            ):
                usual = "fp32" if device == "cpu" else "fp16"
                own = usual if model.format == TRANSFORMERS else model.weights.precision
                options = settings.option.get(engine, {})
                target = Target(
                    engine, device, precision or own, threads or self._planner.cores, options
                )
                asked = (env, engine in named and engine, device in settings.device and device)
                yield Choice(target, env, (*asked, precision, threads))

    def _file(self, model: LanguageModel, target: Target, tokens: int) -> Provided | Failure:
        try:
            converts = needs_converting(model, target)
            _check_fit(model, target, tokens, converts)
            if converts and self._planner.settings.dry_run:
                return Provided(model.path, model.weights, self._converter.place_for(target).name)
            key = repr((model.path, replace(target, threads=1)))
            if key not in self._provided:
                try:
                    self._provided[key] = self._converter.provide(model, target)
                except UnsupportedError as error:
                    self._provided[key] = Failure("unsupported", str(error))
            return self._provided[key]
        except UnsupportedError as error:
            return Failure("unsupported", str(error))
        except UnavailableError as error:
            return Failure("unavailable", str(error))

    def case(self, model: LanguageModel, number: int, workload: Workload, choice: Choice) -> Case:
        """For the workload of that number. Converts the model if need be."""
        target, generation = choice.target, workload.generation
        assert generation is not None
        place, info = self._place(target.engine, choice.env)
        case = Case(number, place, target, demand=json.dumps([number, *choice.demand]))
        if isinstance(info, Failure):
            return replace(case, refusal=info)
        case = replace(case, engine_version=info.version)
        found = [device.name for device in info.devices]
        if target.device.partition(":")[0] not in (name.partition(":")[0] for name in found):
            reason = f"{target.engine} finds no {target.device} here, only {', '.join(found)}."
            return replace(case, refusal=Failure("unavailable", reason))
        made = self._file(model, target, generation.prompt_tokens + generation.new_tokens)
        if isinstance(made, Failure):
            return replace(case, refusal=made)
        artifact = replace(
            workload.source,
            path=str(made.path),
            format=GENERATORS[target.engine].format,
            precision=made.weights.precision,
            converter=made.converter,
            weight_bytes=made.weights.size_bytes,
            weights=made.weights,
        )
        return replace(case, artifact=artifact)
