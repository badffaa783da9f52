"""`--until-decided`: takes an eval's units in a random order, and reads their results in that order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from statistics import fmean

from msgspec.structs import replace

from trialkit.analysis.gate import match_measures
from trialkit.analysis.running_means import cluster_of
from trialkit.errors import APP_ERROR_SOURCES
from trialkit.records.cases import Case
from trialkit.records.comparisons import ComparisonVerdict
from trialkit.records.trial_summaries import TrialSummary
from trialkit.runs.case_spool import CaseSpool
from trialkit.runs.planning import EvalPlan
from trialkit.stats.sequential import Evidence, shuffle_units

Range = tuple[float, float]


def with_cases(plan: EvalPlan, cases: Iterable[Case]) -> EvalPlan:
    spool = CaseSpool(cases)
    return EvalPlan(plan.resolved, replace(plan.info, dataset=spool.key, cases=len(spool)), spool)


def shuffled(plan: EvalPlan, seed: int) -> EvalPlan:
    """With its cases in this order, those that a stopped run needed are the first, and keep their positions."""
    by_unit: defaultdict[str, list[Case]] = defaultdict(list)
    for case in plan.cases:
        by_unit[cluster_of(case, plan.info.cluster)].append(case)
    units = list(by_unit.values())
    return with_cases(plan, (case for at in shuffle_units(len(units), seed) for case in units[at]))


def units_of(plan: EvalPlan) -> Iterator[list[tuple[int, Case]]]:
    """Cases with their positions. Only in a shuffled plan is each cluster whole."""
    return (list(unit) for _, unit in groupby(enumerate(plan.cases), lambda at: cluster_of(at[1], plan.info.cluster)))


@dataclass
class Unit:
    left: int = 0
    """Its trials that have not ended."""
    briefs: defaultdict[tuple[str, str], tuple[list[TrialSummary], list[TrialSummary]]] = field(
        default_factory=lambda: defaultdict(lambda: ([], []))
    )
    """Base's and head's, by head's variant and the case."""


class Watch:
    """The evidence on one eval. An unknown result counts against each verdict, so an outage cannot decide it."""

    def __init__(self, pairs: int, gate: Sequence[str], may_pass_early: bool) -> None:
        self.stops: dict[tuple[str, str], ComparisonVerdict] = {}
        """What ended it, by head's variant and the measure."""
        self._pairs = pairs
        self._gate = gate
        self._may_pass_early = may_pass_early
        self._unread: list[Unit] = []
        self._evidence: dict[tuple[str, str], tuple[Evidence, Evidence]] = {}
        self._graded: dict[str, None] = {"pass_rate": None}
        self._measures: dict[str, None] = {"pass_rate": None}

    def begin(self, unit: Unit) -> None:
        self._unread.append(unit)

    @property
    def gated(self) -> int:
        return self._pairs * len(self._gated_measures())

    def _gated_measures(self) -> list[str]:
        return [m for name in self._gate for m in match_measures(name, self._measures) or [name]] or list(self._graded)

    def read(self, others: int) -> None:
        """Take in the units that have ended and are next in order. `others` is the number gated in other evals."""
        while self._unread and not self._unread[0].left and not self.stops:
            self._add(self._unread.pop(0))
            self._decide(others + self.gated)

    def _add(self, unit: Unit) -> None:
        for brief in (brief for sides in unit.briefs.values() for briefs in sides for brief in briefs):
            self._measures |= dict.fromkeys(brief.scores)
            self._graded |= {m: None for m, v in brief.scores.items() if 0 < v < 1 and m not in brief.optional}
        differences: defaultdict[tuple[str, str], list[Range]] = defaultdict(list)
        for (variant, _), (at_base, at_head) in unit.briefs.items():
            for measure in self._measures:
                before, after = _mean(at_base, measure, is_base=True), _mean(at_head, measure, is_base=False)
                if before and after:
                    differences[variant, measure].append((after[0] - before[1], after[1] - before[0]))
        for key, ranges in differences.items():
            least, most = map(fmean, zip(*ranges, strict=True))
            at_best, at_worst = self._evidence.get(key, (Evidence(), Evidence()))
            self._evidence[key] = at_best.after(most), at_worst.after(least)

    def _decide(self, gated: int) -> None:
        measures = self._gated_measures()
        evidence = {key: each for key, each in self._evidence.items() if key[1] in measures}
        worse = [key for key, (at_best, _) in evidence.items() if at_best.decision(gated) == "worse"]
        better = [key for key, (_, at_worst) in evidence.items() if at_worst.decision(gated) == "better"]
        if worse or (self._may_pass_early and len(better) == self.gated):
            self.stops.update(dict.fromkeys(better, "better"))
            self.stops.update(dict.fromkeys(worse, "worse"))


def is_sure(brief: TrialSummary, *, is_base: bool) -> bool:
    """Whether a trial surely passed or did not. Head's own crash does not pass; base's may be the worktree's fault."""
    return brief.status in ("passed", "failed") or (not is_base and brief.error in APP_ERROR_SOURCES)


def _mean(briefs: list[TrialSummary], measure: str, *, is_base: bool) -> Range | None:
    """The least and the most that a case's mean may be."""
    ranges: list[Range] = []
    for brief in briefs:
        if measure in brief.scores:
            ranges.append((brief.scores[measure],) * 2)
        elif measure == "pass_rate" and is_sure(brief, is_base=is_base):
            ranges.append((float(brief.status == "passed"),) * 2)
        elif measure not in brief.skipped and not (is_base and brief.status == "skipped"):
            ranges.append((0, 1))
    return (fmean(low for low, _ in ranges), fmean(high for _, high in ranges)) if ranges else None
