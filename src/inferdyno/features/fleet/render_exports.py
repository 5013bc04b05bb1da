"""A comparison on several machines, as Markdown and as JUnit XML."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from xml.etree import ElementTree

from inferdyno.features.compare.render.exports import comparison_junit, comparison_markdown
from inferdyno.render.wording import markdown_text, printable_in_xml
from inferdyno.spec.results import Run


def fleet_markdown(runs: Sequence[Run], problems: Mapping[str, str]) -> str:
    """A section for each machine. `problems` says, by machine, why one did not finish."""
    parts = [
        f"## {markdown_text(name)}\n\n**Did not finish.** {markdown_text(problem)}\n"
        for name, problem in problems.items()
    ]
    parts += [
        f"## {markdown_text(run.results[0].system)}\n\n{comparison_markdown(run)}" for run in runs
    ]
    return "\n".join(parts)


def fleet_junit(runs: Sequence[Run], problems: Mapping[str, str]) -> str:
    """A suite for each machine. One that did not finish is an error."""
    suites = ElementTree.Element("testsuites")
    for run in runs:
        (suite,) = ElementTree.fromstring(comparison_junit(run))
        machine = printable_in_xml(run.results[0].system)
        suite.set("name", f"{suite.get('name')} on {machine}")
        for case in suite:
            case.set("name", f"{machine}: {case.get('name')}")
        suites.append(suite)
    for name, problem in problems.items():
        counts = {"tests": "1", "failures": "0", "errors": "1", "skipped": "0"}
        suite = ElementTree.SubElement(suites, "testsuite", counts, name=f"inferdyno on {name}")
        case = ElementTree.SubElement(suite, "testcase", classname="inferdyno.fleet", name=name)
        ElementTree.SubElement(case, "error", message=printable_in_xml(problem))
    ElementTree.indent(suites)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(suites, "unicode")}\n'
