"""Gives a command's function its flags, from their declarations."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any, get_origin

from cyclopts import Group, Parameter

from inferdyno.measuring.flags import Flag, spelled
from inferdyno.measuring.options import FLAGS, RUN

Command = Callable[..., int | None]
_JSON_HELP = "Print one JSON document on standard output."
Json = Annotated[bool, Parameter(help=_JSON_HELP)]


def shared(options: type, *, without: Collection[str] = ()) -> dict[str, Flag]:
    """The shared flags among the keys of a command's `Options`."""
    keys = options.__annotations__
    return {name: flag for name, flag in FLAGS.items() if name in keys and name not in without}


def flags_of(command: Command) -> Mapping[str, Flag]:
    """Those that `takes` gave it, by keyword."""
    return getattr(command, "flags", {})


def _parameter(name: str, flag: Flag, group: Group) -> inspect.Parameter:
    may_be_empty = flag.role == "output" and get_origin(flag.takes) is list
    parsed = Parameter(
        name=spelled(name),
        alias=flag.alias,
        help=flag.help,
        show=bool(flag.help),
        group=group,
        consume_multiple=True if may_be_empty else 1,
    )
    annotation = Annotated[flag.takes if flag.takes is bool else flag.takes | None, parsed]  # type: ignore[valid-type]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def takes(*groups: Mapping[str, Flag]) -> Callable[[Command], Command]:
    """Decorates a function that ends in `**flags`. It gets those that were given, and `json`."""
    flags = {name: flag for group in groups for name, flag in group.items()}
    flags["json"] = Flag(bool, _JSON_HELP, RUN)
    titles = dict.fromkeys(flag.group for flag in flags.values())
    headings = {title: Group(title, sort_key=place) for place, title in enumerate(titles)}

    def decorate(function: Command) -> Command:
        def command(*words: Any, **given: Any) -> int | None:
            readers = ((name, flags[name].read) for name in given)
            read = {name: read(spelled(name), given[name]) for name, read in readers if read}
            return function(*words, **given | read)

        *own, _ = inspect.signature(function).parameters.values()
        own += [_parameter(name, flag, headings[flag.group]) for name, flag in flags.items()]
        functools.update_wrapper(command, function, updated=())
        del vars(command)["__wrapped__"]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in own}
        vars(command).update(__signature__=inspect.Signature(own), flags=flags)
        return command

    return decorate
