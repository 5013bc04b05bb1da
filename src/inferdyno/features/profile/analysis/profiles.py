"""A run's profiles: those read from files, and those measured here with their differences."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from inferdyno.analysis.evidence import Evidence
from inferdyno.features.profile.analysis.differences import Side, difference
from inferdyno.features.profile.analysis.errors import with_errors
from inferdyno.features.profile.analysis.layers import live_profile
from inferdyno.spec.codes import Code
from inferdyno.spec.layers import Profiled
from inferdyno.spec.plan import Plan
from inferdyno.spec.profiles import ProfileRead
from inferdyno.spec.results import ExitStatus, Outcome, Result, Run
from inferdyno.spec.target import Notice
from inferdyno.spec.words import count


def with_profiles(run: Run, evidence: Evidence, cases: Sequence[int]) -> Run:
    """The profiles, the differences between them, and the layers' errors."""
    journal = evidence.journal
    events = {event.case: event for event in journal.events(Profiled)}
    profiles, sides = [], {}
    for number, (case, row) in enumerate(zip(cases, run.results, strict=True)):
        if case in events:
            profile = live_profile(journal, events[case], _name(row, run.results), row)
            profiles.append(replace(profile, result=number))
            if profile.status == "ok":
                sides[case] = Side(len(profiles) - 1, profiles[-1], events[case].source)
    read = [event.profile for event in journal.events(ProfileRead)]
    run = replace(run, profiles=(*profiles, *read))
    for base, candidate in _pairs(journal.plan, list(sides)):
        run = _with_difference(run, sides[base], sides[candidate])
    return with_errors(run, journal, cases, lambda row: _name(row, run.results))


def profile_outcome(run: Run, evidence: Evidence) -> Outcome:
    """Every file must be usable, and every target that was named must give what was asked for."""
    journal, plan = evidence.journal, evidence.journal.plan
    if run.profiles and not run.results:
        usable = all(profile.status == "ok" for profile in run.profiles)
        return Outcome(ExitStatus.FINE if usable else ExitStatus.NO_RESULT, True)
    if plan.method.profile != "always" or not journal.finished:
        return Outcome()
    demands = [plan.cases[case].demand for group in plan.groups for case in group]
    met = {demands[p.result] for p in run.profiles if p.status == "ok" and p.result is not None}
    traced = {demands[each.result] for each in run.errors if each.status == "ok"}
    met -= {demands[each.result] for each in run.errors} - traced
    return Outcome(ExitStatus.FINE if met >= set(demands) else ExitStatus.NO_RESULT)


def _name(row: Result, rows: Sequence[Result]) -> str:
    """The model and the engine, and whatever else it takes to tell it from the other rows."""
    alike = [other for other in rows if (other.model, other.engine) == (row.model, row.engine)]
    facts = (
        lambda r: f"in {r.env}",
        lambda r: r.requested.device,
        lambda r: r.requested.precision,
        lambda r: count(r.requested.threads, "thread"),
    )
    details = ", ".join(str(fact(row)) for fact in facts if len(set(map(fact, alike))) > 1)
    return f"{row.model} on {row.engine}" + (f" ({details})" if details else "")


def _pairs(plan: Plan, profiled: Sequence[int]) -> Iterator[tuple[int, int]]:
    """A comparison's sides; or else each target against the first, and each model likewise."""
    if plan.goal.margin is not None:
        yield from ((b, c) for b, c in plan.groups if b in profiled and c in profiled)
        return
    firsts: dict[object, int] = {}
    several_models = len({plan.cases[index].workload for index in profiled}) > 1
    for index in profiled:
        case = plan.cases[index]
        where = (case.environment.name, case.target.engine, case.target.device, case.target.threads)
        # Unless a precision was named, each model has its own, and they still share a target.
        target = (*where, case.precision_named and case.target.precision)
        for key in (case.workload, target) if several_models else (case.workload,):
            if firsts.setdefault(key, index) != index:
                yield firsts[key], index


def _with_difference(run: Run, base: Side, candidate: Side) -> Run:
    if found := difference(base, candidate):
        return replace(run, differences=(*run.differences, found))
    message = (
        f"There is no layer-by-layer difference of {base.profile.name} and "
        f"{candidate.profile.name}: the models have too few layers in common."
    )
    return replace(run, warnings=(*run.warnings, Notice(Code.UNLIKE_MODELS, message)))
