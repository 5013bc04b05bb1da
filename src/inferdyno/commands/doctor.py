"""`inferdyno doctor`: which engines, devices and sensors are here, and what will add noise."""

from __future__ import annotations

from collections.abc import Sequence

from inferdyno.commands.engines import Engines, Offer
from inferdyno.commands.options import AnyPath, Options, check_options
from inferdyno.host.conditions import busy_cores, find_sensors, noise_sources
from inferdyno.host.provenance import describe_machine
from inferdyno.spec.checkup import Checkup, EngineStatus
from inferdyno.spec.plan import Failure


def _status(engines: Engines, offer: Offer) -> EngineStatus:
    info, traits = engines.describe(offer), offer.traits
    name, env = traits.name, offer.environment.name
    if isinstance(info, Failure):
        install = None if offer.listing.installed else traits.install or None
        return EngineStatus(name, env, None, traits.formats, (), info.reason, install)
    return EngineStatus(name, env, info.version, traits.formats, info.devices, None, None)


def doctor(*, env: AnyPath | Sequence[AnyPath] = ()) -> Checkup:
    """Look at this machine, and at the engines that a run with the same `env` would find."""
    machine = describe_machine()
    noise = noise_sources(machine, busy_cores())  # Before our own workers add to the load.
    engines = Engines(check_options({"env": env}, Options).env)
    offers = [offer for name in engines.environments for offer in engines.offers(name).values()]
    engines.describe_all(offers)
    return Checkup(
        machine, tuple(_status(engines, o) for o in offers), find_sensors(), tuple(noise)
    )
