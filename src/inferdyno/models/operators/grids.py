"""Reads a file of operator shapes: one that comes with the package, or the user's."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from inferdyno.models.operators.cases import GROUPS, OPERATORS, OperatorCase, make_case
from inferdyno.reading.documents import plain_keys, read_document
from inferdyno.spec.errors import UsageError

_FORMAT = 1
_BUILT_IN = ("default", "full")
_MOST_CASES = 10_000


def select_operators(groups: Sequence[str], grid: str | Path) -> list[OperatorCase]:
    """The grid's cases that `groups` name, once each, in the file's order.

    A name is `all`, a group, an operator, or a group that the file defines; none means `all`.
    `grid` is `default`, `full` or the path of a file.
    """
    labelled = list(itertools.islice(_cases(_load(grid), grid), _MOST_CASES + 1))
    if len(labelled) > _MOST_CASES:
        raise UsageError(f"{grid} makes over {_MOST_CASES:,} shapes, which is the limit. Split it.")
    present = list(dict.fromkeys(label for labels, _ in labelled for label in labels))
    known = list(dict.fromkeys(["all", *GROUPS, *OPERATORS, *present]))
    for name in groups:
        if name not in known:
            raise UsageError(f"There is no operator {name!r}. Choose from: {', '.join(known)}.")
        if name not in present:
            raise UsageError(
                f"The grid {grid} has no {name} shapes. Use another --grid, or choose from: "
                f"{', '.join(present)}."
            )
    wanted = set(groups or ["all"])
    return list({case.name: case for labels, case in labelled if wanted & {*labels}}.values())


def _load(grid: str | Path) -> Any:
    built_in = Path(__file__).with_name(f"{grid}.toml") if grid in _BUILT_IN else None
    file = built_in or Path(grid).expanduser()
    is_json = file.name.lower().endswith(".json")
    try:
        return plain_keys(read_document(file, toml=not is_json))
    except OSError as error:
        raise UsageError(
            f"Cannot read the grid {grid}: {error.strerror}. "
            "--grid takes default, full, or a .toml or .json file of shapes."
        ) from error
    except ValueError as error:
        raise UsageError(
            f"{grid} is not valid {'JSON' if is_json else 'TOML'}: {error}."
        ) from error


def _cases(document: Any, grid: str | Path) -> Iterator[tuple[list[str], OperatorCase]]:
    """Each case, with the names that select it."""
    version = document.get("format") if isinstance(document, dict) else None
    if type(version) is not int:
        raise UsageError(f"{grid} needs the key 'format' at its top, set to {_FORMAT}.")
    if version != _FORMAT:
        raise UsageError(
            f"{grid} has 'format' {version}, and this inferdyno reads {_FORMAT}. Upgrade inferdyno."
        )
    if unknown := sorted(document.keys() - {"format", "shapes"}):
        raise UsageError(f"{grid} has the unknown key {unknown[0]!r}. Put entries under 'shapes'.")
    if not _is_tables(document.get("shapes")):
        raise UsageError(f"{grid} has no entries under 'shapes'. Add at least one.")
    for number, entry in enumerate(document["shapes"], start=1):
        try:
            yield from _expand(entry)
        except ValueError as error:
            raise UsageError(f"{grid}, entry {number} of 'shapes': {error}.") from error


def _is_tables(value: Any) -> bool:
    return bool(value) and isinstance(value, list) and all(isinstance(row, dict) for row in value)


def _expand(entry: Mapping[str, Any]) -> Iterator[tuple[list[str], OperatorCase]]:
    common = dict(entry)
    operators = _names(common.pop("operator", None))
    if not operators or not all(isinstance(name, str) and name in OPERATORS for name in operators):
        found = repr(entry["operator"]) if "operator" in entry else "missing"
        raise ValueError(f"'operator' is {found}, and must be among {', '.join(OPERATORS)}")
    own_groups = _names(common.pop("group", []))
    if not all(isinstance(name, str) for name in own_groups):
        raise ValueError("'group' must be a name")
    rows = common.pop("each", [{}])
    if not _is_tables(rows):
        raise ValueError("'each' must be a list of tables of sizes")
    for operator, row in itertools.product(operators, rows):
        labels = ["all", OPERATORS[operator].group, operator, *own_groups]
        for sizes in _combinations({**common, **row}):
            yield labels, make_case(operator, sizes)


def _combinations(table: Mapping[str, Any]) -> Iterator[dict[str, int]]:
    choices = {key: _listed(value) for key, value in table.items()}
    for key, values in choices.items():
        if not values or any(type(value) is not int or value >= 2**31 for value in values):
            raise ValueError(
                f"{key!r} is {table[key]!r}, and must be a whole number below 2**31, "
                "or a list of them"
            )
    if (count := math.prod(map(len, choices.values()))) > _MOST_CASES:
        raise ValueError(
            f"its lists multiply to {count:,} shapes, and the limit is {_MOST_CASES:,}"
        )
    for sizes in itertools.product(*choices.values()):
        yield dict(zip(choices, sizes, strict=True))


def _names(value: Any) -> list[Any]:
    return [name.strip().lower() if isinstance(name, str) else name for name in _listed(value)]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
