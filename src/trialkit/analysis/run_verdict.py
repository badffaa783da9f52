"""Decides whether a run passed, failed or has no verdict, and says why."""

from collections.abc import Collection

from trialkit.analysis.gate import list_measure_names
from trialkit.config.settings import Settings
from trialkit.errors import did_you_mean, quote_names
from trialkit.records.run_status import RunStatus
from trialkit.records.run_summaries import ThresholdCheck, VariantSummary
from trialkit.records.runs import Run
from trialkit.values.text import pluralize
from trialkit.views.numbers import describe_measure
from trialkit.views.run_summary import format_result_title, format_status_counts


def decide_run_status(
    run: Run, results: list[VariantSummary], evals_lacking_aggregates: Collection[str]
) -> tuple[RunStatus, list[str]]:
    """Return the run's status, and the reasons why it did not pass."""
    failures = [f"{file} did not load" for file in run.broken]
    doubts = find_pass_blockers(run, results)
    for result in results:
        title = format_result_title(result)
        has_all_measures = result.eval not in evals_lacking_aggregates
        for gate in result.gates:
            if gate.holds is None:
                doubts.append(f"{title}: {_explain_gate(result, gate, has_all_measures)}")
            elif not gate.holds:
                failures.append(f"{title}: {_explain_gate(result, gate, has_all_measures)}")
    for result in filter(_would_pass_without_scores, results):
        doubts.append(
            f"{format_result_title(result)}: no trial was scored. Add a required scorer, give the manual grades that "
            "are due or, in a benchmark, give the tasks tests or pass --judge MODEL"
        )

    if run.state == "interrupted":
        # The first doubt says what did not finish. The others only follow from that.
        return "interrupted", failures + doubts[:1]
    return choose_status(failures, doubts), failures + doubts


def choose_status(failures: list[str], doubts: list[str]) -> RunStatus:
    """Any failure fails a run. Otherwise, any doubt leaves it with no verdict."""
    if failures:
        return "failed"
    if doubts:
        return "incomplete"
    return "passed"


def find_pass_blockers(run: Run, results: list[VariantSummary]) -> list[str]:
    """Return what keeps a run from passing, whatever its thresholds say."""
    trials = sum(result.trials for result in results)
    errored = sum(result.counts["errored"] for result in results)
    skipped = sum(result.counts["skipped"] for result in results)
    cancelled = sum(result.counts["cancelled"] for result in results)
    reasons = list(run.faults)

    if cancelled:
        reason = f"{pluralize(cancelled, 'trial')} of {trials:,} did not finish"
        cause = "the run is still going" if run.state == "running" else run.stopped
        reasons.append(f"{reason}: {cause}" if cause else reason)
    elif run.state == "running":
        reasons.append("the run is still going")

    # A failed score decides a trial's status, but must not hide another scorer's error.
    hidden_errors = sum(result.failed_with_scorer_errors for result in results)
    settings = Settings(max_errors=run.settings.get("max_errors", "2%"))
    if errored + hidden_errors > settings.errors_allowed(trials - skipped):
        errors = []
        if errored:
            errors.append(f"{pluralize(errored, 'trial')} errored")
        if hidden_errors:
            errors.append(f"a scorer raised in {pluralize(hidden_errors, 'failed trial')}")
        reasons.append(f"{' and '.join(errors)}, which is over --max-errors {settings.max_errors}")

    if skipped == trials:
        reasons.append("every trial was skipped")
    return reasons


def _would_pass_without_scores(result: VariantSummary) -> bool:
    """A threshold of 0, such as a benchmark's, holds even if no trial was scored."""
    if result.counts["passed"] or result.counts["failed"] or not result.counts["unscored"]:
        return False
    return bool(result.gates) and all(gate.measure == "pass_rate" and gate.holds for gate in result.gates)


def _explain_gate(result: VariantSummary, gate: ThresholdCheck, has_all_measures: bool) -> str:
    """Say why a threshold was missed, or could not be checked."""
    measure = describe_measure(gate.measure)
    requirement = f"{measure} needs {gate.least:g}"
    known_measures = list_measure_names(result)
    if gate.measure not in known_measures:
        if not has_all_measures:
            return f"{requirement}, and no aggregate has given it a value"
        hint = did_you_mean(gate.measure, known_measures)
        return f'fail_under names "{gate.measure}", and the measures are {quote_names(known_measures)}.{hint}'
    if gate.measure in result.metrics and result.metrics[gate.measure].better == "lower":
        return f"lower is better for {measure}, so fail_under cannot gate it. Use tk.check."
    if gate.worst is None or gate.best is None:
        return f"{requirement}, and cannot be known while trials lack a value"

    if gate.holds is False:
        value = _format_below(gate.best, gate.least)
        if gate.best > gate.worst:
            value = f"at best {value}"
        return f"{measure} is {value}, under {gate.least:g}"

    reason = f"{requirement}, and is between {_format_below(gate.worst, gate.least)} and {gate.best:.3g}"
    missing = _describe_missing_values(result, gate.measure)
    return f"{reason} ({missing})" if missing else reason


def _describe_missing_values(result: VariantSummary, measure: str) -> str:
    counts = format_status_counts({status: result.counts[status] for status in ("errored", "unscored", "cancelled")})
    if counts or measure not in result.scores:
        return counts
    trials = pluralize(result.scores[measure].missing, "trial")
    return f"missing from {trials}; to leave it out on purpose, give it as tk.skip(why)"


def _format_below(value: float, threshold: float) -> str:
    """Format a value with enough digits to show that it is under the threshold."""
    for digits in range(3, 17):
        text = f"{value:.{digits}g}"
        if float(text) < threshold:
            return text
    return repr(value)
