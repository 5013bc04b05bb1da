"""Plans language models: a workload for each length of prompt, its cases, and their reference."""

from __future__ import annotations

import os
import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from inferdyno.features.generate.families import (
    Member,
    are_alike,
    is_as_precise,
    references,
    split_alike,
    told_apart,
)
from inferdyno.features.generate.options import Lengths
from inferdyno.features.generate.targets import Choice, Targets, own_engine
from inferdyno.measuring.boards import converting_environments
from inferdyno.measuring.flags import spelled
from inferdyno.measuring.options import Settings
from inferdyno.measuring.planner import Planner
from inferdyno.models.language.opening import LanguageModel, open_language_model
from inferdyno.models.language.prompts import prompt_texts, token_rows, tokenize
from inferdyno.render.cases import grouped
from inferdyno.spec.codes import Code
from inferdyno.spec.errors import UsageError
from inferdyno.spec.generation import PROMPT_TOKENS, TRANSFORMERS, Generation
from inferdyno.spec.plan import Case, Failure, Goal, Plan, Progress
from inferdyno.spec.target import Notice, Target
from inferdyno.spec.workload import Artifact, Port, Workload

_NO_REFERENCE = "none"
_USUAL_PROCESSES = 6
_TURNS = {"probe_s": 0.5, "turns_s": 0.7, "slice_s": 0.02, "averages": True}
_FINE_TURNS = {"probe_s": 0.5, "turns_s": 1.0, "slice_s": 0.004}
"""For a comparison, which gates the median and the mean apart."""
_NOT_FOR_TOKENS = (
    "concurrency", "rate", "shape", "dim", "calibration", "recipe", "weights", "random_weights",
)  # fmt: skip
_UNLIKE = Notice(
    Code.UNLIKE_TOKENS,
    "The models split text differently, so as many tokens are not as many words.",
)


class LanguagePlanner:
    """Collects workloads, cases and groups."""

    def __init__(self, planner: Planner, lengths: Lengths) -> None:
        self.planner, self.settings, self.lengths = planner, planner.settings, lengths
        self.targets = Targets(planner)
        self.texts = prompt_texts(self.settings.input_data, self.settings.seed)
        self.workloads: list[Workload] = []
        self.cases: list[Case] = []
        self.groups: list[tuple[int, ...]] = []

    def prompt_lengths(self, own: Sequence[float]) -> tuple[int, ...]:
        """`own` are those of the texts."""
        usual = round(statistics.median(own)) if self.settings.input_data else PROMPT_TOKENS
        return self.lengths.prompts or (max(1, usual),)

    def _open(self, source: str) -> LanguageModel:
        return open_language_model(
            source, lambda text: self.settings.progress(Progress(text, lasting=True))
        )

    def _member(self, model: LanguageModel) -> Member:
        named = converting_environments(self.settings.env)
        return Member(model, tokenize(model, self.texts, named))

    def members(self, sources: Sequence[str]) -> list[Member]:
        """Raises UsageError."""
        opened = {source: self._open(source) for source in dict.fromkeys(sources)}
        members = [self._member(m) for m in told_apart([opened[source] for source in sources])]
        if not all(split_alike(members[0], other) for other in members):
            self.planner.notices.append(_UNLIKE)
        return members

    def add_workload(self, member: Member, ids_of: Member, prompt_tokens: int, family: int) -> int:
        """It is fed the ids of that member's tokenizer."""
        model, writer, new_tokens = member.model, self.planner.writer, self.lengths.new_tokens
        rows = token_rows(ids_of.tokenized, prompt_tokens, new_tokens)
        file = writer.arrays / f"tokens-{len(self.workloads)}.npy"
        np.save(file, rows)
        ports = (Port("tokens", rows.shape, "int32"),)
        cached = None if model.shape.has_experts else model.shape.cached_at(rows.shape[1])
        workload = Workload(
            model.name,
            model.sha256,
            model.size_bytes,
            Artifact(str(model.path), model.format, model.weights.precision, ports),
            (file.relative_to(writer.path).as_posix(),),
            made_up_inputs=self.settings.input_data is None,
            bytes_moved=model.weights.read_bytes,
            revision=model.revision,
            generation=Generation(
                model.source,
                prompt_tokens,
                new_tokens,
                family,
                cached,
                rope_base=model.shape.rope_base,
            ),
        )
        self.workloads.append(workload)
        return len(self.workloads) - 1

    def add_case(self, member: Member, workload: int, choice: Choice, **fields: Any) -> int:
        """Returns its index."""
        case = self.targets.case(member.model, workload, self.workloads[workload], choice)
        self.cases.append(replace(case, **fields))
        return len(self.cases) - 1

    def _reference(self, right: Member, workload: int, planned: Sequence[int]) -> int | Failure:
        """The unconverted model on the CPU: in fp32 if it is as published, and that fits."""
        model = right.model
        precisions = ("fp32", model.weights.precision) if model.format == TRANSFORMERS else ()
        refusals = []
        for precision in precisions or (model.weights.precision,):
            target = Target(own_engine(model), "cpu", precision, self.planner.cores)
            for index in planned:
                case = self.cases[index]
                if (case.workload, replace(case.target, threads=target.threads)) == (
                    workload,
                    target,
                ):
                    return index
            for env in (None, *self.settings.env[:1]):
                case = self.targets.case(
                    model, workload, self.workloads[workload], Choice(target, env)
                )
                if case.refusal is None:
                    self.cases.append(replace(case, role="reference"))
                    return len(self.cases) - 1
                refusals.append(case.refusal)
        return refusals[0]

    def refer(
        self, cases: Sequence[int], right: Member, workload: int, named: bool = False
    ) -> None:
        """The most precise case stands in for a reference that cannot run, unless it was named."""
        runnable = [index for index in cases if self.cases[index].artifact]
        if not runnable:
            return
        reference = self._reference(right, workload, runnable)
        if isinstance(reference, Failure):
            cause = f"The reference, {right.model.name}, cannot run. {reference.reason}"
            if named:
                raise UsageError(cause)
            self._notice(f"{cause} The most precise case stands in for it.")
            reference = max(runnable, key=lambda index: _weight_bytes(self.cases[index]))
        for index in {*runnable, reference}:
            self.cases[index] = replace(self.cases[index], reference=reference)

    def _notice(self, message: str) -> None:
        if (notice := Notice(Code.ASSUMED_REFERENCE, message)) not in self.planner.notices:
            self.planner.notices.append(notice)

    def _add_family(
        self, forms: Sequence[Member], right: Member, length: int, family: int, named: bool
    ) -> list[int]:
        source, cases = self.add_workload(right, right, length, family), []
        for form in forms:
            workload = source if form == right else self.add_workload(form, right, length, family)
            choices = self.targets.choices(form.model, self.settings)
            cases += [self.add_case(form, workload, choice) for choice in choices]
            if not named and is_as_precise(form, right):
                self._notice(
                    f"{form.model.name} is as precise as {right.model.name}, which is taken as "
                    "right only for being named first. --reference names another."
                )
        self.refer(cases, right, source, named)
        return cases

    def add_models(self, sources: Sequence[str], reference: str | None) -> None:
        """All take turns, in a group for each length of prompt."""
        if not (members := self.members(sources)):
            return
        apart = reference is not None and reference.lower() == _NO_REFERENCE
        named = None if apart or reference is None else self._member(self._open(reference))
        named = named and next((m for m in members if m.model.path == named.model.path), named)
        pairs = zip(members if apart else references(members, named), members, strict=True)
        families = grouped(pairs, lambda pair: pair[0].model).values()
        for length in self.prompt_lengths([len(ids) for ids in members[0].tokenized.texts]):
            group: list[int] = []
            for number, family in enumerate(families):
                right, forms = family[0][0], [form for _, form in family]
                group += self._add_family(forms, right, length, number, right == named)
            self.groups.append(tuple(group))

    def finish(self, goal: Goal) -> Plan:
        """Raises UsageError for an option that no case takes."""
        settings = self.settings
        if unused := set(settings.option) - {case.target.engine for case in self.cases}:
            raise UsageError(
                f"--option is for {min(unused)}, which is not in this run. Add it with --engine."
            )
        # A server's load is its workload's.
        cold = goal.margins.keys() & {"cold-start", "memory"}
        method = replace(settings, concurrency=(), rate=()).method(
            **(_TURNS if goal.margin is None else _FINE_TURNS), cold_starts=1000 if cold else 0
        )
        part, parts = settings.shard or (1, 1)
        groups = tuple(self.groups[part - 1 :: parts])
        notices = tuple(self.planner.notices)
        return Plan(
            (*self.workloads,), (*self.cases,), groups, settings.seed, method, goal, notices
        )


