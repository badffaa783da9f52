"""Read the result of each test from the CTRF reports (ctrf.io) that a task's verifier wrote."""

import re
from collections import Counter
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from trialkit.pages.site import Site
from trialkit.records.trials import Trial
from trialkit.values.record import Record

MAX_SHOWN_TESTS = 500
_REPORT_NAME = re.compile(r"logs/(.+/)?verifier/.+\.json")
# Older versions of pytest's plugin, which many tasks pin, give every failure this message and write times in seconds.
_PLACEHOLDER_MESSAGE = "The test failed in the "
_PYTEST_ERROR_LINE = re.compile(r"^E\s+(.+)", re.MULTILINE)
_MAX_TIMESTAMP_IN_SECONDS = 1e11


class CtrfTest(Record):
    """One test in a report."""

    name: str
    status: str
    duration: float | None = None
    """In milliseconds."""
    start: float | None = None
    """In milliseconds since the epoch."""
    message: str | None = None
    trace: str | None = None


class _Results(Record):
    tests: list[CtrfTest]


class _Document(Record):
    results: _Results


class CtrfReport(NamedTuple):
    """A report, as the trial's page shows it."""

    file_name: str
    counts: Counter[str]
    """The number of tests with each status."""
    tests: list[CtrfTest]
    """At most `MAX_SHOWN_TESTS` tests. Those that did not pass come first."""


def read_ctrf_reports(site: Site, trial: Trial) -> list[CtrfReport]:
    """Return a report for each of the verifier's JSON files that is in the CTRF format."""
    reports = []
    for name, attachment in trial.attachments.items():
        if not _REPORT_NAME.fullmatch(name):
            continue
        content = site.store.blobs.get(attachment.blob) or b""
        try:
            tests = msgspec.json.decode(content, type=_Document).results.tests
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            continue  # The page still lists the file with the other attachments.
        tests = [_correct_old_pytest_plugin(test) for test in tests]
        tests.sort(key=lambda test: test.status == "passed")
        counts = Counter(test.status for test in tests)
        reports.append(CtrfReport(name, counts, tests[:MAX_SHOWN_TESTS]))
    return reports


def _correct_old_pytest_plugin(test: CtrfTest) -> CtrfTest:
    if test.duration and test.start and test.start < _MAX_TIMESTAMP_IN_SECONDS:
        test = replace(test, duration=test.duration * 1000)
    error_line = _PYTEST_ERROR_LINE.search(test.trace or "")
    if error_line and (test.message or "").startswith(_PLACEHOLDER_MESSAGE):
        test = replace(test, message=error_line[1])
    return test
