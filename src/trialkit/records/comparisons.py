"""The options and the results of a comparison. Encoded as JSON, a `Comparison` is what `compare --json` prints.

"Base" is the side that is compared against, and "head" is the side with the change. A "measure" is the pass rate, a
score, an aggregate or a metric. The "gate" is the set of rules that decides whether the comparison passes.
"""

import math
from typing import Annotated, Any, Literal

import msgspec

from trialkit.records.cases import Variant
from trialkit.records.flags import flag
from trialkit.records.run_status import EXIT_CODES, RunStatus
from trialkit.records.trials import TrialStatus
from trialkit.records.usage import Cost
from trialkit.values.record import Record

ComparisonVerdict = Literal["worse", "inconclusive", "better", "same"]
Confirmation = Literal["confirmed", "flaky"]
"""Whether a regressed case failed again when it was rerun ("confirmed"), or did not ("flaky")."""
MeasureKind = Literal["rate", "score", "aggregate", "metric"]
"""A rate is a score that is only ever a pass or a fail."""

_RULES = ("worse", "inconclusive", "regression", "lost")


def _split_rules(fail_on: list[str]) -> list[str]:
    """Return the separate rules in `fail_on`, where each item may hold several with commas between them."""
    rules = [rule.strip() for rule in ",".join(fail_on).split(",")]
    return [rule for rule in rules if rule]


class GateOptions(Record, kw_only=True):
    """The options that decide whether a comparison passes."""

    gate: Annotated[
        list[str], flag("Gate", "Gate this in place of the default: a measure, cost, tokens or duration. Repeatable.")
    ] = []
    fail_on: Annotated[
        list[str], flag("Gate", "worse (the default), inconclusive, regression, drop=X or lost. Repeatable.")
    ] = []
    margin: Annotated[float, flag("Gate", "A difference within this much is the same.")] = 0.02

    def __post_init__(self) -> None:
        if not 0 <= self.margin < 1:
            raise ValueError(f"margin is a share from 0 to 1, such as 0.02, not {self.margin:g}")
        for rule in _split_rules(self.fail_on):
            if rule not in _RULES and not rule.startswith("drop="):
                raise ValueError(f'fail_on is {", ".join(_RULES)} or drop=X, not "{rule}"')
        _ = self.drop  # Raises ValueError if the X of a `drop=X` is invalid.

    @property
    def drop(self) -> float | None:
        """The X of the rule `drop=X`, or the smallest X if there are several."""
        drops = [_parse_drop(rule) for rule in _split_rules(self.fail_on) if rule.startswith("drop=")]
        return min(drops, default=None)

    @property
    def rules(self) -> set[str]:
        """The names of the rules that apply."""
        names = {rule.partition("=")[0] for rule in _split_rules(self.fail_on)}
        # "worse" applies by default. The purpose of `drop=X` is to allow smaller drops, so it replaces "worse".
        if "drop" in names and "inconclusive" not in names:
            return names
        return names | {"worse"}


def _parse_drop(rule: str) -> float:
    """Return the size in a rule such as `drop=0.05` or `drop=5%`."""
    text = rule.removeprefix("drop=")
    try:
        size = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        size = math.nan
    if not 0 < size < math.inf:
        raise ValueError(f'fail_on needs a drop above 0, such as drop=0.05 or drop=5%, not "{rule}"')
    return size


class DisplayOptions(Record, kw_only=True):
    """How much a comparison shows. It has no effect on the verdict."""

    slice: Annotated[
        list[str], flag("Output", "Also compare within each value of a case field, or tags. Repeatable.")
    ] = []
    limit: Annotated[int, flag("Output", "The most changed cases to list.", ge=0)] = 20


class CaseCounts(Record, omit_defaults=False):
    """Numbers of cases. Each case is in one of the first seven fields. The last two are parts of `regressed`."""

    regressed: int = 0
    fixed: int = 0
    unchanged: int = 0
    new: int = 0
    removed: int = 0
    changed: int = 0
    """Cases whose content differs between base and head, so that their results cannot be compared."""
    not_comparable: int = 0
    """Cases that have no value on one side, for example because of an external error or a skip."""
    confirmed: int = 0
    flaky: int = 0


class Difference(Record, omit_defaults=False, kw_only=True):
    """How one measure of one eval differs between base and head. An unknown figure is None."""

    eval: str
    measure: str
    base_variant: Variant
    head_variant: Variant
    n: int = 0
    """The number of paired cases: those that have a value on both sides."""
    base: float | None = None
    """This and `head` are the means over the paired cases."""
    head: float | None = None
    diff: float | None = None
    """Head minus base. `low` and `high` are the ends of its confidence interval."""
    low: float | None = None
    high: float | None = None
    stderr: float | None = None
    p: float = 1.0
    """The p-value of the difference."""
    p_adjusted: float = 1.0
    """The p-value after the correction for multiple comparisons."""
    gated: bool = False
    """Whether this measure can make the comparison fail."""
    verdict: ComparisonVerdict = "inconclusive"
    cases: CaseCounts = CaseCounts()
    base_run: str = ""
    head_run: str = ""
    title: str = ""
    """A heading that names the eval and the two sides."""
    kind: MeasureKind = "rate"
    unit: str = ""
    better: Literal["lower", "higher"] | None = "higher"
    """The direction in which a change is an improvement, if there is one."""
    detectable_drop: float | None = None
    """The smallest drop that this many cases would reliably detect."""
    more_cases: int | None = None
    """An estimate of how many more cases would give a verdict."""
    more_repeats: int | None = None
    """The same, in repeats. These last three are set only for a gated rate or score that is inconclusive."""


