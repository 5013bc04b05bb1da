"""The manual's commands and links, and how the program behaves in a shell."""

import ast
import json
import os
import re
import runpy
import shutil
import subprocess
import sys

import pytest
from support.labelled import colour_model, write_images
from support.manual import commands_in
from support.places import ROOT

from inferdyno.cli.main import parse
from inferdyno.spec.codes import Code
from inferdyno.spec.target import Notice

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("benchmarks/*.md")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_documented_command_parses_and_every_link_leads_somewhere(page):
    for words in commands_in(page):
        assert callable(parse(words)), words
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_readme_lists_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text("utf-8")))
    assert linked == {page.name for page in ROOT.glob("docs/*.md")}


def test_the_table_of_warnings_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "warning_table.py"))
    page = script["PAGE"].read_text(encoding="utf-8")
    assert page == script["updated"](page), "Run `python scripts/warning_table.py`."


def test_the_source_gives_every_listed_code_and_no_other():
    paths = set(ROOT.glob("src/**/*.py")) - {ROOT / "src/inferdyno/spec/codes.py"}
    given, mentioned = set(), set()
    for node in (node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))):
        match node:
            case ast.Call(func=ast.Name("Notice"), args=[ast.Constant(code), *_]):
                given.add(code)
            case ast.Attribute(ast.Name("Code"), name):
                mentioned.add(Code[name])
    assert given == set()
    assert set(Code) - mentioned == set()


def test_a_code_stands_in_for_its_text():
    code = Code("no-interval")
    assert type(Notice(code, "").code) is str
    assert [str(code), f"{code}", json.dumps(code)] == [code, "no-interval", '"no-interval"']


@pytest.mark.route
def test_the_readmes_commands_run(tmp_path, monkeypatch, cli):
    """On a tiny model, with a cap on time, and with the sweeps cut to one operator."""
    monkeypatch.chdir(tmp_path)
    write_images(tmp_path / "images")
    for name in ("model", "old", "new"):
        colour_model(tmp_path / f"{name}.onnx")
    quick = ["--time", 0.01, "--engine", "onnxruntime"]
    added = {
        "ops": [*quick, "--operators", "relu"],
        "doctor": [],
        "report": ["--format", "svg"],
    }
    commands = commands_in(ROOT / "README.md")
    assert len(commands) > 5
    for words in commands:
        status, _, messages = cli(*words, *added.get(words[0], quick))
        assert status == (3 if words[0] == "compare" else 0), (words, messages)


def output_of(*arguments, **variables):
    command = [sys.executable, "-m", "inferdyno", *arguments]
    return subprocess.check_output(command, text=True, env={**os.environ, **variables})


def test_piped_output_is_plain_and_no_color_is_obeyed():
    assert "\x1b" not in output_of("--help")
    assert re.search(r"\x1b\[[\d;]*3[1-7]m", output_of("--help", FORCE_COLOR="1", TERM="xterm"))
    colourless = output_of("--help", FORCE_COLOR="1", TERM="xterm", NO_COLOR="1")
    assert not re.search(r"\x1b\[[\d;]*3[1-7]m", colourless)


@pytest.mark.skipif(not shutil.which("bash"), reason="there is no bash")
def test_bash_completes_a_command():
    trial = 'COMP_WORDS=(inferdyno comp); COMP_CWORD=1; _inferdyno; echo "${COMPREPLY[@]}"'
    script = f"{output_of('completion', 'bash')}\n{trial}"
    assert "compare" in subprocess.check_output(["bash"], input=script, text=True).split()
