"""Finds the engines that a command will use, and the environment that each runs in."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from inferdyno.host import environments
from inferdyno.host.sites import HERE, current_site, measuring_at
from inferdyno.host.workers import ask_each
from inferdyno.measuring.boards import OWN_CODE, environment_named
from inferdyno.spec.boards import board_of
from inferdyno.spec.catalog import ENGINES, GENERATORS
from inferdyno.spec.checkup import EngineStatus
from inferdyno.spec.errors import UsageError
from inferdyno.spec.functions import FORMAT as FUNCTION
from inferdyno.spec.functions import TRAITS
from inferdyno.spec.generation import ENDPOINT
from inferdyno.spec.messages import Describe, ListEngines, Listing
from inferdyno.spec.plan import Failure
from inferdyno.spec.target import EngineInfo, Environment, Traits

ALL = "all"
_NICKNAMES = {nickname: name for name, engine in ENGINES.items() for nickname in engine.nicknames}


@dataclass(frozen=True)
class Offer:
    """An engine in an environment, installed or not."""

    environment: Environment
    listing: Listing

    @property
    def traits(self) -> Traits:
        return self.listing.traits


def describe_engines(
    engines: Collection[tuple[Environment, str]],
) -> dict[tuple[Environment, str], EngineInfo | Failure]:
    """Each one's version and devices, or why it cannot be used."""
    answers = ask_each([(environment, Describe(name)) for environment, name in engines], EngineInfo)
    return dict(zip(engines, answers, strict=True))


def _refuse_broken(offers: Mapping[str, Offer]) -> None:
    """An adapter that cannot be imported, as without NumPy, cannot say what it reads."""
    for offer in (offers[name] for name in ENGINES if offers[name].listing.problem):
        board = board_of(offer.environment)
        raise UsageError(
            f"No engine can be used in '{offer.environment.name}'{f' on {board}' if board else ''}"
            f". {offer.listing.problem}. Install NumPy and an engine there, or give another --env."
        )


