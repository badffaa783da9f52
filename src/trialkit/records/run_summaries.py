"""A run's figures and verdict. Encoded as JSON, a `RunSummary` is what `run --json` prints."""

from typing import Any, Literal, NamedTuple

from msgspec import UNSET, UnsetType

from trialkit.records.cases import Part, Variant
from trialkit.records.comparisons import Comparison
from trialkit.records.run_status import EXIT_CODES, RunStatus
from trialkit.records.trials import TrialStatus
from trialkit.records.usage import Cost, Spend, Usage
from trialkit.values.record import Record


class Estimate(Record, omit_defaults=False):
    """A mean over `n` cases, with its 95% confidence interval from `low` to `high`. An unknown figure is None."""

    mean: float | None = None
    low: float | None = None
    high: float | None = None
    stderr: float | None = None
    n: int = 0
    missing: int = 0
    """The number of trials that have no value."""
    worst: float | None = None
    """The mean of each case's worst repeat."""
    median: float | None = None
    """The mean of each case's median repeat."""


class ScoreEstimate(Estimate, omit_defaults=False):
    """The estimate for one score."""

    required: bool = True
    binary: bool = True
    """Whether every value is a pass or a fail."""
    errors: int = 0
    """The number of trials on which the scorer raised an exception."""


class MetricEstimate(Estimate, omit_defaults=False):
    """The estimate for one metric from `tk.metric`."""

    unit: str = ""
    better: Literal["lower", "higher"] | None = None


class AggregateResults(Record):
    """What an eval's aggregates gave for one variant. It needs the user's code, so it is stored with the run."""

    measures: dict[str, Estimate] = {}
    """The numeric results, by name."""
    details: dict[str, Any] = {}
    """The results that are not numbers, such as a confusion matrix."""
    errors: dict[str, str] = {}
    """The error message of each aggregate that raised an exception."""
    units: str = ""
    """A digest of the cases or clusters that were resampled. If two runs have the same one, their replicates pair."""
    replicates: dict[str, list[float | None]] = {}
    """The value of each measure in each bootstrap resample."""


class ThresholdCheck(Record, omit_defaults=False):
    """The result of checking one measure against its `fail_under` threshold."""

    measure: str
    least: float
    """The threshold: the lowest value that passes."""
    worst: float | None
    """The measure's value if every trial that has no result, such as an errored one, counts against it."""
    best: float | None
    """The measure's value if every such trial counts in its favour."""
    holds: bool | None
    """Whether the threshold is met, or None if that cannot be decided."""


class FailureExample(Record, omit_defaults=False):
    """One trial that illustrates a `FailureCause`. `trial` and `case` are ids."""

    trial: str
    case: str
    detail: str


class FailureKind(Record, omit_defaults=False):
    """Those of a cause's trials that have similar reasons. It is named after the most typical reason."""

    name: str
    count: int
    examples: list[FailureExample]


class FailureCause(Record, omit_defaults=False):
    """A reason why trials did not pass, such as "score failed: correct", and how many trials it applies to."""

    cause: str
    status: TrialStatus
    count: int
    examples: list[FailureExample]
    """Failures on held-out cases are never examples, so this may be empty."""
    kinds: list[FailureKind] = []
    """If its reasons are of several kinds, those kinds, largest first. Their counts add up to `count`."""

    def list_kinds(self) -> list[FailureKind]:
        """Return the kinds or, if there are none, the whole cause as one kind with no name."""
        return self.kinds or [FailureKind("", self.count, self.examples)]


def describe_kind(cause: str, kind: str) -> str:
    """Return a line such as `score failed: judge: The total is off by N`. `kind` may be empty."""
    return f"{cause}: {kind}" if kind else cause


class PartSummary(Record, omit_defaults=False):
    """The figures of a variant's development cases, or of its held-out cases."""

    part: Part
    cases: int
    counts: dict[TrialStatus, int]
    pass_rate: Estimate
    scores: dict[str, ScoreEstimate]


class SliceSummary(Record, omit_defaults=False):
    """The figures of those of a variant's cases that have one value in the field that `slice=` names."""

    value: str
    cases: int
    errored: int
    """The number of trials that errored. They count against the pass rate."""
    pass_rate: Estimate


