"""The candidates of a search: the model's own engine as it comes, then every variation."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from inferdyno.features.tune.recipes import with_recipes
from inferdyno.measuring.inputs import ModelUnderTest
from inferdyno.measuring.planner import Choice, Planner
from inferdyno.spec.codes import Code
from inferdyno.spec.plan import Failure
from inferdyno.spec.search import Search
from inferdyno.spec.target import Notice


def _precisions(planner: Planner, choice: Choice, own: str) -> list[str | None]:
    """None is the model's own. The others are those that the device reaches from fp32."""
    info = planner.engines.describe(choice.offer)
    if planner.settings.precision or own != "fp32" or isinstance(info, Failure):
        return [choice.precision]
    casts = (c for device in info.devices if device.name == choice.device for c in device.casts)
    return [None, "int8", *casts]


def _variations(
    planner: Planner, tested: ModelUnderTest, workload: int, search: Search
) -> Iterator[tuple[int, Choice]]:
    """Each with how far it lies from the defaults."""
    settings, throughput = planner.settings, search.objective == "throughput"
    for choice in planner.choices([file.format for file in tested.artifacts], settings):
        cores, kind = choice.threads, choice.device.partition(":")[0]
        fixed = settings.threads or throughput or kind != "cpu"
        threads = [cores] if fixed else sorted({cores, max(1, cores // 2), 1}, reverse=True)
        searched = throughput and not settings.concurrency
        levels = sorted({1, max(2, cores), 2 * cores}) if searched else [choice.concurrency]
        pairs = (text.split("=", 1) for on, text in choice.offer.traits.tunable if on == kind)
        options = [{}, *({key: value} for key, value in pairs)]
        precisions = _precisions(planner, choice, tested.workload.source.precision)
        forms = [replace(choice, precision=precision) for precision in precisions]
        forms = [
            each
            for form in forms
            for each in (
                with_recipes(planner, workload, tested.workload, form, search)
                if form.precision == "int8"
                else [form]
            )
        ]
        for form, count, level, option in itertools.product(forms, threads, levels, options):
            if not (option and form.recipe and not settings.recipe):  # They would be too many.
                varied = replace(form, threads=count, concurrency=level, options=option)
                yield 2 * (count != cores) + bool(option), varied


def add_candidates(
    planner: Planner, tested_models: Sequence[ModelUnderTest], search: Search
) -> tuple[list[int], bool]:
    """The cases, and whether the flags leave out the first, which is the engine's defaults.

    The likeliest come first, since `--time` may leave the last ones out.
    """
    settings, first = planner.settings, tested_models[0]
    plain = replace(
        settings,
        engine=(),
        device=("cpu",),
        precision=(),
        recipe=(),
        threads=(),
        concurrency=settings.concurrency[:1],
    )
    own = planner.choices([first.workload.source.format], plain, only_own_engine=True)
    workloads = [planner.add_model(tested) for tested in tested_models]
    cases = [planner.add_case(workloads[0], choice) for choice in own[:1]]
    for case in cases:  # `--option` is for the candidates, not for what they are set against.
        defaults = planner.cases[case]
        planner.cases[case] = replace(defaults, target=replace(defaults.target, options={}))
    varied = [
        (distance, workload, choice)
        for workload, tested in zip(workloads, tested_models, strict=True)
        for distance, choice in _variations(planner, tested, workload, search)
    ]
    defaults_left_out = bool(cases)
    for _, workload, choice in sorted(varied, key=lambda entry: entry[0]):
        cases.append(planner.add_case(workload, choice))
        *earlier, new = (
            (planner.cases[i].workload, planner.cases[i].environment, planner.cases[i].target)
            for i in cases
        )
        if new in earlier:
            planner.cases.pop(cases.pop())
            defaults_left_out &= new != earlier[0]
    has_int8 = any(planner.cases[case].target.precision == "int8" for case in cases)
    if settings.dry_run and search.checks_accuracy and has_int8 and not settings.recipe:
        message = "The search will add other int8 recipes, which can take minutes to make."
        planner.notices.append(Notice(Code.RECIPES_TO_COME, message))
    if defaults_left_out:
        message = "The flags leave out the engine's defaults, which are measured only for the gain."
        planner.notices.append(Notice(Code.DEFAULTS_INCLUDED, message))
    return cases, defaults_left_out
