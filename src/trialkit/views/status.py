"""The word that people read for a run. Programs get its status."""

from trialkit.records.run_summaries import RunSummary


def display_status(summary: RunSummary) -> str:
    """Where nothing was asked of the pass rate, as in a benchmark, a run with failures has only `finished`."""
    asked = any(gate.least or gate.measure != "pass_rate" for tally in summary.results for gate in tally.gates)
    if summary.status != "passed" or asked or summary.comparison is not None:
        return summary.status
    return "finished" if any(summary.count(status) for status in ("failed", "errored", "unscored")) else "passed"
