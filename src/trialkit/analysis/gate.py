"""Checks a variant's measures against their `fail_under` thresholds.

A trial with no value, such as one that errored, could have gone either way. So each threshold is checked twice: with
every such trial at its worst, and at its best. If the two checks disagree, there is no verdict.
"""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import groupby
from operator import itemgetter

from trialkit.records.run_summaries import Estimate, ThresholdCheck, VariantSummary
from trialkit.records.runs import EvalInfo
from trialkit.records.stop_reasons import SUBMITTED
from trialkit.records.trial_summaries import TrialSummary
from trialkit.store.batches import Batch

_TOLERANCE = 1e-9

_BatchReader = Callable[[], Iterable[Batch]]
_MeanBounds = tuple[float, float] | None
"""The worst and the best that a mean can be, or None if that cannot be known."""
_ValueRange = tuple[float, float] | None
"""The least and the most that one trial's value can be, or None if it was skipped on purpose."""

_UNKNOWN_VALUE: _ValueRange = (0, 1)
_PASS_RANGES: dict[str, _ValueRange] = {"passed": (1, 1), "failed": (0, 0), "skipped": None}


def list_measure_names(result: VariantSummary) -> list[str]:
    return ["pass_rate", *result.scores, *result.aggregates, *result.metrics]


def get_score_name(measure: str) -> str:
    """Strip a grading matrix's cell from a measure: `fair[judge=small]` becomes `fair`."""
    return measure.partition("[")[0]


def match_measures(name: str, measures: Iterable[str]) -> list[str]:
    """Return the measures that a name refers to: itself, or each of its cells in a grading matrix."""
    return [measure for measure in measures if name in (measure, get_score_name(measure))]


def check_thresholds(
    info: EvalInfo, result: VariantSummary, thresholds: dict[str, float], read_batches: _BatchReader
) -> list[ThresholdCheck]:
    """Check each threshold. `read_batches` reads the variant's trials, and is only called if some lack a value."""
    if result.counts["skipped"] == result.trials:
        return []
    checks = []
    for name, threshold in thresholds.items():
        # A name that matches nothing is still checked, and gets no verdict.
        measures = match_measures(name, list_measure_names(result)) or [name]
        for measure in measures:
            bounds = _find_bounds(info, result, measure, read_batches)
            checks.append(_check_threshold(measure, threshold, bounds))
    return checks


def _check_threshold(measure: str, threshold: float, bounds: _MeanBounds) -> ThresholdCheck:
    if bounds is None:
        return ThresholdCheck(measure, threshold, worst=None, best=None, holds=None)
    worst, best = bounds
    holds_at_worst = worst >= threshold - _TOLERANCE
    holds_at_best = best >= threshold - _TOLERANCE
    holds = holds_at_worst if holds_at_worst == holds_at_best else None
    return ThresholdCheck(measure, threshold, worst, best, holds)


def _find_bounds(info: EvalInfo, result: VariantSummary, measure: str, read_batches: _BatchReader) -> _MeanBounds:
    counts = result.counts
    if measure == "pass_rate":
        if counts["errored"] or counts["unscored"] or counts["cancelled"]:
            return _bound_mean(info, read_batches(), _pass_range)
        return _exact_bounds(result.pass_rate)

    if measure in result.scores:
        # The mean of `submitted` counts a provider's failure as 0, but that attempt could have gone either way.
        may_hide_unknowns = measure == SUBMITTED and counts["errored"] > 0
        if not result.scores[measure].missing and not may_hide_unknowns:
            return _exact_bounds(result.scores[measure])
        scorers = {scorer.name for scorer in info.scorers}
        # A scorer that returns a dict has no values under its own name.
        names_with_values = {get_score_name(name) for name, score in result.scores.items() if score.n}
        score_range = partial(_score_range, measure, scorers, scorers - names_with_values)
        return _bound_mean(info, read_batches(), score_range)

    # An aggregate or a metric has no fixed range, so a missing value could be anything.
    estimate = result.aggregates.get(measure)
    if estimate is None and measure in result.metrics and result.metrics[measure].better != "lower":
        estimate = result.metrics[measure]
    if estimate is None or estimate.missing > counts["skipped"]:
        return None
    return _exact_bounds(estimate)


def _exact_bounds(estimate: Estimate) -> _MeanBounds:
    if estimate.mean is None:
        return None
    return estimate.mean, estimate.mean


def _pass_range(trial: TrialSummary) -> _ValueRange:
    return _PASS_RANGES.get(trial.status, _UNKNOWN_VALUE)


def _score_range(measure: str, scorers: set[str], dict_scorers: set[str], trial: TrialSummary) -> _ValueRange:
    """A score that is merely absent is unknown. It is left out only if it was skipped."""
    if measure in trial.scores:
        return trial.scores[measure], trial.scores[measure]
    if trial.status == "skipped" or measure in trial.skipped:
        return None
    is_dict_key = get_score_name(measure) not in scorers
    if is_dict_key and _skipped_every_dict(trial, scorers, dict_scorers):
        return None
    return _UNKNOWN_VALUE


def _skipped_every_dict(trial: TrialSummary, scorers: set[str], dict_scorers: set[str]) -> bool:
    """A scorer that returns `tk.skip` in place of its dict skips all of its keys.

    Which scorer a key comes from is not recorded, so this holds only if no scorer gave the trial a dict.
    """
    skipped_a_dict = any(get_score_name(name) in dict_scorers for name in trial.skipped)
    got_a_dict = any(get_score_name(name) not in scorers for name in trial.scores)
    return skipped_a_dict and not got_a_dict and not trial.scorer_errors


def _bound_mean(
    info: EvalInfo, batches: Iterable[Batch], get_range: Callable[[TrialSummary], _ValueRange]
) -> _MeanBounds:
    """Bound the mean over cases. A trial that was planned and never stored can be anything from 0 to 1."""
    # An imported run may lack trials that were never planned.
    planned_repeats = 0 if info.uneven_trial_count else info.repeats
    worst_total = 0.0
    best_total = 0.0
    counted_cases = 0
    stored_cases = 0
    for positions, trials in batches:
        ranges = zip(positions, map(get_range, trials), strict=True)
        for _, repeats in groupby(ranges, key=itemgetter(0)):
            stored_cases += 1
            low_sum = 0.0
            high_sum = 0.0
            counted_repeats = 0
            absent_repeats = planned_repeats
            for _, value_range in repeats:
                absent_repeats -= 1
                if value_range is not None:
                    low_sum += value_range[0]
                    high_sum += value_range[1]
                    counted_repeats += 1
            if absent_repeats > 0:
                high_sum += absent_repeats
                counted_repeats += absent_repeats
            if counted_repeats:
                worst_total += low_sum / counted_repeats
                best_total += high_sum / counted_repeats
                counted_cases += 1

    if planned_repeats:
        absent_cases = info.cases - stored_cases
        best_total += absent_cases
        counted_cases += absent_cases
    if counted_cases == 0:
        return None
    return worst_total / counted_cases, best_total / counted_cases
