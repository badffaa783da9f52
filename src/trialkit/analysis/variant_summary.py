"""Summarises one eval and variant, in a single pass over its trials."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from trialkit.analysis.gate import get_score_name
from trialkit.analysis.running_means import MetricAccumulator, ScoreAccumulator, TrialValues, group_by_case
from trialkit.records.cases import Variant
from trialkit.records.outputs import Metric
from trialkit.records.run_summaries import (
    AggregateResults,
    Estimate,
    FailureCause,
    FailureExample,
    MetricEstimate,
    ScoreEstimate,
    VariantSummary,
)
from trialkit.records.runs import EvalInfo
from trialkit.records.spans import Purpose
from trialkit.records.trial_summaries import TrialSummary
from trialkit.records.trials import TRIAL_STATUSES, TrialStatus
from trialkit.records.usage import Spend
from trialkit.stats.repeats import pass_at_k, pass_hat_k
from trialkit.store.batches import Batch

PASS_VALUES: dict[TrialStatus, float] = {"passed": 1.0, "failed": 0.0, "errored": 0.0}
"""What each status adds to the pass rate. An error counts as 0, so that a crash can never raise the rate."""

_MAX_EXAMPLES = 3
OTHER_CAUSES = "other causes"
"""The name under which a variant counts its failure causes past `_MAX_CAUSES`."""

_MAX_CAUSES = 50


class _PassAtK(NamedTuple):
    """The chance that any of k repeats passes (pass@k), and that all of them do (pass^k)."""

    any_passes: float | None
    all_pass: float | None
    cases_left_out: int
    """The cases with fewer than k finished repeats."""


class _Totals:
    """Running totals over the trials that have been added."""

    def __init__(self, clusters: Sequence[int], get_case_id: Callable[[int], str]) -> None:
        self._clusters = clusters
        self._get_case_id = get_case_id
        self.case_count = 0
        self.status_counts: Counter[TrialStatus] = Counter()
        self.pass_rate = ScoreAccumulator(clusters)
        self.cases_by_repeats: Counter[tuple[int, int]] = Counter()
        """The number of cases, by how many of their repeats passed and how many finished."""
        self.scores: defaultdict[str, ScoreAccumulator] = defaultdict(lambda: ScoreAccumulator(clusters))
        self.optional_scores: set[str] = set()
        self.scorer_errors: Counter[str] = Counter()
        self.failed_with_scorer_errors = 0
        self.metrics: dict[str, MetricAccumulator] = {}
        self.first_metric_values: dict[str, Metric] = {}
        """A metric's unit and direction come from its first value."""
        self.spend: defaultdict[Purpose, Spend] = defaultdict(Spend)
        self.total_seconds = 0.0
        self.timed_trials = 0
        self.cause_counts: Counter[tuple[str, TrialStatus]] = Counter()
        self.cause_examples: defaultdict[tuple[str, TrialStatus], list[FailureExample]] = defaultdict(list)

    def add(self, batch: Batch) -> None:
        trials = list(zip(batch.positions, batch.summaries, strict=True))
        case_count = len(set(batch.positions))
        self.case_count += case_count
        self.status_counts.update([trial.status for trial in batch.summaries])
        durations = [trial.duration for trial in batch.summaries if trial.duration is not None]
        self.total_seconds = sum(durations, self.total_seconds)
        self.timed_trials += len(durations)
        self._add_passes(trials, has_repeats=case_count < len(trials))

        score_values: defaultdict[str, TrialValues] = defaultdict(list)
        metric_values: defaultdict[str, TrialValues] = defaultdict(list)
        for position, trial in trials:
            # Only a benchmark's trials have a stop reason, and only they report more than their own scores.
            scores = trial.reported_scores if trial.stop else trial.scores
            for name, value in scores.items():
                score_values[name].append((position, value))
            # Most trials have none of the following, and this loop runs for every one.
            if trial.metrics:
                self._add_metrics(position, trial, metric_values)
            if trial.spend:
                for purpose, spend in trial.spend.items():
                    self.spend[purpose] += spend
            if trial.optional:
                self.optional_scores.update(trial.optional)
            if trial.scorer_errors:
                self._add_scorer_errors(trial)
            if trial.failure_causes:
                self._add_failure_causes(position, trial)
        for name, values in score_values.items():
            self.scores[name].add(values)
        for name, values in metric_values.items():
            self.metrics[name].add(values)

    def _add_passes(self, trials: list[tuple[int, TrialSummary]], has_repeats: bool) -> None:
        passes = [(position, PASS_VALUES[trial.status]) for position, trial in trials if trial.status in PASS_VALUES]
        self.pass_rate.add(passes)
        if has_repeats:
            self.cases_by_repeats.update((int(sum(repeats)), len(repeats)) for _, repeats in group_by_case(passes))
        else:
            for passed, count in Counter([value for _, value in passes]).items():
                self.cases_by_repeats[int(passed), 1] += count

    def _add_metrics(self, position: int, trial: TrialSummary, batch_values: dict[str, TrialValues]) -> None:
        for name, metric in trial.metrics.items():
            if name not in self.metrics:
                self.first_metric_values[name] = metric
                self.metrics[name] = MetricAccumulator(self._clusters, lower_is_better=metric.better == "lower")
            batch_values[name].append((position, metric.value))

    def _add_scorer_errors(self, trial: TrialSummary) -> None:
        self.scorer_errors.update(trial.scorer_errors.keys())
        required_scorer_raised = any(name not in trial.optional for name in trial.scorer_errors)
        if trial.status == "failed" and required_scorer_raised:
            self.failed_with_scorer_errors += 1

    def _add_failure_causes(self, position: int, trial: TrialSummary) -> None:
        for cause, detail in dict(trial.failure_causes).items():
            key = (cause, trial.status)
            if key not in self.cause_counts and len(self.cause_counts) >= _MAX_CAUSES:
                key = (OTHER_CAUSES, trial.status)
            self.cause_counts[key] += 1
            if len(self.cause_examples[key]) < _MAX_EXAMPLES:
                self.cause_examples[key].append(FailureExample(trial.id, self._get_case_id(position), detail))


