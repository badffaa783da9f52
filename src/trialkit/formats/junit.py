"""A run as JUnit XML: a suite for each eval and variant, a test for each trial, and one for the verdict."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import TextIO
from xml.sax.saxutils import escape, quoteattr

from trialkit.records.cases import format_variant
from trialkit.records.run_summaries import RunSummary, VariantSummary
from trialkit.records.trials import GradedTrial, TrialStatus
from trialkit.values.jsonable import to_text
from trialkit.values.text import escape_control_codes, truncate, truncate_middle

_MOST_CHARACTERS = 4000
_ELEMENTS: dict[TrialStatus, str] = {
    "failed": "failure",
    "skipped": "skipped",
    "errored": "error",
    "unscored": "error",
    "cancelled": "error",
}
"""A trial with no verdict is an error rather than a skip, which CI would show as green."""


def write_junit(
    file: TextIO, runs: Iterable[tuple[RunSummary, Callable[[VariantSummary], Iterable[GradedTrial]]]]
) -> None:
    """Each run comes with a way to read the trials behind one of its results."""
    file.write('<?xml version="1.0" encoding="utf-8"?>\n<testsuites name="trialkit">\n')
    for summary, results_of in runs:
        compared, passed = summary.comparison is not None, summary.status == "passed"
        # Against a base, a trial may fail and the run still pass.
        elements = dict.fromkeys(_ELEMENTS, "skipped") if compared and passed else _ELEMENTS
        for tally in summary.results:
            _suite(file, tally, results_of(tally), elements)
        if compared or not (passed or any(summary.count(s) for s in _ELEMENTS if s != "skipped")):
            totals = _attributes(name="verdict", tests=1, failures=int(not passed), errors=0, skipped=0)
            test = _case("verdict", summary.status, 0, None if passed else "failure", "\n".join(summary.reasons))
            file.write(f"<testsuite {totals}>\n{test}</testsuite>\n")
    file.write("</testsuites>\n")


def _suite(
    file: TextIO, tally: VariantSummary, results: Iterable[GradedTrial], elements: dict[TrialStatus, str]
) -> None:
    name, counts = tally.eval + (f"[{format_variant(tally.variant)}]" if tally.variant else ""), Counter[str]()
    for status, element in elements.items():
        counts[element] += tally.counts[status]
    totals = _attributes(
        name=name, tests=tally.trials, failures=counts["failure"], errors=counts["error"], skipped=counts["skipped"]
    )
    file.write(f"<testsuite {totals}>\n")
    for result in results:
        trial, error = result.trial, result.error
        lines = [": ".join(filter(None, fault)) for fault in result.iter_failure_causes()] or [
            trial.reason or result.status
        ]
        lines += [error.traceback] if error else [f"output: {to_text(trial.output)}"] * (trial.ended == "returned")
        test = trial.case + (f" #{trial.repeat}" if tally.trials > tally.cases else "")
        file.write(_case(name, test, trial.duration, elements.get(result.status), "\n".join(lines)))
    file.write("</testsuite>\n")


def _case(suite: str, name: str, seconds: float, element: str | None, text: str) -> str:
    opening = f"<testcase {_attributes(classname=suite, name=name, time=f'{seconds:.3f}')}"
    if element is None:
        return opening + "/>\n"
    message, body = (
        truncate(text.partition("\n")[0], 200),
        escape(escape_control_codes(truncate_middle(text, _MOST_CHARACTERS))),
    )
    return f"{opening}><{element} {_attributes(message=message)}>{body}</{element}></testcase>\n"


def _attributes(**values: object) -> str:
    return " ".join(f"{name}={quoteattr(escape_control_codes(str(value)))}" for name, value in values.items())
