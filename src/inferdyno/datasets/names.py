"""Classes' names, as models and data sets list and spell them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

_PLACEHOLDER = re.compile(r"(?:label|class)?[_ ]?(\d+)|", re.IGNORECASE)
_DARKNET_SPELLINGS = {
    "motorbike": "motorcycle", "aeroplane": "airplane", "sofa": "couch", "tvmonitor": "tv",
}  # fmt: skip


def listed_names(listing: object) -> tuple[str, ...]:
    """From a list, or a mapping from the numbers 0, 1 and so on. Raises ValueError."""
    if isinstance(listing, dict):
        by_number = {str(number).strip(): name for number, name in listing.items()}
        if by_number.keys() != set(map(str, range(len(listing)))):
            raise ValueError("they are not numbered from 0 without a gap")
        listing = [by_number[str(number)] for number in range(len(listing))]
    if not isinstance(listing, list) or any(isinstance(name, list | dict) for name in listing):
        raise ValueError("they are not a list of names")
    return tuple(str(name).strip() for name in listing)


def are_placeholders(names: Iterable[str]) -> bool:
    """Whether they only count from 0, as `LABEL_0` and `class0` do, or are blank."""
    matches = map(_PLACEHOLDER.fullmatch, names)
    return all(match and match[1] in (None, str(at)) for at, match in enumerate(matches))


def _loosely(name: str) -> str:
    plain = re.sub(r"[\s_-]+", "", name).casefold()
    return _DARKNET_SPELLINGS.get(plain, plain)


def places_in(order: Sequence[str], names: Iterable[str]) -> dict[str, int]:
    """Of those `names` that fit just one in `order`, and that no other name fits.

    Spelling decides first, then spelling but for case and separators, and then the first of a list
    of synonyms, as in ImageNet's "tench, Tinca tinca".
    """
    places: dict[str, int] = {}
    wanted = set(names)
    for key in (str, _loosely, lambda name: _loosely(name.partition(",")[0])):
        taken = set(places.values())
        ours, theirs = defaultdict(list), defaultdict(list)
        for name in wanted - places.keys():
            ours[key(name)].append(name)
        for place, name in enumerate(order):
            if place not in taken:
                theirs[key(name)].append(place)
        places |= {
            one[0]: theirs[k][0] for k, one in ours.items() if len(one) == len(theirs[k]) == 1
        }
    return places


def some_of(names: Sequence[str]) -> str:
    """The first few, for a message."""
    more = f" and {len(names) - 4:,} more" if len(names) > 4 else ""
    return ", ".join(repr(name[:40]) for name in names[:4]) + more