def summarise_variant(
    info: EvalInfo,
    variant: Variant,
    batches: Iterable[Batch],
    *,
    clusters: Sequence[int],
    get_case_id: Callable[[int], str],
    aggregates: AggregateResults,
) -> VariantSummary:
    """Return a summary that has no `gates` yet. `clusters` and `get_case_id` look a case up by its position."""
    totals = _Totals(clusters, get_case_id)
    for batch in batches:
        totals.add(batch)
    # An imported run may lack a case in one variant. In any other run, a trial that is not stored was cancelled.
    if not info.uneven_trial_count:
        totals.case_count = info.cases
        totals.status_counts["cancelled"] += info.cases * info.repeats - totals.status_counts.total()

    trial_count = totals.status_counts.total()
    app_spend = totals.spend["system"] + totals.spend["setup"]
    rates_by_k = {str(k): _estimate_pass_at_k(totals, k) for k in range(1, info.repeats + 1)}
    return VariantSummary(
        eval=info.name,
        variant=variant,
        cases=totals.case_count,
        trials=trial_count,
        counts={status: totals.status_counts[status] for status in TRIAL_STATUSES},
        pass_rate=Estimate(**totals.pass_rate.estimate_fields(trial_count)),
        scores=_estimate_scores(info, totals, trial_count),
        pass_any={k: rates.any_passes for k, rates in rates_by_k.items()},
        pass_all={k: rates.all_pass for k, rates in rates_by_k.items()},
        pass_k_left_out={k: rates.cases_left_out for k, rates in rates_by_k.items()},
        usage=app_spend.usage,
        cost=app_spend.cost,
        first_cost=app_spend.first_cost,
        judges=totals.spend["judge"],
        users=totals.spend["user"],
        duration=totals.total_seconds / totals.timed_trials if totals.timed_trials else None,
        metrics=_estimate_metrics(totals, trial_count),
        aggregates=aggregates.measures,
        details=aggregates.details,
        suite=info.suite,
        version=info.version,
        failed_with_scorer_errors=totals.failed_with_scorer_errors,
        causes=_list_failure_causes(totals),
        unread_calls=app_spend.unread_calls,
        uncounted_calls=app_spend.uncounted_calls,
    )


def _estimate_pass_at_k(totals: _Totals, k: int) -> _PassAtK:
    groups = [
        (passed, finished, cases) for (passed, finished), cases in totals.cases_by_repeats.items() if finished >= k
    ]
    usable_cases = sum(cases for _, _, cases in groups)
    if usable_cases == 0:
        return _PassAtK(None, None, totals.case_count)
    any_total = sum(pass_at_k(passed, finished, k) * cases for passed, finished, cases in groups)
    all_total = sum(pass_hat_k(passed, finished, k) * cases for passed, finished, cases in groups)
    return _PassAtK(any_total / usable_cases, all_total / usable_cases, totals.case_count - usable_cases)


def _estimate_scores(info: EvalInfo, totals: _Totals, trial_count: int) -> dict[str, ScoreEstimate]:
    declared_optional = {scorer.name for scorer in info.scorers if not scorer.required}
    estimates = {}
    for measure in _list_score_measures(info, totals):
        accumulator = totals.scores[measure]
        estimates[measure] = ScoreEstimate(
            **accumulator.estimate_fields(trial_count),
            required=measure not in totals.optional_scores and measure not in declared_optional,
            binary=accumulator.binary,
            errors=totals.scorer_errors[measure],
        )
    return estimates


def _list_score_measures(info: EvalInfo, totals: _Totals) -> list[str]:
    """Return the scores in the order of their scorers.

    A scorer that gave no value is listed too, unless it may have returned a dict, whose keys are listed in its place.
    """
    scorer_order = {scorer.name: index for index, scorer in enumerate(info.scorers)}
    names_with_values = {get_score_name(measure) for measure in totals.scores}
    has_dict_scores = any(name not in scorer_order for name in names_with_values)

    measures = [*totals.scores, *totals.scorer_errors]
    for scorer in info.scorers:
        may_have_returned_dict = has_dict_scores and not scorer.manual
        if scorer.name not in names_with_values and not may_have_returned_dict:
            measures.append(scorer.name)
    last = len(scorer_order)
    return sorted(dict.fromkeys(measures), key=lambda measure: scorer_order.get(get_score_name(measure), last))


def _estimate_metrics(totals: _Totals, trial_count: int) -> dict[str, MetricEstimate]:
    estimates = {}
    for name, accumulator in totals.metrics.items():
        first = totals.first_metric_values[name]
        estimates[name] = MetricEstimate(
            **accumulator.estimate_fields(trial_count), unit=first.unit, better=first.better
        )
    return estimates


def _list_failure_causes(totals: _Totals) -> list[FailureCause]:
    """Return errors first, and then the most common causes."""
    causes = [
        FailureCause(cause, status, count, totals.cause_examples[cause, status])
        for (cause, status), count in totals.cause_counts.items()
    ]
    return sorted(causes, key=lambda cause: (cause.status != "errored", -cause.count))
