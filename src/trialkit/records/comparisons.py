"""What a comparison asks, and what it finds. Encoded as JSON, a Comparison is what `compare --json` prints."""

import math
from typing import Annotated, Any, Literal

import msgspec

from trialkit.records.cases import Variant
from trialkit.records.flags import flag
from trialkit.records.trials import TrialStatus
from trialkit.records.usage import Cost
from trialkit.values.record import Record

ComparisonVerdict = Literal["worse", "inconclusive", "better", "same"]
Confirmation = Literal["confirmed", "flaky"]
MeasureKind = Literal["rate", "score", "aggregate", "metric"]
"""A rate is a score that is only ever a pass or a fail."""

_RULES = ("worse", "inconclusive", "regression", "lost")


def _words(given: list[str]) -> list[str]:
    return [word.strip() for each in given for word in each.split(",") if word.strip()]


class GateOptions(Record, kw_only=True):
    gate: Annotated[list[str], flag("Gate", "Gate this measure, not the pass rate and graded scores. Repeatable.")] = []
    fail_on: Annotated[
        list[str], flag("Gate", "worse (the default), inconclusive, regression, drop=X or lost. Repeatable.")
    ] = []
    margin: Annotated[float, flag("Gate", "A difference within this much is the same.")] = 0.02

    def __post_init__(self) -> None:
        if not 0 <= self.margin < 1:
            raise ValueError(f"margin is a share from 0 to 1, such as 0.02, not {self.margin:g}")
        for word in _words(self.fail_on):
            if word not in _RULES and not word.startswith("drop="):
                raise ValueError(f'fail_on is {", ".join(_RULES)} or drop=X, not "{word}"')
        _ = self.drop

    @property
    def drop(self) -> float | None:
        """The X of `drop=X`."""
        return min((_drop(word) for word in _words(self.fail_on) if word.startswith("drop=")), default=None)

    @property
    def rules(self) -> set[str]:
        """`worse` stays in force beside the others, except `drop=X`, which is there to allow smaller drops."""
        named = {word.partition("=")[0] for word in _words(self.fail_on)}
        return named if "drop" in named and "inconclusive" not in named else named | {"worse"}


def _drop(word: str) -> float:
    text = word.removeprefix("drop=")
    try:
        size = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        size = math.nan
    if not 0 < size < math.inf:
        raise ValueError(f'fail_on needs a drop above 0, such as drop=0.05 or drop=5%, not "{word}"')
    return size


class DisplayOptions(Record, kw_only=True):
    """How much a comparison shows. It has no effect on the verdict."""

    slice: Annotated[
        list[str], flag("Output", "Also compare within each value of a case field, or tags. Repeatable.")
    ] = []
    limit: Annotated[int, flag("Output", "The most changed cases to list.", ge=0)] = 20


class CaseCounts(Record, omit_defaults=False):
    """Each case is in one of the first seven. `confirmed` and `flaky` are among the regressed."""

    regressed: int = 0
    fixed: int = 0
    unchanged: int = 0
    new: int = 0
    removed: int = 0
    changed: int = 0
    not_comparable: int = 0
    confirmed: int = 0
    flaky: int = 0


class Difference(Record, omit_defaults=False, kw_only=True):
    """One measure of one eval, head minus base, over the `n` cases that pair. What cannot be known is None."""

    eval: str
    measure: str
    base_variant: Variant
    head_variant: Variant
    n: int = 0
    base: float | None = None
    head: float | None = None
    diff: float | None = None
    low: float | None = None
    high: float | None = None
    stderr: float | None = None
    p: float = 1.0
    p_adjusted: float = 1.0
    gated: bool = False
    verdict: ComparisonVerdict = "inconclusive"
    cases: CaseCounts = CaseCounts()
    base_run: str = ""
    head_run: str = ""
    title: str = ""
    """The eval and the two sides, for a person."""
    kind: MeasureKind = "rate"
    unit: str = ""
    better: Literal["lower", "higher"] | None = "higher"
    detectable_drop: float | None = None
    more_cases: int | None = None
    more_repeats: int | None = None
    """These three are given for a gated rate or score that is inconclusive."""


class Slice(Record, omit_defaults=False):
    field: str
    value: str
    comparisons: list[Difference]