class Slice(Record, omit_defaults=False):
    """The differences among the cases in which a field has one particular value."""

    field: str
    value: str
    comparisons: list[Difference]


class PartDifferences(Record, omit_defaults=False):
    """How one measure of an eval with `holdout=` differs within each part of its cases."""

    development: Difference
    held_out: Difference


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
    """One gated measure over the paired cases of several evals. The figures are as in `Difference`."""

    title: str
    suite: str
    """The suite whose evals are pooled, or "" if all the evals are."""
    measure: str
    kind: MeasureKind
    evals: int
    """The number of evals that are pooled."""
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
    """One measure of an eval whose scorers were changed. It shows if the new scorers hide a regression."""

    eval: str
    measure: str
    head_variant: Variant
    n: int
    base_own: float | None
    """Base's mean under its own scorers."""
    base: float | None = None
    head: float | None = None
    """This and `base` are the means under head's scorers."""
    diff: float
    """Head minus base, where each trial takes the higher of its grades from the old and the new scorers."""
    p: float
    """The p-value of `diff`."""
    hidden: list[str]
    """The cases that regress by that reckoning, but not under head's scorers alone. Flaky cases are left out."""
    persists: bool = False
    """Whether the hidden cases were due to be confirmed, and were not all shown to be flaky."""
    title: str = ""
    kind: MeasureKind = "rate"


class CaseResult(Record, omit_defaults=False):
    """One side of a changed case."""

    value: float
    """The mean over the case's repeats."""
    trial: str
    """The id of the repeat that shows the change best. The remaining fields describe that trial."""
    status: TrialStatus
    output: str | None
    reason: str


class ChangedCase(Record, omit_defaults=False):
    """A case that regressed or was fixed, on one measure."""

    eval: str
    case: str
    measure: str
    base_variant: Variant
    head_variant: Variant
    change: Literal["regressed", "fixed"]
    confirmation: Confirmation | None
    """None if the case was not rerun."""
    input: str
    base: CaseResult
    head: CaseResult


class UnpairedVariant(Record, omit_defaults=False):
    """A variant on one side that has no counterpart on the other."""

    side: Literal["base", "head"]
    eval: str
    variant: Variant


class RankingEntry(Record, omit_defaults=False, kw_only=True):
    """One side, over all its own cases. Cost, tokens and seconds are means for a trial, replayed calls included."""

    label: str
    run: str
    variant: Variant
    rank: int | None
    """1 plus the number of entries that are significantly better. None if it shares no cases with another."""
    tied_with: list[str]
    """The labels of the entries that do not differ significantly from this one."""
    mean: float | None
    low: float | None
    high: float | None
    n: int
    cost: Cost
    tokens: float | None
    seconds: float | None
    unbeaten: list[str] = []
    """Which of "cost", "tokens" and "seconds" it is on the Pareto frontier for, against its mean."""


class Ranking(Record, omit_defaults=False):
    """Several variants or runs of one eval, in order of one measure."""

    eval: str
    measure: str
    kind: MeasureKind
    entrants: list[RankingEntry]
    title: str = ""


class Comparison(Record, omit_defaults=False, kw_only=True):
    """The whole result of comparing runs or variants."""

    verdict: ComparisonVerdict
    """What the statistics say about head, compared with base."""
    status: RunStatus
    """Whether the gate passed."""
    comparisons: list[Difference]
    reasons: list[str] = []
    """Why the gate did not pass."""
    lost: list[str] = []
    """What base covered and head does not."""
    runs: list[str] = []
    """The ids of the runs that were compared."""
    ranked: bool = False
    """True if the sides are ranked against each other, and none of them is the base."""
    rankings: list[Ranking] = []
    changed_cases: list[ChangedCase] = []
    slices: list[Slice] = []
    suites: list[SuiteTotal] = []
    unpaired: list[UnpairedVariant] = []
    new_evals: list[str] = []
    differed: list[str] = []
    """Descriptions of what differed between the two runs apart from their results, such as settings."""
    stopped_early: bool = False
    """Whether `--until-decided` ended the run before all its cases ran."""
    notes: list[str] = []
    pooled: list[PooledDifference] = []
    scorer_changes: list[ScorerChange] = []
    warnings: list[str] = []
    rises: list[Difference] = []
    """The large, significant rises in cost, tokens and duration, whether or not they are gated."""
    parts: list[PartDifferences] = []
    """The gated measures of the evals that have `holdout=`."""

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.status]

    def to_dict(self) -> dict[str, Any]:
        """What `compare --json` prints."""
        data: dict[str, Any] = msgspec.to_builtins(self)
        return data

    def __bool__(self) -> bool:
        """Whether the gate passed, so that `assert tk.compare(...)` fails when it should."""
        return self.status == "passed"

    def __repr__(self) -> str:
        lines = "".join(f"\n  {line}" for line in [*self.lost, *self.reasons])
        return f"<comparison of {', '.join(self.runs)}: {self.verdict}, {self.status}{lines}>"
