"""`--until-decided`: stops an eval as soon as a sequential test shows that head is better or worse.

The test's independent unit is a cluster of cases, or a single case if the eval has no clusters. Units run in a random
order, and the test reads them in that order. Reading them as they finish would favour the fast ones.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from trialkit.analysis.gate import match_measures
from trialkit.analysis.running_means import get_cluster
from trialkit.errors import APP_ERROR_SOURCES
from trialkit.records.cases import Case
from trialkit.records.comparisons import ComparisonVerdict
from trialkit.records.trial_summaries import TrialSummary
from trialkit.runs.case_spool import CaseSpool
from trialkit.runs.planning import EvalPlan
from trialkit.stats.sequential import Evidence, shuffle_units

VariantMeasure = tuple[str, str]
"""Head's variant, as canonical JSON, and the name of a measure."""


class Bounds(NamedTuple):
    """The range that a value must lie in, when some trials have no known result."""

    low: float
    high: float


def with_cases(plan: EvalPlan, cases: Iterable[Case]) -> EvalPlan:
    """Return a copy of the plan that has these cases."""
    spool = CaseSpool(cases)
    return EvalPlan(plan.resolved, replace(plan.info, dataset=spool.key, cases=len(spool)), spool)


def shuffle_plan(plan: EvalPlan, seed: int) -> EvalPlan:
    """Put the units in a random order. A run that stops early then keeps its first cases, at the same positions."""
    by_unit: defaultdict[str, list[Case]] = defaultdict(list)
    for case in plan.cases:
        by_unit[get_cluster(case, plan.info.cluster)].append(case)
    units = list(by_unit.values())
    cases = []
    for index in shuffle_units(len(units), seed):
        cases.extend(units[index])
    return with_cases(plan, cases)


def iter_units(plan: EvalPlan) -> Iterator[list[tuple[int, Case]]]:
    """Yield each unit's cases, with their positions. A cluster is sure to be whole only in a shuffled plan."""
    for _, unit in groupby(enumerate(plan.cases), key=lambda item: get_cluster(item[1], plan.info.cluster)):
        yield list(unit)


@dataclass
class CaseResults:
    """The finished trials of one case and variant, on each side."""

    base: list[TrialSummary] = field(default_factory=list)
    head: list[TrialSummary] = field(default_factory=list)


@dataclass
class Unit:
    """The results of one cluster of cases, as they come in."""

    unfinished_trials: int = 0
    results: defaultdict[tuple[str, str], CaseResults] = field(default_factory=lambda: defaultdict(CaseResults))
    """By head's variant and the case's id."""


class EarlyStopper:
    """The sequential tests of one eval. An unknown result counts against each verdict, so an outage decides nothing."""

    def __init__(self, paired_variants: int, gate: Sequence[str], may_pass_early: bool) -> None:
        self.verdicts: dict[VariantMeasure, ComparisonVerdict] = {}
        """Empty until the eval is decided."""
        self._paired_variants = paired_variants
        self._gate = gate
        self._may_pass_early = may_pass_early
        self._unread_units: list[Unit] = []
        # Each difference is tested twice: with every unknown result in head's favour, and with every one against it.
        self._best_case: defaultdict[VariantMeasure, Evidence] = defaultdict(Evidence)
        self._worst_case: defaultdict[VariantMeasure, Evidence] = defaultdict(Evidence)
        # These two are ordered sets, which grow as trials reveal their scores.
        self._all_measures: dict[str, None] = {"pass_rate": None}
        self._default_gate: dict[str, None] = {"pass_rate": None}

    def add_unit(self, unit: Unit) -> None:
        self._unread_units.append(unit)

    @property
    def test_count(self) -> int:
        """How many gated differences this eval tests."""
        return self._paired_variants * len(self._gated_measures())

    def _gated_measures(self) -> list[str]:
        if not self._gate:
            return list(self._default_gate)
        measures = []
        for name in self._gate:
            measures.extend(match_measures(name, self._all_measures) or [name])
        return measures

    def read_finished_units(self, other_tests: int) -> None:
        """Test the units that have finished and are next in order. `other_tests` counts the tests of other evals."""
        while self._unread_units and not self.verdicts:
            if self._unread_units[0].unfinished_trials:
                return
            unit = self._unread_units.pop(0)
            self._note_measures(unit)
            self._add_evidence(unit)
            self._decide(other_tests + self.test_count)

    def _note_measures(self, unit: Unit) -> None:
        for results in unit.results.values():
            for trial in (*results.base, *results.head):
                for measure, score in trial.scores.items():
                    self._all_measures[measure] = None
                    # A required score with partial credit can fall while the pass rate holds, so it is gated too.
                    if 0 < score < 1 and measure not in trial.optional:
                        self._default_gate[measure] = None

    def _add_evidence(self, unit: Unit) -> None:
        differences: defaultdict[VariantMeasure, list[Bounds]] = defaultdict(list)
        for (variant, _case_id), results in unit.results.items():
            for measure in self._all_measures:
                base = _bound_mean(results.base, measure, is_base=True)
                head = _bound_mean(results.head, measure, is_base=False)
                if base is not None and head is not None:
                    differences[variant, measure].append(Bounds(head.low - base.high, head.high - base.low))
        for key, case_differences in differences.items():
            difference = _average(case_differences)
            self._best_case[key] = self._best_case[key].after(difference.high)
            self._worst_case[key] = self._worst_case[key].after(difference.low)

    def _decide(self, total_tests: int) -> None:
        measures = self._gated_measures()
        gated = [(variant, measure) for variant, measure in self._best_case if measure in measures]
        worse = [key for key in gated if self._best_case[key].decision(total_tests) == "worse"]
        better = [key for key in gated if self._worst_case[key].decision(total_tests) == "better"]
        passes = self._may_pass_early and len(better) == self.test_count
        if worse or passes:
            self.verdicts.update(dict.fromkeys(better, "better"))
            self.verdicts.update(dict.fromkeys(worse, "worse"))


def has_known_result(trial: TrialSummary, *, is_base: bool) -> bool:
    """Whether it is known if a trial passes. A crash at head is a failure, but one at base may be the worktree's."""
    if trial.status in ("passed", "failed"):
        return True
    return not is_base and trial.error in APP_ERROR_SOURCES


def _bound_mean(trials: list[TrialSummary], measure: str, *, is_base: bool) -> Bounds | None:
    """Return the bounds of a case's mean over its repeats, or None if every repeat skipped the measure."""
    bounds = []
    for trial in trials:
        is_skipped = measure in trial.skipped or (is_base and trial.status == "skipped")
        if measure in trial.scores:
            score = trial.scores[measure]
            bounds.append(Bounds(score, score))
        elif measure == "pass_rate" and has_known_result(trial, is_base=is_base):
            passed = float(trial.status == "passed")
            bounds.append(Bounds(passed, passed))
        elif not is_skipped:
            bounds.append(Bounds(0, 1))
    return _average(bounds) if bounds else None


def _average(bounds: list[Bounds]) -> Bounds:
    return Bounds(fmean(each.low for each in bounds), fmean(each.high for each in bounds))