class Engines:
    """What `--env` makes available. None stands for the environments used when it is not given."""

    def __init__(self, env: Iterable[str]) -> None:
        self.environments: dict[str | None, Environment] = {
            name: environment_named(name) for name in env
        } or {None: environment_named(None)}
        self._on_board = current_site().address is not None
        self._described: dict[tuple[Environment, str], EngineInfo | Failure] = {}
        self._listed: dict[Environment, Sequence[Listing] | Failure] = {}
        self._list(self.environments.values())

    def _list(self, places: Iterable[Environment]) -> None:
        new = list(set(places) - set(self._listed))
        answers = ask_each(
            [(environment, ListEngines()) for environment in new], tuple[Listing, ...]
        )
        self._listed.update(zip(new, answers, strict=True))

    def offers(self, env: str | None) -> dict[str, Offer]:
        """By name. By default, a managed environment named after a missing engine supplies it."""
        environment = self.environments.get(env) or environment_named(None)
        self._list([environment])
        if isinstance(listed := self._listed[environment], Failure):
            raise UsageError(
                f"{environment.python} cannot run a worker. {listed.reason.rstrip('.')}. "
                "An environment needs Python 3.8 or newer, NumPy and an engine."
            )
        listings = {listing.traits.name: listing for listing in listed}
        found = {name: Offer(environment, listing) for name, listing in listings.items()}
        for managed in environments.managed() if env is None and not self._on_board else ():
            if managed.name in listings and not listings[managed.name].installed:
                listing = Listing(listings[managed.name].traits, installed=True)
                found[managed.name] = Offer(managed, listing)
        return found

    def every_offer(self) -> list[Offer]:
        """Of each environment in turn."""
        return [offer for env in self.environments for offer in self.offers(env).values()]

    def check_names(self, names: Iterable[str], flag: str) -> None:
        """Raise UsageError for an engine that no environment knows of."""
        known = list(dict.fromkeys(offer.traits.name for offer in self.every_offer()))
        for name in names:
            if name not in (*known, FUNCTION, ENDPOINT, *GENERATORS):
                meant = _NICKNAMES.get(name, name)
                nearest = difflib.get_close_matches(meant, [*known, *GENERATORS], n=1, cutoff=0.4)
                hint = f" Did you mean {nearest[0]}?" if nearest else ""
                raise UsageError(
                    f"{flag} names '{name}', which is no engine.{hint} "
                    f"There are: {', '.join(known)}."
                )

    def choose(
        self, env: str | None, names: Collection[str], formats: Collection[str], only_own: bool
    ) -> list[Offer]:
        """Those named, or else those installed that read a format: all of them, or the best one.

        With none installed, the format's own engine is given, to say how to install it.
        """
        offers = self.offers(env)
        if FUNCTION in formats:  # Any environment that can run a worker can run it.
            if self._on_board:
                raise UsageError(OWN_CODE)
            environment = self.environments.get(env) or environments.own_environment()
            return [Offer(environment, Listing(TRAITS, installed=True))]
        usual = [offer for offer in offers.values() if not offer.traits.only_when_named]
        chosen = list(usual) if ALL in names else []
        for name in (name for name in names if name != ALL):
            absent = Listing(
                Traits(name, "", (), ""), installed=False, problem="Its plugin is not there."
            )
            offer = offers.get(name) or Offer(self.environments[env], absent)
            chosen += [] if offer in chosen else [offer]
        if names:
            return chosen
        readers = [offer for offer in usual if set(offer.traits.formats) & set(formats)]
        if not readers:
            _refuse_broken(offers)
        owners = [offer for offer in readers if set(offer.traits.reference_for) & set(formats)]
        installed = [offer for offer in readers if offer.listing.installed]
        if only_own:
            return [*(offer for offer in owners if offer in installed), *installed, *owners][:1]
        return installed or owners

    def owner(self, model_format: str, env: str | None) -> Offer | None:
        """The installed engine whose own format this is: in `env`, or else by default.

        The default is this machine's even for a board, since a reference is never timed.
        """
        for offer in self.offers(env).values():
            if offer.listing.installed and model_format in offer.traits.reference_for:
                return offer
        if env is None and not self._on_board:
            return None
        with measuring_at(HERE):
            return (self._engines_here if self._on_board else self).owner(model_format, None)

    @functools.cached_property
    def _engines_here(self) -> Engines:
        return Engines(())

    def describe_all(self, offers: Iterable[Offer]) -> None:
        """Import these engines side by side, for `describe` to answer from."""
        wanted = {(o.environment, o.traits.name) for o in offers if o.listing.installed}
        self._described |= describe_engines(wanted - set(self._described))

    def describe(self, offer: Offer) -> EngineInfo | Failure:
        """An engine's version and devices, or why it cannot be used."""
        name, place = offer.traits.name, offer.environment.name
        if offer.listing.problem:
            return Failure(
                "unavailable", f"{name} cannot be used in '{place}'. {offer.listing.problem}"
            )
        if not offer.listing.installed and (board := board_of(offer.environment)):
            advice = "Install it there, or give --env."
            return Failure("unavailable", f"{offer.traits.module} is not on {board}. {advice}")
        if not offer.listing.installed:
            where = "" if place == environments.OWN_NAME else f" in '{place}'"
            return Failure(
                "unavailable", f"{name} is not installed{where}. Run `{offer.traits.install}`."
            )
        self.describe_all([offer])
        return self._described[offer.environment, name]

    def statuses(self, offers: Sequence[Offer]) -> tuple[EngineStatus, ...]:
        """As `doctor` and a fleet list them."""
        self.describe_all(offers)
        return tuple(map(self._status, offers))

    def _status(self, offer: Offer) -> EngineStatus:
        info, traits = self.describe(offer), offer.traits
        name, env = traits.name, offer.environment.name
        if isinstance(info, Failure):
            install = None if offer.listing.installed or self._on_board else traits.install or None
            return EngineStatus(name, env, None, traits.formats, (), info.reason, install)
        return EngineStatus(name, env, info.version, traits.formats, info.devices, None, None)
