"""A comparison as JUnit XML: a test case for each verdict and each gate."""

from __future__ import annotations

from xml.etree import ElementTree

from inferdyno.render.sentences import comparison_sentence, side_names
from inferdyno.render.wording import printable_in_xml, target_label
from inferdyno.spec.results import ExitStatus, Run


def _add_case(suite: ElementTree.Element, name: str, outcome: str | None, message: str) -> None:
    name, message = printable_in_xml(name), printable_in_xml(message)
    case = ElementTree.SubElement(suite, "testcase", classname="inferdyno.compare", name=name)
    if outcome:
        ElementTree.SubElement(case, outcome, message=message)
    ElementTree.SubElement(case, "system-out").text = message


def comparison_junit(run: Run) -> str:
    """Slower fails, and no result is an error. Undecided fails, or is skipped if allowed."""
    allowed = "--allow-undecided" in run.repeat or run.exit_status == ExitStatus.FINE
    undecided = "skipped" if allowed else "failure"
    suite = ElementTree.Element("testsuite", name="inferdyno compare", timestamp=run.started or "")
    names = {}
    for comparison in run.comparisons:
        base, candidate = side_names(run, comparison)
        name = f"{candidate} against {base} on {target_label(run.results[comparison.candidate])}"
        names[comparison.candidate] = name
        outcome = {"slower": "failure", "undecided": undecided}.get(comparison.verdict)
        sentence = comparison_sentence(run, comparison)
        if run.exit_status == ExitStatus.INTERRUPTED:
            outcome, sentence = "error", "The run was interrupted."
        _add_case(suite, name, "error" if comparison.ratio is None else outcome, sentence)
    for gate in run.gates:
        outcome = {True: None, False: "failure", None: undecided}[gate.passed]
        _add_case(suite, f"{names[gate.result]}: {gate.name}", outcome, gate.message)
    suite.set("tests", str(len(suite)))
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    suites = ElementTree.Element("testsuites")
    suites.append(suite)
    ElementTree.indent(suites)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(suites, "unicode")}\n'
