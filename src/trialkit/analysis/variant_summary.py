"""The figures of one eval and variant, in one pass over its trials."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from trialkit.analysis.running_means import Column, Quantity, Values, by_case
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

PASSES: dict[TrialStatus, float] = {"passed": 1.0, "failed": 0.0, "errored": 0.0}
"""The statuses that the pass rate is over. A crash is among them, so that it never raises the rate."""

_EXAMPLES = 3
_MOST_CAUSES = 50


class _Counter:
    def __init__(self, clusters: Sequence[int], case_at: Callable[[int], str]) -> None:
        self._clusters, self._case_at = clusters, case_at
        self.cases = 0
        self.counts: Counter[TrialStatus] = Counter()
        self.passes = Column(clusters)
        self.outcomes: Counter[tuple[int, int]] = Counter()
        """Cases, by how many of their repeats passed and how many finished."""
        self.scores: defaultdict[str, Column] = defaultdict(lambda: Column(clusters))
        self.optional: set[str] = set()
        self.broken: Counter[str] = Counter()
        self.failed_with_scorer_errors = 0
        self.metrics: dict[str, tuple[Metric, Column]] = {}
        self.spend: defaultdict[Purpose, Spend] = defaultdict(Spend)
        self.seconds, self.timed = 0.0, 0
        self.causes: Counter[tuple[str, TrialStatus]] = Counter()
        self.examples: defaultdict[tuple[str, TrialStatus], list[FailureExample]] = defaultdict(list)

    def add(self, batch: Batch) -> None:
        trials, cases = list(zip(*batch, strict=True)), len(set(batch.positions))
        self.cases += cases
        self.counts.update([brief.status for brief in batch.summaries])
        durations = [brief.duration for brief in batch.summaries if brief.duration is not None]
        self.seconds, self.timed = sum(durations, self.seconds), self.timed + len(durations)
        self.passes.add(passes := [(at, PASSES[brief.status]) for at, brief in trials if brief.status in PASSES])
        if cases == len(trials):
            self.outcomes.update({(int(passed), 1): n for passed, n in Counter([p for _, p in passes]).items()})
        else:
            self.outcomes.update((int(sum(each)), len(each)) for _, each in by_case(passes))
        scores, metrics = defaultdict[str, Values](list), defaultdict[str, Values](list)
        for at, brief in trials:
            for name, value in brief.scores.items():
                scores[name].append((at, value))
            if brief.failure_causes or brief.spend or brief.optional or brief.scorer_errors or brief.metrics:
                self._add_rest(at, brief, metrics)
        for name, values in scores.items():
            self.scores[name].add(values)
        for name, values in metrics.items():
            self.metrics[name][1].add(values)

    def _add_rest(self, position: int, brief: TrialSummary, metrics: dict[str, Values]) -> None:
        self.optional.update(brief.optional)
        for name in brief.scorer_errors:
            self.broken[name] += 1
        if brief.status == "failed" and brief.scorer_errors.keys() - brief.optional:
            self.failed_with_scorer_errors += 1
        for name, metric in brief.metrics.items():
            if name not in self.metrics:
                self.metrics[name] = metric, Quantity(self._clusters, metric.better == "lower")
            metrics[name].append((position, metric.value))
        for purpose, spend in brief.spend.items():
            self.spend[purpose] += spend
        for cause, detail in dict(brief.failure_causes).items():
            key = cause, brief.status
            if key not in self.causes and len(self.causes) >= _MOST_CAUSES:
                key = "other causes", brief.status
            self.causes[key] += 1
            if len(self.examples[key]) < _EXAMPLES:
                self.examples[key].append(FailureExample(brief.id, self._case_at(position), detail))

    def pass_k(self, k: int) -> tuple[float | None, float | None, int]:
        """pass@k, pass^k, and the cases left out for having fewer than k finished repeats."""
        enough = {outcome: cases for outcome, cases in self.outcomes.items() if outcome[1] >= k}
        n = sum(enough.values())
        any_, all_ = (
            sum(rate(*outcome, k) * cases for outcome, cases in enough.items()) for rate in (pass_at_k, pass_hat_k)
        )
        return (any_ / n, all_ / n, self.cases - n) if n else (None, None, self.cases)


def tally(
    info: EvalInfo,
    variant: Variant,
    batches: Iterable[Batch],
    clusters: Sequence[int],
    case_at: Callable[[int], str],
    aggregated: AggregateResults,
) -> VariantSummary:
    """`clusters` and `case_at` give the unit and the id of the case at a position."""
    counter = _Counter(clusters, case_at)
    for batch in batches:
        counter.add(batch)
    if not info.uneven:  # An import may lack a case in one variant. Anywhere else, what is not stored was cancelled.
        counter.cases = info.cases
        counter.counts["cancelled"] += info.cases * info.repeats - counter.counts.total()
    trials, system = counter.counts.total(), counter.spend["system"] + counter.spend["setup"]
    by_k = {str(k): counter.pass_k(k) for k in range(1, info.repeats + 1)}
    causes = sorted(counter.causes.items(), key=lambda each: (each[0][1] != "errored", -each[1]))
    return VariantSummary(
        eval=info.name,
        variant=variant,
        cases=counter.cases,
        trials=trials,
        counts={status: counter.counts[status] for status in TRIAL_STATUSES},
        pass_rate=Estimate(**counter.passes.figures(trials)),
        scores=_scores(info, counter, trials),
        pass_any={k: each[0] for k, each in by_k.items()},
        pass_all={k: each[1] for k, each in by_k.items()},
        pass_k_left_out={k: each[2] for k, each in by_k.items()},
        usage=system.usage,
        cost=system.cost,
        first_cost=system.first_cost,
        judges=counter.spend["judge"],
        users=counter.spend["user"],
        duration=counter.seconds / counter.timed if counter.timed else None,
        metrics={
            name: MetricEstimate(**column.figures(trials), unit=metric.unit, better=metric.better)
            for name, (metric, column) in counter.metrics.items()
        },
        aggregates=aggregated.measures,
        details=aggregated.details,
        suite=info.suite,
        failed_with_scorer_errors=counter.failed_with_scorer_errors,
        causes=[
            FailureCause(cause, status, count, counter.examples[cause, status]) for (cause, status), count in causes
        ],
        unread_calls=system.unread_calls,
        uncounted_calls=system.uncounted_calls,
    )


def _scores(info: EvalInfo, counter: _Counter, trials: int) -> dict[str, ScoreEstimate]:
    """A scorer that gave nothing is listed too, unless it may be the one whose dict gave names of its own."""
    declared = {scorer.name: scorer for scorer in info.scorers}
    given = {measure.partition("[")[0] for measure in counter.scores}
    by_dict = not given <= declared.keys()
    silent = [name for name, scorer in declared.items() if name not in given and (scorer.manual or not by_dict)]
    order = {name: index for index, name in enumerate(declared)}
    measures = list(dict.fromkeys([*counter.scores, *counter.broken, *silent]))
    measures.sort(key=lambda measure: order.get(measure.partition("[")[0], len(order)))
    return {
        measure: ScoreEstimate(
            **counter.scores[measure].figures(trials),
            required=measure not in counter.optional and (measure not in declared or declared[measure].required),
            binary=counter.scores[measure].binary,
            errors=counter.broken[measure],
        )
        for measure in measures
    }