def _weight_bytes(case: Case) -> int:
    return (case.artifact and case.artifact.weight_bytes) or 0


def plan_comparison(
    planner: Planner, sides: Sequence[tuple[Any, Settings]], lengths: Lengths, goal: Goal
) -> Plan:
    """A base and a candidate, each with its flags. Each is checked against its own source."""
    if unusable := [name for name in _NOT_FOR_TOKENS if name in planner.settings.flags()]:
        raise UsageError(f"{spelled(unusable[0])} is not for language models. Drop it.")
    if not all(isinstance(source, str | os.PathLike) for source, _ in sides):
        raise UsageError("Only one side is a language model. Compare two of a kind.")
    language = LanguagePlanner(planner, lengths)
    members = language.members(list(dict.fromkeys(os.fspath(source) for source, _ in sides)))
    (length,) = language.prompt_lengths([len(ids) for ids in members[0].tokenized.texts])
    workloads = [
        language.add_workload(one, members[0] if are_alike(members[0], one) else one, length, 0)
        for one in members
    ]
    ends = [(members[end], workloads[end], sides[end][1]) for end in (0, -1)]
    choices = (
        language.targets.choices(member.model, replace(flags, device=flags.device or ("cpu",)))
        for member, _, flags in ends
    )
    for below, above in zip(*choices, strict=False):
        # Every side must give a result, so each is a demand of its own.
        base = language.add_case(*ends[0][:2], below, demand=str(len(language.cases)))
        candidate = language.add_case(*ends[1][:2], above, demand=str(base + 1), peer=base)
        language.groups.append((base, candidate))
    for member, workload in zip(members, workloads, strict=True):
        own = [
            i for group in language.groups for i in group if language.cases[i].workload == workload
        ]
        language.refer(own, member, workload)
    return language.finish(replace(goal, usual_processes=_USUAL_PROCESSES))
