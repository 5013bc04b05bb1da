"""The checks of the shared flags' values. Each is given the flag and one value."""

from __future__ import annotations

import re
import sys
import unicodedata

from inferdyno.measuring.flags import require_choice, require_positive
from inferdyno.spec.boards import read_address
from inferdyno.spec.errors import UsageError
from inferdyno.spec.quantizing import MIXED, RECIPES

_LEAST_RATE_HZ = 0.1
_MOST_SUSTAINED_S = 86_400
_LONGEST_LABEL = 200


def check_device(_: str, device: str) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9_-]*(:[a-z0-9]+)?", device):
        raise UsageError(f"'{device}' is not a device. Write it as in cpu, cuda, cuda:1 or npu.")


def check_recipe(_: str, recipe: str) -> None:
    require_choice("recipe", MIXED if re.fullmatch(rf"{MIXED}-\d+", recipe) else recipe, RECIPES)


def check_pin(flag: str, cpu: int) -> None:
    """For a run on this machine."""
    from inferdyno.host.cpus import allowed_cpus  # `--help` does without it.

    if cpu not in allowed_cpus():
        usable = ", ".join(map(str, allowed_cpus()))
        raise UsageError(f"{flag} names CPU {cpu!r}, and this process may use only {usable}.")
    if sys.platform == "darwin":
        raise UsageError(f"macOS cannot tie a process to CPUs. Leave out {flag}.")


def check_rate(flag: str, rate_hz: float | None) -> None:
    if rate_hz is None:
        raise UsageError(f"{flag} holds None. Give numbers.")
    require_positive(flag, rate_hz)
    if rate_hz < _LEAST_RATE_HZ:
        raise UsageError(
            f"{flag} is {rate_hz:g}, which would take too long. Give {_LEAST_RATE_HZ} or more."
        )


def check_sustain(flag: str, seconds: float) -> None:
    if isinstance(seconds, bool):
        raise UsageError(f"{flag} is {seconds}. Give a number of seconds, such as 60.")
    require_positive(flag, seconds)
    if seconds > _MOST_SUSTAINED_S:
        raise UsageError(f"{flag} is {seconds:g} s, over a day. Give {_MOST_SUSTAINED_S} or less.")


def check_label(flag: str, label: str) -> None:
    if len(label) > _LONGEST_LABEL or any(unicodedata.category(c) in ("Cc", "Cs") for c in label):
        raise UsageError(
            f"{flag} is {label[:40]!r}. Give one line of at most {_LONGEST_LABEL} characters."
        )


def check_on(_: str, address: str) -> None:
    read_address(address)