class SuiteTotal(Record, omit_defaults=False):
    """The pass rate over the paired cases of a suite's evals."""

    suite: str
    base_variant: Variant
    head_variant: Variant
    n: int
    base: float | None
    head: float | None
    cases: CaseCounts


class PooledDifference(Record, omit_defaults=False, kw_only=True):
    """One gated measure over the paired cases of several evals: those of a suite or, with no `suite`, all."""

    title: str
    suite: str
    measure: str
    kind: MeasureKind
    evals: int
    n: int
    base: float | None
    head: float | None
    diff: float
    low: float
    high: float
    p: float
    p_adjusted: float
    verdict: ComparisonVerdict


class ScorerChange(Record, omit_defaults=False, kw_only=True):
    """One measure of an eval whose scorers head changed, as base's own scorers see it."""

    eval: str
    measure: str
    head_variant: Variant
    n: int
    base_own: float | None
    """Base's mean under its own scorers."""
    base: float | None = None
    head: float | None = None
    """These two are under head's scorers."""
    diff: float
    p: float
    """Head minus base, and its test, where each trial has the higher of its two grades."""
    hidden: list[str]
    """The cases that fell in this way, and not under head's scorers alone. Flaky ones are left out."""
    persists: bool = False
    """Whether the hidden cases were due to be confirmed, and were not all shown to be flaky."""
    title: str = ""
    kind: MeasureKind = "rate"


class CaseResult(Record, omit_defaults=False):
    """One side of a changed case: its mean over repeats, and the repeat that shows the change best."""

    value: float
    trial: str
    status: TrialStatus
    output: str | None
    reason: str


class ChangedCase(Record, omit_defaults=False):
    eval: str
    case: str
    measure: str
    base_variant: Variant
    head_variant: Variant
    change: Literal["regressed", "fixed"]
    confirmation: Confirmation | None
    input: str
    base: CaseResult
    head: CaseResult


class UnpairedVariant(Record, omit_defaults=False):
    side: Literal["base", "head"]
    eval: str
    variant: Variant


class RankingEntry(Record, omit_defaults=False, kw_only=True):
    """One side, over all its own cases. Cost, tokens and seconds are means for a trial, replayed calls included."""

    label: str
    run: str
    variant: Variant
    rank: int | None
    """1 more than the number of others that were shown to be better. None if it pairs with no other."""
    tied_with: list[str]
    mean: float | None
    low: float | None
    high: float | None
    n: int
    cost: Cost
    tokens: float | None
    seconds: float | None
    unbeaten: list[str] = []
    """Those of cost, tokens and seconds on which no other has both a better mean and less."""


class Ranking(Record, omit_defaults=False):
    eval: str
    measure: str
    kind: MeasureKind
    entrants: list[RankingEntry]
    title: str = ""


class Comparison(Record, omit_defaults=False, kw_only=True):
    verdict: ComparisonVerdict
    status: Literal["passed", "failed", "incomplete", "interrupted"]
    """What the gate says, in the words of a run's status."""
    comparisons: list[Difference]
    reasons: list[str] = []
    """Why the gate did not pass."""
    lost: list[str] = []
    """What base covered and head does not."""
    runs: list[str] = []
    ranked: bool = False
    """It ranks its sides, and none of them is the base."""
    rankings: list[Ranking] = []
    changed_cases: list[ChangedCase] = []
    slices: list[Slice] = []
    suites: list[SuiteTotal] = []
    unpaired: list[UnpairedVariant] = []
    new_evals: list[str] = []
    differed: list[str] = []
    """What was not the same in the two runs, apart from results."""
    stopped_early: bool = False
    notes: list[str] = []
    pooled: list[PooledDifference] = []
    scorer_changes: list[ScorerChange] = []
    warnings: list[str] = []

    @property
    def exit_code(self) -> int:
        from trialkit.records.run_summaries import EXIT_CODES  # A summary may hold a comparison.

        return EXIT_CODES[self.status]

    def to_dict(self) -> dict[str, Any]:
        """What `compare --json` prints."""
        data: dict[str, Any] = msgspec.to_builtins(self)
        return data

    def __bool__(self) -> bool:
        """Whether the gate holds, so that `assert tk.compare(...)` is never a false green."""
        return self.status == "passed"

    def __repr__(self) -> str:
        lines = "".join(f"\n  {line}" for line in [*self.lost, *self.reasons])
        return f"<comparison of {', '.join(self.runs)}: {self.verdict}, {self.status}{lines}>"
