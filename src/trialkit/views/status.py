"""The status that people read for a run. It can be `finished`, where programs get `passed`."""

from trialkit.records.run_summaries import RunSummary, ThresholdCheck

HEADLINES = {
    "passed": "PASSED",
    "failed": "FAILED",
    "incomplete": "NO VERDICT",
    "interrupted": "INTERRUPTED",
    "finished": "FINISHED",
}


def display_status(summary: RunSummary) -> str:
    """Return the run's status, or `finished` if it has failures and passed only because nothing was required of it."""
    if summary.status != "passed" or summary.comparison is not None:
        return summary.status
    for result in summary.results:
        if any(is_requirement(gate) for gate in result.gates):
            return "passed"
    if any(summary.count(status) for status in ("failed", "errored", "unscored")):
        return "finished"
    return "passed"


def is_requirement(gate: ThresholdCheck) -> bool:
    """A pass rate of at least 0, which is what a benchmark has, requires nothing."""
    return gate.measure != "pass_rate" or gate.least != 0
