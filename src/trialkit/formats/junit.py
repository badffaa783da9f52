"""Writes a run as JUnit XML, with a test for each trial and one for the verdict.

Each of the run's suites is a `<testsuite>`. So is each variant of an eval that is in no suite.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import TextIO
from xml.sax.saxutils import escape, quoteattr

from trialkit.records.cases import format_case_id, format_variant
from trialkit.records.run_summaries import RunSummary, VariantSummary
from trialkit.records.trials import GradedTrial, TrialStatus
from trialkit.values.jsonable import to_text
from trialkit.values.text import escape_control_codes, truncate, truncate_middle

TrialReader = Callable[[VariantSummary], Iterable[GradedTrial]]
"""Reads the trials of one eval and variant."""

_MAX_BODY_CHARACTERS = 4000
_ELEMENT_BY_STATUS: dict[TrialStatus, str] = {
    "failed": "failure",
    "skipped": "skipped",
    "errored": "error",
    "unscored": "error",
    "cancelled": "error",
}
"""A trial with no verdict is an error and not a skip, because CI shows skips as green."""


def write_junit(file: TextIO, runs: Iterable[tuple[RunSummary, TrialReader]]) -> None:
    file.write('<?xml version="1.0" encoding="utf-8"?>\n<testsuites name="trialkit">\n')
    for summary, read_trials in runs:
        elements = _ELEMENT_BY_STATUS
        if summary.comparison is not None and summary.status == "passed":
            # Against a base, a run can pass although some trials fail. Those must not turn CI red.
            elements = dict.fromkeys(_ELEMENT_BY_STATUS, "skipped")
        for name, results in _group_by_suite(summary.results).items():
            _write_suite(file, name, results, read_trials, elements)
        if _needs_verdict_test(summary):
            _write_verdict_suite(file, summary)
    file.write("</testsuites>\n")


def _group_by_suite(results: list[VariantSummary]) -> dict[str, list[VariantSummary]]:
    groups: dict[str, list[VariantSummary]] = {}
    for result in results:
        groups.setdefault(result.suite or _class_name(result), []).append(result)
    return groups


def _class_name(result: VariantSummary) -> str:
    if result.variant:
        return f"{result.eval}[{format_variant(result.variant)}]"
    return result.eval


def _needs_verdict_test(summary: RunSummary) -> bool:
    """A comparison always gets one. So does a run that did not pass, if none of its trials would show that."""
    if summary.comparison is not None:
        return True
    has_red_trial = any(summary.count(status) for status in _ELEMENT_BY_STATUS if status != "skipped")
    return summary.status != "passed" and not has_red_trial


def _write_verdict_suite(file: TextIO, summary: RunSummary) -> None:
    failed = summary.status != "passed"
    attributes = _format_attributes(name="verdict", tests=1, failures=int(failed), errors=0, skipped=0)
    element = "failure" if failed else None
    test = _format_test("verdict", summary.status, seconds=0, element=element, text="\n".join(summary.reasons))
    file.write(f"<testsuite {attributes}>\n{test}</testsuite>\n")


def _write_suite(
    file: TextIO, name: str, results: list[VariantSummary], read_trials: TrialReader, elements: dict[TrialStatus, str]
) -> None:
    counts: Counter[str] = Counter()
    for status, element in elements.items():
        counts[element] += sum(result.counts[status] for result in results)
    tests = sum(result.trials for result in results)
    attributes = _format_attributes(
        name=name, tests=tests, failures=counts["failure"], errors=counts["error"], skipped=counts["skipped"]
    )

    file.write(f"<testsuite {attributes}>\n")
    for result in results:
        _write_tests(file, result, read_trials(result), elements)
    file.write("</testsuite>\n")


def _write_tests(
    file: TextIO, result: VariantSummary, trials: Iterable[GradedTrial], elements: dict[TrialStatus, str]
) -> None:
    class_name = _class_name(result)
    has_repeats = result.trials > result.cases
    for graded in trials:
        trial = graded.trial
        name = format_case_id(trial.case) or result.eval
        if has_repeats:
            name += f" #{trial.repeat}"
        file.write(_format_test(class_name, name, trial.duration, elements.get(graded.status), _describe_trial(graded)))


def _describe_trial(graded: GradedTrial) -> str:
    """Say why a trial did not pass, followed by its traceback or its output."""
    trial = graded.trial
    lines = [": ".join(filter(None, cause_and_detail)) for cause_and_detail in graded.iter_failure_causes()]
    if not lines:
        lines.append(trial.reason or graded.status)
    if graded.error:
        lines.append(graded.error.traceback)
    elif trial.ended == "returned":
        lines.append(f"output: {to_text(trial.output)}")
    return "\n".join(lines)


def _format_test(class_name: str, name: str, seconds: float, element: str | None, text: str) -> str:
    """Return a `<testcase>`. One that passed has no `element`, and its `text` is not used."""
    attributes = _format_attributes(classname=class_name, name=name, time=f"{seconds:.3f}")
    if element is None:
        return f"<testcase {attributes}/>\n"
    first_line = text.partition("\n")[0]
    message = _format_attributes(message=truncate(first_line, 200))
    body = escape(escape_control_codes(truncate_middle(text, _MAX_BODY_CHARACTERS)))
    return f"<testcase {attributes}><{element} {message}>{body}</{element}></testcase>\n"


def _format_attributes(**values: object) -> str:
    return " ".join(f"{name}={quoteattr(escape_control_codes(str(value)))}" for name, value in values.items())
