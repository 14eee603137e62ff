"""junit.xml: one test suite for each path and kernel. It is green only if the exit status is 0."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from nvmelab.errors import logs_as_text
from nvmelab.report import drift
from nvmelab.report.diagnosis import expected_and_actual
from nvmelab.report.results import (
    Finding,
    Result,
    Results,
    by_route,
    findings_besides_failures,
    name_of,
    route_of,
)
from nvmelab.report.text import one_line, printable

_TAGS = {"failed": "failure", "error": "error", "skipped": "skipped"}
_TOTALS = {"tests": ".", "failures": "failure", "errors": "error", "skipped": "skipped"}
"""What a case has to hold to count towards each."""


def render(results: Results) -> str:
    run = results["run"]
    root = Element("testsuites", name="nvmelab", time=str(run["duration"]))
    properties = [("target", run["target"]), *results["device"].items()]
    properties += [("drift", sentence) for sentence in drift.sentences(drift.of(results))]
    for route, tests in by_route(results["tests"]).items():
        suite = _suite(route, list(map(_case, tests)), run["started"])
        suite.insert(0, holder := Element("properties"))
        for name, value in properties:
            SubElement(holder, "property", name=one_line(name), value=one_line(value))
        root.append(suite)
    if others := list(map(_finding, findings_besides_failures(results))):
        root.append(_suite("baseline", others, run["started"]))
    if run["stopped"]:
        # JUnit has no verdict, so without this a CI server would show a cut-off run as green.
        case = Element("testcase", classname="run", name="complete", time="0")
        error = SubElement(case, "error", message=one_line(run["stopped"]))
        error.text = printable("\n".join(run.get("left_changed", [])))
        root.append(_suite("run", [case], run["started"]))
    for total in _TOTALS:
        root.set(total, str(sum(int(suite.attrib[total]) for suite in root)))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _suite(name: str, cases: list[Element], started: str) -> Element:
    suite = Element("testsuite", name=one_line(name))
    for total, tag in _TOTALS.items():
        suite.set(total, str(sum(case.find(tag) is not None for case in cases)))
    suite.set("time", f"{sum(float(case.attrib['time']) for case in cases):.3f}")
    suite.set("timestamp", one_line(started))
    suite.extend(cases)
    return suite


def _case(test: Result) -> Element:
    file, _, name = name_of(test).partition("::")
    case = Element(
        "testcase",
        classname=one_line(file.removesuffix(".py").replace("/", ".")),
        name=one_line(f"{name} on {route_of(test)}"),
        time=f"{test['duration']:.3f}",
    )
    if advice := test.get("advice"):
        holder = SubElement(case, "properties")
        for sentence in advice:
            SubElement(holder, "property", name="advice", value=one_line(sentence))
    if test["outcome"] == "passed":
        return case
    if "known" in test:
        outcome = SubElement(case, "skipped", message=one_line(f"known failure: {test['known']}"))
    else:
        outcome = SubElement(case, _TAGS[test["outcome"]], message=one_line(test["reason"]))
    if evidence := test["evidence"]:
        mismatch = "expected: {}\nactual: {}".format(*expected_and_actual(test))
        parts = [test["spec"], test["requirement"], mismatch, evidence["traceback"]]
        outcome.text = printable("\n\n".join(filter(None, [*parts, evidence["rerun"]])))
        logs = {"last commands": "\n".join(evidence["commands"]), **evidence["logs"]}
        output = logs_as_text({title: text for title, text in logs.items() if text})
        SubElement(case, "system-out").text = printable(output)
    return case


def _finding(finding: Finding) -> Element:
    name = f"{name_of(finding)} on {route_of(finding)}" if finding["id"] else finding["kind"]
    case = Element("testcase", classname="baseline", name=one_line(name), time="0")
    SubElement(case, "failure", message=one_line(f"{finding['kind']}: {finding['detail']}"))
    return case