class VariantSummary(Record, omit_defaults=False):
    """The figures of one eval and variant."""

    eval: str
    variant: Variant
    cases: int
    trials: int
    counts: dict[TrialStatus, int]
    """The number of trials with each status."""
    pass_rate: Estimate
    scores: dict[str, ScoreEstimate]
    pass_any: dict[str, float | None]
    """pass@k, for each k: the chance that at least one of k repeats of a case passes."""
    pass_all: dict[str, float | None]
    """pass^k, for each k: the chance that all of k repeats pass."""
    usage: Usage
    """This and `cost` cover the app under test. Judges and simulated users are counted separately."""
    cost: Cost
    pass_k_left_out: dict[str, int] = {}
    """For each k, the number of cases left out because they have fewer than k finished repeats."""
    first_cost: Cost = Cost()
    """What the calls cost when they were first made. Unlike `cost`, it includes calls replayed from the cache."""
    judges: Spend = Spend()
    users: Spend = Spend()
    """The usage and cost of simulated users."""
    duration: float | None = None
    """The mean duration of a trial, in seconds."""
    metrics: dict[str, MetricEstimate] = {}
    aggregates: dict[str, Estimate] = {}
    details: dict[str, Any] = {}
    """The results of aggregates that are not numbers."""
    suite: str = ""
    gates: list[ThresholdCheck] = []
    causes: list[FailureCause] = []
    failed_with_scorer_errors: int = 0
    """Failed trials on which a required scorer also raised. They count toward `max_errors`."""
    unread_calls: int = 0
    """The number of the app's requests that looked like model calls and could not be read."""
    uncounted_calls: int = 0
    """The number of the app's calls whose tokens are missing from `usage`."""
    parts: list[PartSummary] = []
    """If the eval has `holdout=`, the development part and then the held-out part."""
    slices: list[SliceSummary] = []
    version: str = ""
    """The eval's `version=`."""


class RunSummary(Record, omit_defaults=False):
    """A run's status, and the figures of each of its evals and variants."""

    run: str
    """The run's id."""
    status: RunStatus
    results: list[VariantSummary]
    reasons: list[str] = []
    """Why the run did not pass."""
    warnings: list[str] = []
    compare: Comparison | UnsetType = UNSET
    """The comparison, in a `--base` run. Otherwise it is unset, so that the JSON has no such key."""

    @property
    def comparison(self) -> Comparison | None:
        return None if self.compare is UNSET else self.compare

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.status]

    def count(self, status: TrialStatus) -> int:
        """Return the number of trials that have a status."""
        return sum(result.counts[status] for result in self.results)


class MergedCause(NamedTuple):
    """A failure cause, or one kind of it, combined over all the variants of an eval."""

    eval: str
    status: TrialStatus
    cause: str
    trials: int
    examples: list[tuple[FailureExample, VariantSummary]]
    """Each example comes with the summary of its variant."""
    kind: str = ""

    @property
    def title(self) -> str:
        return describe_kind(self.cause, self.kind)


def merge_causes(summaries: list[VariantSummary], examples: int = 3) -> list[MergedCause]:
    """Merge the failure causes of each eval's variants. Errors come first, and then the most common causes."""
    groups: dict[tuple[str, TrialStatus, str, str], list[tuple[FailureKind, VariantSummary]]] = {}
    for summary in summaries:
        for cause in summary.causes:
            for kind in cause.list_kinds():
                key = (summary.eval, cause.status, cause.cause, kind.name)
                groups.setdefault(key, []).append((kind, summary))

    merged = []
    for (eval_name, status, description, kind_name), group in groups.items():
        trial_count = sum(kind.count for kind, _ in group)
        distinct_examples = _find_distinct_examples(group, status)[:examples]
        merged.append(MergedCause(eval_name, status, description, trial_count, distinct_examples, kind_name))
    return sorted(merged, key=lambda cause: (cause.status, -cause.trials))  # "errored" sorts before "failed".


def _find_distinct_examples(
    group: list[tuple[FailureKind, VariantSummary]], status: TrialStatus
) -> list[tuple[FailureExample, VariantSummary]]:
    """An error message is one example, however many trials have it. Each failed trial is an example of its own."""
    distinct: dict[str, tuple[FailureExample, VariantSummary]] = {}
    for kind, summary in group:
        for example in kind.examples:
            key = example.detail if status == "errored" else example.trial
            distinct.setdefault(key, (example, summary))
    return list(distinct.values())
