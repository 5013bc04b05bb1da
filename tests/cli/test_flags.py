"""A flag is declared once, and the help, the keywords and the plan follow."""

import inspect
import re
import subprocess
import sys
import typing

import pytest

import inferdyno
from inferdyno.cli.flags import flags_of
from inferdyno.host.cpus import allowed_cpus
from inferdyno.measuring.flags import spelled
from inferdyno.measuring.options import FLAGS, LoadOptions, check_options
from inferdyno.measuring.registry import commands

DECLARED = {name: flags_of(command) for name, command in commands().items() if flags_of(command)}
PRESETS = {"quick", "resolutions", "formats", "models", "comprehensive"}


def test_the_shared_keywords_are_the_shared_flags():
    assert set(LoadOptions.__annotations__) == {*FLAGS, "progress", "example_inputs"}


@pytest.mark.parametrize("name", DECLARED)
def test_each_flag_is_a_keyword_of_the_commands_function(name):
    keywords = {"json", *(PRESETS if name == "pipeline" else ())}
    function = getattr(inferdyno, name.replace(" ", "_"))
    for parameter in inspect.signature(function, eval_str=True).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            keywords |= set(typing.get_args(parameter.annotation)[0].__annotations__)
        keywords.add(parameter.name)
    assert set(DECLARED[name]) <= keywords


@pytest.mark.parametrize("name", DECLARED)
def test_the_help_lists_each_flag_that_has_any(cli, name):
    listed = set(re.findall(r"│ (--[\w-]+)", cli(*name.split(), "--help")[1]))
    assert listed == {spelled(keyword) for keyword, flag in DECLARED[name].items() if flag.help}


def test_what_decides_the_measurement_is_recorded_as_the_first_release_spelled_it():
    given = {
        "engine": "OpenVINO", "option": {"OpenVINO": {"k": 1}}, "dim": {"n": [1, 2]}, "seed": 0,
        "input_data": "x.npz", "tolerance": 0, "energy": True, "shard": (1, 2), "resume": True,
    }  # fmt: skip
    settings = check_options(given, LoadOptions)
    assert settings.flags() == {
        "engine": ["openvino"], "option": ["openvino:k=1"], "dim": ["n=1", "n=2"],
        "input_data": "x.npz", "tolerance": 0, "energy": True, "shard": "1/2",
    }  # fmt: skip
    assert (settings.method().energy, settings.method().tolerance) == (True, 0)


def test_the_help_waits_for_no_heavy_import():
    script = (
        "import sys; from inferdyno.cli.main import call; call(['run', '--help']);"
        "sys.exit(str({'numpy', 'jinja2', 'psutil', 'charset_normalizer'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr.strip() == "set()"


def test_a_repeat_has_the_first_releases_order_and_no_switch_that_is_off(model):
    flags = {"time": 1, "pin": min(allowed_cpus()), "threads": [1, 2], "explain": 0}
    repeat = inferdyno.compare(model, dry_run=True, **flags).repeat
    assert [word for word in repeat if word.startswith("--")] == ["--threads", "--pin", "--time"]
