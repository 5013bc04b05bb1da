"""Which machines a fleet has, what is on them, and how they differ."""

from __future__ import annotations

import fnmatch
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from inferdyno import __version__
from inferdyno.features.fleet.cluster.jobs import Remote, checked
from inferdyno.features.fleet.cluster.threads import Threads
from inferdyno.features.fleet.cluster.transport import Contact, Link, MachineError
from inferdyno.spec.codes import Code
from inferdyno.spec.fleet import Member, Order, Survey
from inferdyno.spec.target import Notice
from inferdyno.store.fleet import OUTPUT

_NAME_LENGTH = 60
_NAMED = 4


@dataclass(frozen=True)
class _Hello:
    inferdyno: str
    dask: str
    host: str


def plain_name(text: str) -> str:
    """A machine's name is also its folder's, on any system."""
    name = re.sub(r"[^A-Za-z0-9._-]+", "-", text)[:_NAME_LENGTH].strip(".-") or "machine"
    return f"_{name}" if re.match(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", name.lower()) else name


def _greet(link: Link, contact: Contact) -> Member:
    member = Member(plain_name(contact.name or contact.host), contact.address)
    fix = f"Install inferdyno {__version__} there."
    try:
        hello = checked(link.ask(contact.address, "hello")[0], _Hello)
    except ImportError:
        problem = f"Its worker has no inferdyno, or one before 0.2. {fix}"
        return replace(member, problem=problem, incompatible=True)
    except MachineError as error:
        return replace(member, problem=str(error))
    name = plain_name(contact.name or hello.host)
    member = Member(name, contact.address, hello.inferdyno, hello.dask)
    if hello.inferdyno != __version__:
        problem = f"It has inferdyno {hello.inferdyno}, and this is {__version__}. {fix}"
        return replace(member, problem=problem, incompatible=True)
    return member


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return not patterns or any(fnmatch.fnmatchcase(name.lower(), p.lower()) for p in patterns)


def unmatched(members: Sequence[Member], patterns: Sequence[str]) -> list[str]:
    """The patterns that name none of them."""
    return [p for p in patterns if not any(_matches(member.name, [p]) for member in members)]


def roll_call(link: Link, threads: Threads, patterns: Sequence[str]) -> list[Member]:
    """Those that match, by name. A host's unnamed workers are one machine, called as it is."""
    distinct = {c.name or (c.host,): c for c in reversed(link.workers())}
    contacts = [
        c for c in distinct.values() if not c.name or _matches(plain_name(c.name), patterns)
    ]
    contacts.sort(key=lambda contact: contact.address)
    members: dict[str, Member] = {}
    for member in threads.map(lambda contact: _greet(link, contact), contacts):
        name, number = member.name, 1
        while name.lower() in members:
            number += 1
            name = f"{member.name}-{number}"
        members[name.lower()] = replace(member, name=name)

    def naturally(name: str) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(_NAME_LENGTH), name)

    return [members[name] for name in sorted(members, key=naturally) if _matches(name, patterns)]


def _survey(link: Link, threads: Threads, member: Member, order: Order) -> Member:
    if member.problem:
        return member
    remote = Remote(link, member, f"survey-{os.urandom(8).hex()}", threads)
    remote.tell("Looking for engines")
    try:
        state = remote.run(replace(order, system=member.name))
        with tempfile.TemporaryDirectory() as folder:
            remote.fetch(Path(folder, "survey"))
            remote.forget()
            if state.state != "finished":
                return replace(member, problem=state.reason)
            found = msgspec.json.decode(Path(folder, "survey", OUTPUT).read_bytes(), type=Survey)
    except MachineError as error:
        return replace(member, problem=str(error))
    except (OSError, msgspec.DecodeError) as error:
        return replace(member, problem=f"Its answer made no sense ({error}).")
    return replace(member, machine=found.machine, engines=found.engines, busy=found.busy)


def survey(
    link: Link,
    threads: Threads,
    members: Sequence[Member],
    env: Sequence[str],
    engine: Sequence[str],
    *,
    patient: bool = False,
) -> list[Member]:
    """With their hardware and engines, which each finds in a process of its own.

    One that is measuring lists no engines, unless `patient` waits for it.
    """
    order = Order("", env=tuple(env), engine=tuple(engine), patient=patient)
    return threads.map(lambda member: _survey(link, threads, member, order), members)


def has_device(member: Member, wanted: str) -> bool:
    """`cuda` or `cuda:1` as `--device` spells it, or any part of a device's or a CPU's name."""
    devices = [device for status in member.engines for device in status.devices]
    names = {name for d in devices for name in (d.name, d.name.partition(":")[0])}
    hardware = [member.machine.cpu, *member.machine.accelerators] if member.machine else []
    texts = [*hardware, *(device.description for device in devices)]
    if wanted.lower() in ("cpu", "gpu", "npu"):
        texts = []  # A GPU that no engine can use is still called one.
    return wanted.lower() in names or any(wanted.lower() in text.lower() for text in texts)


def _engine_versions(member: Member) -> dict[str, str]:
    return {
        status.engine + ("" if status.env in ("default", status.engine) else f" in {status.env}"): (
            status.version
        )
        for status in member.engines
        if status.version
    }


def likeness(member: Member) -> dict[str, str]:
    """What machines must share for their results to stand as one sweep."""
    machine = member.machine
    if machine is None:
        return {}
    words = machine.os.split()
    return {
        "the processor": machine.cpu,
        "the number of usable cores": str(machine.usable_cores),
        "the accelerator": ", ".join(machine.accelerators) or "none",
        "the system": " ".join(words[:1] + words[-1:]),
        **_engine_versions(member),
    }


def differences(facts: Mapping[str, Mapping[str, str]], *, absence: bool) -> list[str]:
    """A sentence for each fact on which machines, the keys, disagree. `absence` may count."""
    sentences = []
    for fact in dict.fromkeys(fact for own in facts.values() for fact in own):
        holders: dict[str, list[str]] = {}
        for name, own in facts.items():
            if absence or fact in own:
                holders.setdefault(own.get(fact, "absent"), []).append(name)
        if len(holders) > 1:
            parts = [
                f"{value} on {', '.join(names[:_NAMED])}"
                + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")
                for value, names in holders.items()
            ]
            sentences.append(f"{fact} is {', but '.join(parts)}.")
    return sentences


def version_notices(members: Sequence[Member], dask: str) -> list[Notice]:
    """Engines, and Dask itself, that are not at one version everywhere."""
    facts = {m.name: {"Dask": m.dask, **_engine_versions(m)} for m in members if m.dask}
    return [
        Notice(Code.VERSION_MISMATCH, f"Versions differ: {sentence}")
        for sentence in differences({"this client": {"Dask": dask}, **facts}, absence=False)
    ]
