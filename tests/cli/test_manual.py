"""The manual's commands and links, and how the program behaves in a shell."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from support.labelled import colour_model, write_images
from support.manual import commands_in
from support.places import ROOT

from inferdyno.cli.main import parse

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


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


def test_the_readmes_commands_run(tmp_path, monkeypatch, cli):
    """On a tiny model, with a cap on time, and with the sweeps cut to one operator."""
    monkeypatch.chdir(tmp_path)
    write_images(tmp_path / "images")
    for name in ("model", "old", "new"):
        colour_model(tmp_path / f"{name}.onnx")
    quick = ["--time", 0.01, "--engine", "onnxruntime"]
    added = {
        "compare": [*quick, "--allow-undecided"],
        "ops": [*quick, "--operators", "relu"],
        "doctor": [],
        "report": ["--format", "svg"],
    }
    commands = commands_in(ROOT / "README.md")
    assert len(commands) > 5
    for words in commands:
        status, _, messages = cli(*words, *added.get(words[0], quick))
        assert status == 0, (words, messages)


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
