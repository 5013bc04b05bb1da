"""Which machine gets which job."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from inferdyno.features.fleet.cluster.roster import differences, has_device, likeness, unmatched
from inferdyno.spec.codes import Code
from inferdyno.spec.errors import UsageError
from inferdyno.spec.fleet import FleetRecord, Job, Member
from inferdyno.spec.target import Notice


def refuse_incompatible(members: Sequence[Member]) -> None:
    """Another release may plan, measure or store differently."""
    if wrong := [f"{member.name}: {member.problem}" for member in members if member.incompatible]:
        raise UsageError(f"Versions differ. {' '.join(wrong)} Or choose other machines with --on.")


def refuse_absent(members: Sequence[Member], patterns: Sequence[str], address: str) -> None:
    """A misspelt name must not pass for a smaller fleet."""
    if (absent := unmatched(members, patterns)) or not members:
        problem = f"matches {' or '.join(absent)}" if absent else "has joined"
        raise UsageError(
            f"No machine of the fleet at {address} {problem}. `inferdyno fleet status` "
            "lists them, and `inferdyno fleet join` adds one."
        )


def first_jobs(
    members: Sequence[Member], having: Sequence[str], shard: bool
) -> tuple[tuple[Job, ...], dict[str, str], list[Notice]]:
    """The jobs, what their machines must have in common, and the machines that were left out."""
    ready = [m for m in members if not m.problem and all(has_device(m, d) for d in having)]
    silent = [member for member in members if member.problem]
    if not ready:
        problems = " ".join(f"{member.name}: {member.problem}" for member in silent[:3])
        lacking = f"None has {' and '.join(having)}. " if len(silent) < len(members) else ""
        raise UsageError(
            f"No machine can take the work. {lacking}{problems}".rstrip()
            + " `inferdyno fleet status` shows what each has."
        )
    skipped = [Notice(Code.MACHINE_SKIPPED, f"{m.name} was left out. {m.problem}") for m in silent]
    if not shard:
        # One that cannot say what it has is owed a run only if every machine is.
        owed = ready if having else members
        return tuple(Job(m.name, m.name) for m in owed), {}, skipped if having else []
    if unlike := differences({m.name: likeness(m) for m in ready}, absence=True):
        raise UsageError(
            f"--shard needs identical machines, and {' And '.join(unlike)} Choose some with --on."
        )
    jobs = (Job(m.name, m.name, (part, len(ready))) for part, m in enumerate(ready, start=1))
    return tuple(jobs), likeness(ready[0]), skipped


def assign(record: FleetRecord, members: Sequence[Member]) -> tuple[Job, ...]:
    """A shard whose machine is gone moves to the least loaded one of the same kind."""
    ready = [m.name for m in members if not m.problem and likeness(m) == record.likeness]
    jobs = list(record.jobs)
    for index, job in enumerate(jobs):
        if job.shard and not job.done and ready and job.machine not in ready:
            loads = [other.machine for other in jobs if not other.done]
            jobs[index] = replace(job, machine=min(ready, key=loads.count))
    return tuple(jobs)


def obstacle(record: FleetRecord, job: Job, member: Member | None) -> str | None:
    """Why a job cannot start on its machine."""
    if member is None:
        return "It is not in the fleet. Run `inferdyno fleet join` there, with the same name."
    if job.shard and not member.problem and likeness(member) != record.likeness:
        unlike = differences({"it": likeness(member), "the others": record.likeness}, absence=True)
        return f"It has changed: {unlike[0]}"
    return member.problem
