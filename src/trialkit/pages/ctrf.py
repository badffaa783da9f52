"""Read the result of each test from the CTRF reports (ctrf.io) that a task's verifier wrote."""

import re
from collections import Counter
from typing import NamedTuple

import msgspec

from trialkit.pages.site import Site
from trialkit.records.trials import Trial
from trialkit.values.record import Record

MAX_SHOWN_TESTS = 500
_REPORT_NAME = re.compile(r"logs/(.+/)?verifier/.+\.json")


class CtrfTest(Record):
    """One test in a report."""

    name: str
    status: str
    duration: float | None = None
    """In milliseconds."""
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
        tests.sort(key=lambda test: test.status == "passed")
        counts = Counter(test.status for test in tests)
        reports.append(CtrfReport(name, counts, tests[:MAX_SHOWN_TESTS]))
    return reports
