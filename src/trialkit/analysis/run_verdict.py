"""Decides whether a run passed, failed or has no verdict, and says why."""

from collections.abc import Collection

from trialkit.analysis.gate import list_measure_names
from trialkit.config.settings import Settings
from trialkit.errors import did_you_mean, quote_names
from trialkit.records.comparisons import MeasureKind
from trialkit.records.run_status import RunStatus
from trialkit.records.run_summaries import ThresholdCheck, VariantSummary
from trialkit.records.runs import Run
from trialkit.records.stop_reasons import SUBMITTED
from trialkit.records.trials import TRIAL_STATUSES
from trialkit.values.text import pluralize
from trialkit.views.measures import collect_measures, is_benchmark
from trialkit.views.numbers import describe_measure, format_threshold
from trialkit.views.run_summary import format_result_title, format_status_counts

_WITHOUT_VERDICT = ("errored", "unscored", "cancelled")


def decide_run_status(
    run: Run, results: list[VariantSummary], evals_lacking_aggregates: Collection[str]
) -> tuple[RunStatus, list[str]]:
    """Return the run's status, and the reasons why it did not pass."""
    failures = [f"{file} did not load" for file in run.load_errors]
    doubts = find_pass_blockers(run, results)
    for result in results:
        title = format_result_title(result)
        has_all_measures = result.eval not in evals_lacking_aggregates
        for gate in result.gates:
            if gate.holds is None:
                doubts.append(f"{title}: {_explain_gate(result, gate, has_all_measures)}")
            elif not gate.holds:
                failures.append(f"{title}: {_explain_gate(result, gate, has_all_measures)}")
    if results and all(map(is_benchmark, results)):
        doubts.extend(_find_unscored_benchmark(run, results, has_other_reasons=bool(failures or doubts)))
    else:
        advice = "Add a required scorer, or give the manual grades that are due"
        for result in results:
            if _would_pass_without_scores(result):
                doubts.append(f"{format_result_title(result)}: no trial was scored. {advice}")

    if run.state == "interrupted":
        # The first doubt says what did not finish. The others only follow from that.
        return "interrupted", failures + doubts[:1]
    return choose_status(failures, doubts), failures + doubts


def choose_status(failures: list[str], doubts: list[str]) -> RunStatus:
    """Any failure fails a run. Otherwise, any doubt (a reason why it is not known to pass) means no verdict."""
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
    reasons = list(run.errors_outside_trials)

    if cancelled:
        reason = f"{pluralize(cancelled, 'trial')} of {trials:,} did not finish"
        cause = "the run is still running" if run.state == "running" else run.stopped
        reasons.append(f"{reason}: {cause}" if cause else reason)
    elif run.state == "running":
        reasons.append("the run is still running")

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

    if skipped == trials and run.evals:
        reasons.append("every trial was skipped")
    return reasons


def _find_unscored_benchmark(run: Run, results: list[VariantSummary], has_other_reasons: bool) -> list[str]:
    """Finishing a task is not solving it. So a benchmark with no scores passes only if the user gates on finishing."""
    gated_by_threshold = any(gate.measure == SUBMITTED and gate.least > 0 for gate in results[0].gates)
    gated_by_comparison = run.base is not None and SUBMITTED in run.base.options.get("gate", [])
    if gated_by_threshold or gated_by_comparison:
        return []

    without_scores = [result for result in results if not result.counts["passed"] and not result.counts["failed"]]
    advice = "Give the tasks tests, pass --judge MODEL or, to require only finishing, pass --fail-under submitted=1"
    if len(without_scores) == len(results):
        if any(result.counts["unscored"] for result in results):
            return [f"bench: no trial was scored. {advice}"]
        # Every trial errored or was cancelled. Another reason says so, unless --max-errors allows it.
        return [] if has_other_reasons else ["bench: no trial was scored"]
    return [
        f"{format_result_title(result)}: no trial was scored. {advice}"
        for result in without_scores
        if result.counts["unscored"]
    ]


def _would_pass_without_scores(result: VariantSummary) -> bool:
    """A threshold of 0 holds even if no trial was scored."""
    if result.counts["passed"] or result.counts["failed"] or not result.counts["unscored"]:
        return False
    return bool(result.gates) and all(gate.measure == "pass_rate" and gate.holds for gate in result.gates)


def _explain_gate(result: VariantSummary, gate: ThresholdCheck, has_all_measures: bool) -> str:
    """Say why a threshold was missed, or could not be checked."""
    measure = describe_measure(gate.measure)
    measures = collect_measures(result)
    kind: MeasureKind = measures[gate.measure].kind if gate.measure in measures else "score"
    threshold = format_threshold(gate.least, kind)
    requirement = f"{measure} needs {threshold}"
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
        value = _format_near_threshold(gate.best, gate.least, kind)
        if gate.best > gate.worst:
            value = f"at best {value}"
        return f"{measure} is {value}, under {threshold}"

    worst = _format_near_threshold(gate.worst, gate.least, kind)
    best = _format_near_threshold(gate.best, gate.least, kind)
    reason = f"{requirement}, and is between {worst} and {best}"
    missing = _describe_missing_values(result, gate.measure)
    return f"{reason} ({missing})" if missing else reason


def _describe_missing_values(result: VariantSummary, measure: str) -> str:
    counts_by_status = {status: result.counts[status] for status in TRIAL_STATUSES if status in _WITHOUT_VERDICT}
    if measure == SUBMITTED and is_benchmark(result):
        del counts_by_status["unscored"]  # Such a trial still says whether it submitted.
    counts = format_status_counts(counts_by_status)
    if counts or measure not in result.scores:
        return counts
    trials = pluralize(result.scores[measure].missing, "trial")
    return f"missing from {trials}; to leave it out on purpose, give it as tk.skip(why)"


def _format_near_threshold(value: float, threshold: float, kind: MeasureKind) -> str:
    """Format a value with enough digits to show which side of the threshold it is on. A rate is a percentage."""
    scale, unit = (100, "%") if kind == "rate" else (1, "")
    for digits in range(3, 18):
        text = f"{value * scale:.{digits}g}"
        if (float(text) / scale < threshold) == (value < threshold):
            break
    return text + unit
