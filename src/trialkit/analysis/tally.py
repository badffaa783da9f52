"""The figures of one eval and variant, in one pass over its trials."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from trialkit.analysis.columns import Column
from trialkit.core.briefs import Brief
from trialkit.core.cases import Variant
from trialkit.core.outputs import Metric
from trialkit.core.runs import EvalInfo
from trialkit.core.spans import Purpose
from trialkit.core.summaries import Aggregated, Cause, Estimate, Example, MetricEstimate, ScoreEstimate, Tally
from trialkit.core.trials import STATUSES, Status
from trialkit.core.usage import Spend
from trialkit.stats.repeats import pass_all, pass_at

DECIDED: tuple[Status, ...] = ("passed", "failed", "errored")
"""The statuses that the pass rate is over. A crash is among them, so that it never raises the rate."""

_EXAMPLES = 3
_MOST_CAUSES = 50


class _Counter:
    def __init__(self) -> None:
        self.counts: Counter[Status] = Counter()
        self.passes = Column()
        self.outcomes: Counter[tuple[int, int]] = Counter()
        """Cases, by how many of their repeats passed and how many finished."""
        self.scores: defaultdict[str, Column] = defaultdict(Column)
        self.optional: set[str] = set()
        self.broken: Counter[str] = Counter()
        self.metrics: dict[str, tuple[Metric, Column]] = {}
        self.spend: defaultdict[Purpose, Spend] = defaultdict(Spend)
        self.seconds, self.timed = 0.0, 0
        self.causes: Counter[tuple[str, Status]] = Counter()
        self.examples: defaultdict[tuple[str, Status], list[Example]] = defaultdict(list)

    def add_case(self, case: str, briefs: list[Brief], cluster: str | None) -> None:
        passes = [float(brief.status == "passed") for brief in briefs if brief.status in DECIDED]
        self.outcomes[int(sum(passes)), len(passes)] += 1
        if passes:
            self.passes.add(passes, cluster)
        for name in {name: None for brief in briefs for name in brief.scores}:
            self.scores[name].add([brief.scores[name] for brief in briefs if name in brief.scores], cluster)
        for name, metric in {name: metric for brief in briefs for name, metric in brief.metrics.items()}.items():
            _, column = self.metrics.setdefault(name, (metric, Column(metric.better == "lower")))
            column.add([brief.metrics[name].value for brief in briefs if name in brief.metrics], cluster)
        for brief in briefs:
            self._add_trial(case, brief)

    def _add_trial(self, case: str, brief: Brief) -> None:
        self.counts[brief.status] += 1
        self.optional.update(brief.optional)
        if brief.broken:
            self.broken.update(brief.broken.keys())
        for purpose, spend in brief.spend.items():
            self.spend[purpose] += spend
        if brief.duration is not None:
            self.seconds, self.timed = self.seconds + brief.duration, self.timed + 1
        for cause, detail in dict(brief.faults).items():
            known = (cause, brief.status) in self.causes or len(self.causes) < _MOST_CAUSES
            key = (cause if known else "other causes", brief.status)
            self.causes[key] += 1
            if len(self.examples[key]) < _EXAMPLES:
                self.examples[key].append(Example(brief.id, case, detail))

    def pass_k(self, k: int) -> tuple[float | None, float | None, int]:
        """pass@k, pass^k, and the cases left out for having fewer than k finished repeats."""
        enough = {outcome: cases for outcome, cases in self.outcomes.items() if outcome[1] >= k}
        n = sum(enough.values())
        any_, all_ = (
            sum(rate(*outcome, k) * cases for outcome, cases in enough.items()) for rate in (pass_at, pass_all)
        )
        return (any_ / n, all_ / n, self.outcomes.total() - n) if n else (None, None, self.outcomes.total())


def tally(
    info: EvalInfo,
    variant: Variant,
    cases: Iterable[tuple[str, list[Brief]]],
    clusters: dict[str, str],
    aggregated: Aggregated | None = None,
) -> Tally:
    counter, aggregated = _Counter(), aggregated or Aggregated()
    for case, briefs in cases:
        if briefs:  # An import may lack a case in one variant.
            counter.add_case(case, briefs, clusters.get(case))
    trials, system = counter.counts.total(), counter.spend["system"] + counter.spend["setup"]
    by_k = {str(k): counter.pass_k(k) for k in range(1, info.repeats + 1)}
    causes = sorted(counter.causes.items(), key=lambda each: (each[0][1] != "errored", -each[1]))
    return Tally(
        eval=info.name,
        variant=variant,
        cases=counter.outcomes.total(),
        trials=trials,
        counts={status: counter.counts[status] for status in STATUSES},
        pass_rate=Estimate(**counter.passes.rate(trials)),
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
            name: MetricEstimate(**column.quantity(trials), unit=metric.unit, better=metric.better)
            for name, (metric, column) in counter.metrics.items()
        },
        aggregates=aggregated.measures,
        details=aggregated.details,
        suite=info.suite,
        causes=[Cause(cause, status, count, counter.examples[cause, status]) for (cause, status), count in causes],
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
            **counter.scores[measure].rate(trials),
            required=measure not in counter.optional and (measure not in declared or declared[measure].required),
            binary=counter.scores[measure].binary,
            errors=counter.broken[measure],
        )
        for measure in measures
    }
