"""The rules of docs/architecture.md that import-linter cannot see."""

import ast
import functools
from pathlib import Path

import inferdyno
from inferdyno.spec.catalog import GENERATORS, NAMES
from inferdyno.spec.libraries import DIRECT

SOURCE = Path(inferdyno.__file__).parent
ENGINES = {*NAMES, DIRECT}
MAY_KNOW_ENGINES = ("engines/", "convert/", "models/conversion/")
NOT_ABOUT_AN_ENGINE = {
    ("models/sources.py", "openvino"),  # A model hub's repositories have folders of that name.
    ("models/formats/mlpackage_file.py", "coreml"),  # The extra that reads the format.
}


@functools.cache
def modules():
    paths = SOURCE.rglob("*.py")
    return [(path.relative_to(SOURCE).as_posix(), ast.parse(path.read_bytes())) for path in paths]


def engines_named_in_code(tree):
    """In a function, or alone as a constant that one could test. A table of them is data."""
    functions = (n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef | ast.Lambda))
    nodes = [node for function in functions for node in ast.walk(function)]
    compared = {
        name.id for n in nodes if isinstance(n, ast.Compare) for name in ast.walk(n)
        if isinstance(name, ast.Name)
    }  # fmt: skip
    nodes += [
        node.value
        for node in tree.body
        if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", None) in compared
    ]
    return {node.value for node in nodes if isinstance(node, ast.Constant)} & ENGINES


def test_the_catalog_has_every_adapter():
    assert {path.parent.name for path in SOURCE.glob("engines/*/adapter.py")} == {
        *ENGINES,
        "python",
    }
    generators = {path.parent.name for path in SOURCE.glob("engines/*/generator.py")}
    assert generators == {*GENERATORS, "endpoint"}


def test_nothing_outside_the_adapters_and_routes_branches_on_an_engines_name():
    found = {
        (name, engine)
        for name, tree in modules()
        if not name.startswith(MAY_KNOW_ENGINES)
        for engine in engines_named_in_code(tree)
    }
    assert found - NOT_ABOUT_AN_ENGINE == set()


def test_that_check_sees_a_branch_and_lets_a_table_pass():
    branches = "OV = 'openvino'\ndef f(t): return t.engine == OV or t.engine in ('tvm',)"
    assert engines_named_in_code(ast.parse(branches)) == {"openvino", "tvm"}
    assert not engines_named_in_code(ast.parse("COLOURS = {'tvm': 'red'}"))


def test_one_runner_serves_every_command():
    """Only `measure` starts the runner, and only it and the passes load a model."""

    def importers(module):
        return {
            name
            for name, tree in modules()
            for node in ast.walk(tree)
            if isinstance(node, ast.ImportFrom) and node.module == f"inferdyno.{module}"
        }

    assert importers("runner.execute") == {"measuring/measure.py"}
    loaders = importers("runner.pool") | importers("runner.handles")
    assert {name.partition("/")[0] for name in loaders} == {"runner", "features"}
