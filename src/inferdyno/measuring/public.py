"""A command's function as `import inferdyno` gives it: with full help, and taking objects."""

from __future__ import annotations

import functools
import inspect
import sys
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from inferdyno.measuring.arguments import conforming, described, keyword_hints
from inferdyno.measuring.flags import unused_argument
from inferdyno.measuring.options import FLAGS, IN_PYTHON
from inferdyno.measuring.registry import commands

_OUTPUTS = ("run_dir", "output", "markdown", "junit", "archive", "save_images")


def _keyword_lines(function: Callable[..., Any]) -> Iterator[str]:
    """From the command's flags, so that the two cannot differ."""
    flags = getattr(commands().get(function.__name__.replace("_", " ")), "flags", {})
    own = inspect.signature(function).parameters
    for name, hint in {
        **inspect.get_annotations(function, eval_str=True),
        **keyword_hints(function),
    }.items():
        refused = name in FLAGS and name not in flags and name not in own
        text = flags[name].help if name in flags else ""
        if name in IN_PYTHON and not refused:
            yield f"{name}:"
            text = IN_PYTHON[name]
        elif text:
            yield f"{name}: {described(hint)}"
        yield from textwrap.wrap(text, 92, initial_indent="    ", subsequent_indent="    ")


def _with_models_saved(value: Any, names: Counter[str]) -> Any:
    onnx = sys.modules.get("onnx")
    if onnx and isinstance(value, onnx.ModelProto):
        from inferdyno.models.in_memory import saved_model  # `--help` does without NumPy.

        return saved_model(value, names)
    if onnx and type(value) in (list, tuple) and any(isinstance(v, onnx.ModelProto) for v in value):
        return [_with_models_saved(item, names) for item in value]
    return value


def _naming_unwritten(run: Any, keywords: Mapping[str, Any]) -> Any:
    given = (name for name in _OUTPUTS if keywords.get(name))
    unused = (unused_argument(name, "a dry run writes nothing") for name in given)
    return replace(run, warnings=(*run.warnings, *unused))


@functools.cache
def public(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same one each time."""
    checked = conforming(function)

    @functools.wraps(function)
    def command(*args: Any, **keywords: Any) -> Any:
        names = Counter[str]()
        args = tuple(_with_models_saved(value, names) for value in args)
        result = checked(*args, **{k: _with_models_saved(v, names) for k, v in keywords.items()})
        return _naming_unwritten(result, keywords) if keywords.get("dry_run") else result

    command.__module__ = "inferdyno"
    if keywords := "\n".join(_keyword_lines(function)):
        command.__doc__ = f"{inspect.getdoc(function)}\n\nKeywords\n--------\n{keywords}"
    return command
