"""Everything that a user's program may rely on, as a line for each fact.

`python tests/support/surface.py` adds the new ones to tests/api/released.txt, and removes none.
"""

import dataclasses
import enum
import importlib
import inspect
import typing
from pathlib import Path

import inferdyno
from inferdyno import runtime
from inferdyno.cli.main import make_app
from inferdyno.spec.codes import Code
from inferdyno.store.journal import EVENT_TYPES

SNAPSHOT = Path(__file__).parents[1] / "api/released.txt"
PLUGIN_MODULES = (
    "spec.errors",
    "spec.target",
    "spec.workload",
    "spec.layers",
    "engines.interface",
    "engines.profiling",
    "engines.registry",
)


def default_of(value):
    return "required" if value is inspect.Parameter.empty else f"default {value!r}"


def classes_in(annotation):
    """Our own, at any depth of unions and containers."""
    if isinstance(annotation, type) and annotation.__module__.startswith("inferdyno."):
        yield annotation
    for inner in typing.get_args(annotation):
        yield from classes_in(inner)


def function_lines(name, function):
    yield name
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind is parameter.VAR_KEYWORD:
            for keywords in classes_in(parameter.annotation):
                yield from (f"{name}({key}=): optional" for key in keywords.__annotations__)
        elif parameter.kind is parameter.VAR_POSITIONAL:
            yield f"{name}(*): from place {place}"
        else:
            if parameter.kind is not parameter.KEYWORD_ONLY:
                yield f"{name}({parameter.name}): at place {place}"
            yield f"{name}({parameter.name}=): {default_of(parameter.default)}"


def attribute_lines(path, annotation, above=()):
    """What can be reached from a value, by attribute names, which are also its JSON keys."""
    for kind in classes_in(annotation):
        if kind is inferdyno.Run and path != "inferdyno.Run":
            yield f"{path} is a Run"
        elif dataclasses.is_dataclass(kind) and kind not in above:
            yield from (f"{path}.{name}" for name in dir(kind) if not name.startswith("_"))
            for name, hint in typing.get_type_hints(kind).items():
                yield f"{path}.{name}"
                yield from attribute_lines(f"{path}.{name}", hint, (*above, kind))
        elif issubclass(kind, enum.Enum):
            yield from (f"{path} may be {member.name}, {member.value}" for member in kind)


def class_lines(name, kind):
    yield f"{name} is a class"
    yield from (f"{name} is a {base.__name__}" for base in kind.__mro__[1:] if base is not object)
    if dataclasses.is_dataclass(kind):
        for place, field in enumerate(dataclasses.fields(kind)):
            yield f"{name}({field.name}): at place {place}"
    for method, function in vars(kind).items():
        if inspect.isfunction(function) and not method.startswith("_"):
            yield from function_lines(f"{name}.{method}", function)


def name_lines(name, value):
    if isinstance(value, type):
        yield from class_lines(name, value)
        if value is not inferdyno.Result:  # Its attributes are listed under Run.results.
            yield from attribute_lines(name, value)
    elif inspect.isfunction(value):
        yield from function_lines(name, value)
        yield from attribute_lines(f"{name}()", value.__annotations__.get("return"))
    else:
        yield name


def python_lines():
    for module in (inferdyno, runtime):
        for name in module.__all__:
            yield from name_lines(f"{module.__name__}.{name}", getattr(module, name))
    for path in PLUGIN_MODULES:
        module = importlib.import_module(f"inferdyno.{path}")
        for name, value in vars(module).items():
            own = getattr(value, "__module__", None) == module.__name__ or name.isupper()
            if own and not name.startswith("_") and name != "TYPE_CHECKING":
                yield from name_lines(f"{path}.{name}", value)


def flag_lines(app, defaults, command="inferdyno"):
    yield f"$ {command}"
    for word in app:
        if not word.startswith("-"):
            yield from flag_lines(app[word], defaults, f"{command} {word}")
    if not app.default_command:
        return
    for argument in app.assemble_argument_collection(default_parameter=defaults):
        if argument.children or not argument.parse:
            continue
        words, several = argument.token_count()
        takes = "several values" if several else "a value" if words else "no value"
        flags = [name for name in argument.names if name.startswith("-")]
        yield from (f"$ {command} {flag}: {takes}" for flag in flags)
        if not flags:
            yield f"$ {command} WORD {argument.index}: {takes}"


def surface():
    events = (f"event {name}" for name in EVENT_TYPES)
    codes = (f"warning {code}" for code in Code)
    app = make_app()
    return sorted({*python_lines(), *flag_lines(app, app.default_parameter), *events, *codes})


if __name__ == "__main__":
    lines = sorted({*SNAPSHOT.read_text().splitlines(), *surface()})
    SNAPSHOT.write_text("\n".join(lines) + "\n")
