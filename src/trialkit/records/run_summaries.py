"""A run's figures and verdict. Encoded as JSON, a Summary is what `run --json` prints."""

from typing import Any, Literal, NamedTuple

from msgspec import UNSET, UnsetType

from trialkit.records.cases import Variant
from trialkit.records.comparisons import Comparison
from trialkit.records.trials import TrialStatus
from trialkit.records.usage import Cost, Spend, Usage
from trialkit.values.record import Record

RunStatus = Literal["passed", "failed", "incomplete", "interrupted"]
STATUSES_BY_SEVERITY: tuple[RunStatus, ...] = ("interrupted", "failed", "incomplete", "passed")
EXIT_CODES: dict[RunStatus, int] = {"passed": 0, "failed": 1, "incomplete": 3, "interrupted": 130}


class Estimate(Record, omit_defaults=False):
    """A mean over `n` cases, with its 95% interval. What cannot be known is None."""

    mean: float | None = None
    low: float | None = None
    high: float | None = None
    stderr: float | None = None
    n: int = 0
    missing: int = 0
    """Trials that have no value."""
    worst: float | None = None
    """The mean of each case's worst repeat."""
    median: float | None = None
    """The mean of each case's median repeat."""


class ScoreEstimate(Estimate, omit_defaults=False):
    required: bool = True
    binary: bool = True
    """Every value is a pass or a fail."""
    errors: int = 0
    """Trials on which the scorer failed."""


class MetricEstimate(Estimate, omit_defaults=False):
    unit: str = ""
    better: Literal["lower", "higher"] | None = None


class AggregateResults(Record):
    """What an eval's aggregates gave for one variant. It needs the user's code, so it is stored with the run."""

    measures: dict[str, Estimate] = {}
    details: dict[str, Any] = {}
    errors: dict[str, str] = {}
    units: str = ""
    """A digest of the units that were resampled. Where two runs agree on it, their replicates pair up."""
    replicates: dict[str, list[float | None]] = {}


class ThresholdCheck(Record, omit_defaults=False):
    """One threshold, judged with every open trial counted against the run (`worst`) and in its favour (`best`)."""

    measure: str
    least: float
    worst: float | None
    best: float | None
    holds: bool | None


class FailureExample(Record, omit_defaults=False):
    trial: str
    case: str
    detail: str


class FailureCause(Record, omit_defaults=False):
    cause: str
    status: TrialStatus
    count: int
    examples: list[FailureExample]


class VariantSummary(Record, omit_defaults=False):
    """The figures of one eval and variant."""

    eval: str
    variant: Variant
    cases: int
    trials: int
    counts: dict[TrialStatus, int]
    pass_rate: Estimate
    scores: dict[str, ScoreEstimate]
    pass_any: dict[str, float | None]
    pass_all: dict[str, float | None]
    usage: Usage
    cost: Cost
    pass_k_left_out: dict[str, int] = {}
    """For each k, the cases with fewer than k finished repeats."""
    first_cost: Cost = Cost()
    judges: Spend = Spend()
    users: Spend = Spend()
    duration: float | None = None
    metrics: dict[str, MetricEstimate] = {}
    aggregates: dict[str, Estimate] = {}
    details: dict[str, Any] = {}
    suite: str = ""
    gates: list[ThresholdCheck] = []
    causes: list[FailureCause] = []
    failed_with_scorer_errors: int = 0
    """Failed trials on which a required scorer also raised. They count toward `max_errors`."""
    unread_calls: int = 0
    """The system's requests that looked like model calls and could not be read."""
    uncounted_calls: int = 0
    """The system's calls whose tokens are missing from `usage`."""


class RunSummary(Record, omit_defaults=False):
    run: str
    status: RunStatus
    results: list[VariantSummary]
    reasons: list[str] = []
    """Why the run did not pass."""
    warnings: list[str] = []
    compare: Comparison | UnsetType = UNSET
    """Of a run with a base. Its status and reasons are the run's."""

    @property
    def comparison(self) -> Comparison | None:
        return None if self.compare is UNSET else self.compare

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.status]

    def count(self, status: TrialStatus) -> int:
        return sum(tally.counts[status] for tally in self.results)


class MergedCause(NamedTuple):
    eval: str
    status: TrialStatus
    cause: str
    trials: int
    examples: list[tuple[FailureExample, VariantSummary]]


def merge_causes(tallies: list[VariantSummary], examples: int = 3) -> list[MergedCause]:
    """Over variants: errors first, then the commonest. One error is shown once, however many trials it struck."""
    grouped: dict[tuple[str, TrialStatus, str], list[tuple[FailureCause, VariantSummary]]] = {}
    for tally in tallies:
        for cause in tally.causes:
            grouped.setdefault((tally.eval, cause.status, cause.cause), []).append((cause, tally))
    merged = []
    for key, parts in grouped.items():
        distinct: dict[str, tuple[FailureExample, VariantSummary]] = {}
        for cause, tally in parts:
            for each in cause.examples:
                distinct.setdefault(each.detail if cause.status == "errored" else each.trial, (each, tally))
        merged.append(MergedCause(*key, sum(cause.count for cause, _ in parts), list(distinct.values())[:examples]))
    return sorted(merged, key=lambda each: (each.status, -each.trials))
