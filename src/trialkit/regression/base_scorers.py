"""Grade a comparison with base's own scorers too, where head changed them.

Head's scorers grade both sides, so that a change to a scorer alone changes nothing. But if the output's format changed
with the scorer, they fail base on every case, and any head looks better. So each trial also gets base's own grades, and
the sides are compared again on the higher of each trial's two grades. That treats both sides alike.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from statistics import fmean

from msgspec.structs import replace

from trialkit.analysis.baseline_evidence import ResultKey
from trialkit.analysis.manual_grades import without_overrides
from trialkit.analysis.paired.differences import ROUNDING
from trialkit.analysis.running_means import cluster_of
from trialkit.records.cases import Case, Variant
from trialkit.records.comparisons import Confirmation, ScorerChange
from trialkit.records.trial_summaries import TrialSummary, summarize_trial
from trialkit.records.trials import GradedTrial, Job, trial_id
from trialkit.regression.baselines import Baseline
from trialkit.regression.early_stopping import is_sure
from trialkit.regression.interleaving import Both, Sides
from trialkit.regression.regrading import Regrading
from trialkit.runner.coordinator import run_concurrently
from trialkit.runs.session import RunSession
from trialkit.stats.paired import paired_test
from trialkit.values.jsonable import digest
from trialkit.values.text import pluralize

_MOST_PROBES = 20
"""How many of base's failures are graded again to find a change that the scorers' digests miss."""

_CLEAR_DROP = 0.001
"""A drop with a p value under this needs no confirming."""

Values = dict[str, float]
"""A trial's scores by measure, with its pass or fail as `pass_rate`."""


@dataclass
class _Grades:
    """One trial, under head's scorers and under base's. What is unknown is left out."""

    by_head: Values
    by_base: Values
    output: str | None


@dataclass
class _Totals:
    """One measure of one variant, over its cases."""

    base_own: list[float] = field(default_factory=list)
    units: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    hidden: list[str] = field(default_factory=list)


class BaseScorers:
    def __init__(self, baseline: Baseline, base: RunSession, head: RunSession, regrading: Regrading) -> None:
        self._baseline = baseline
        self._base = base
        self._head = head
        self._regrading = regrading
        self._store = head.store
        self._stopping = head.control.stopping

    async def compare(self, evals: list[Both], sides: Sides, confirm: bool) -> list[ScorerChange]:
        changes = []
        for both in evals:
            name = both.head.info.name
            if both.base is None or name in self._baseline.own_grades:
                continue
            if name not in self._baseline.changed_scorers and not await self._scorers_disagree(both):
                continue
            for key, base_variant, head_variant in _paired_variants(both):
                found = await self._compare_variant(both, base_variant, head_variant)
                for change in found:
                    if confirm and change.measure == "pass_rate":
                        change = await self._confirm(change, key, base_variant, sides)
                    changes.append(change)
            if self._stopping():
                self._baseline.gaps[name] = f"{name}: the run stopped before base's own scorers had graded it"
            elif both.watch and "worse" not in both.watch.stops.values() and both.begun < both.head.info.cases:
                self._baseline.gaps[name] = (
                    f"{name}: its scorers changed, so it cannot pass early. Leave out --until-decided."
                )
        if calls := self._regrading.base_judge_calls:
            self._baseline.notes.append(
                f"Base's own scorers made {pluralize(calls, 'model call')}, which the costs shown here leave out."
            )
        return changes

    async def _scorers_disagree(self, both: Both) -> bool:
        """A scorer's digest misses changes to other modules and to data files, so try base's on a few failures."""
        if not self._baseline.setup or not self._baseline.files:
            return False
        briefs = (
            brief
            for place, brief in self._store.trials.iter_summaries(self._base.run.id)
            if place.eval == both.base_index
        )
        free_failures, judged_failures, any_passed = list[str](), list[str](), False
        for brief in briefs:
            any_passed |= brief.status == "passed"
            failures = judged_failures if "judge" in brief.spend else free_failures
            if brief.status == "failed" and len(failures) < _MOST_PROBES:
                failures.append(brief.id)

        # A judge costs money and may disagree with itself, so it is asked again only if it failed all of base.
        probes = set(free_failures if any_passed else free_failures + judged_failures)
        jobs = (job for job in self._base_jobs(both) if job.id in probes)
        for job in islice(jobs, len(probes)):
            result = self._store.trials.get(job.id)
            if result is not None and (await self._grade_at_base(job, result)).get("pass_rate") == 1:
                return True
        return False

    def _base_jobs(self, both: Both) -> Iterator[Job]:
        plan = self._base.plans[both.base_index]
        for case in plan.cases:
            for variant in plan.info.variants:
                yield from _jobs(self._base, both.base_index, case, variant)

    async def _compare_variant(self, both: Both, base_variant: Variant, head_variant: Variant) -> list[ScorerChange]:
        info = self._head.plans[both.index].info
        head_digests = dict(self._store.cases.digests(info.dataset))
        totals: defaultdict[str, _Totals] = defaultdict(_Totals)
        cases = (case for case in self._base.plans[both.base_index].cases if head_digests.get(case.id) == case.digest)

        async def lane() -> None:
            while not self._stopping() and (case := next(cases, None)):
                at_base = await self._grade_base(both, case, base_variant)
                at_head = await self._grade_head(both, case, head_variant, base_variant, at_base)
                _add_case(totals, case.id, cluster_of(case, info.cluster), at_base, at_head)

        await run_concurrently(lane, self._head.concurrency, [])
        return [_summarise(info.name, head_variant, measure, each) for measure, each in totals.items()]

    async def _grade_base(self, both: Both, case: Case, variant: Variant) -> list[_Grades]:
        grades = []
        for job in _jobs(self._base, both.base_index, case, variant):
            result = self._store.trials.get(job.id)
            if result is None or result.trial.ended != "returned":
                continue
            if self._baseline.setup:
                by_base = await self._grade_at_base(job, result)
            else:
                by_base = self._stored_grades(job)
            brief = summarize_trial(result)
            grades.append(_Grades(_values(brief, is_base=True), by_base, brief.output))
        return grades

    async def _grade_head(
        self, both: Both, case: Case, variant: Variant, base_variant: Variant, at_base: list[_Grades]
    ) -> list[_Grades]:
        grades = []
        for job in _jobs(self._head, both.index, case, variant):
            result = self._store.trials.get(job.id)
            if result is None:
                continue
            brief = summarize_trial(result)
            by_head = _values(brief, is_base=False)
            if not by_head:
                continue
            twin = next((each for each in at_base if _same_output(each.output, brief.output)), None)
            if twin is not None:
                by_base = _own_or_passing(twin)
            elif min(by_head.values()) < 1:
                by_base = await self._grade_at_base(replace(job, variant=base_variant), result)
            else:
                by_base = {}  # No grade could be higher.
            grades.append(_Grades(by_head, by_base, brief.output))
        return grades

    async def _grade_at_base(self, job: Job, result: GradedTrial) -> Values:
        graded = await self._regrading.grade_with_base_scorers(job, result)
        if graded is None:
            return {}
        return _values(summarize_trial(graded), is_base=True)

    def _stored_grades(self, job: Job) -> Values:
        stored = self._baseline.stored(job)
        if stored is None:
            return {}
        return _values(summarize_trial(without_overrides(stored)), is_base=True)

    async def _confirm(
        self, change: ScorerChange, variant_key: str, base_variant: Variant, sides: Sides
    ) -> ScorerChange:
        """Run the hidden regressions again, unless the test has already found the drop."""
        if not change.hidden:
            return change
        if change.diff < 0 and change.p < _CLEAR_DROP:
            return replace(change, persists=True)

        async def passes_at_base(job: Job, result: GradedTrial, is_base: bool) -> bool:
            values = await self._grade_at_base(replace(job, variant=base_variant), result)
            # An unknown grade counts against head.
            return values.get("pass_rate", float(is_base)) == 1

        keys = [(change.eval, variant_key, case) for case in change.hidden]
        found: dict[ResultKey, Confirmation] = {}
        await sides.confirm(keys, found, passes_at_base)
        remaining = [key[2] for key in keys if found.get(key) != "flaky"]
        return replace(change, hidden=remaining, persists=bool(remaining))


def _paired_variants(both: Both) -> Iterator[tuple[str, Variant, Variant]]:
    """Yield the key of each of head's variants that pairs, with base's variant and head's."""
    assert both.base
    for key, base_variant in zip(both.keys, both.base.info.variants, strict=True):
        if key in both.head_keys:
            yield key, base_variant, both.head.info.variants[both.head_keys.index(key)]


def _jobs(session: RunSession, eval_index: int, case: Case, variant: Variant) -> Iterator[Job]:
    info = session.plans[eval_index].info
    for repeat in range(info.repeats):
        yield Job(trial_id(session.run.id, info.name, case.id, variant, repeat), info.name, case, variant, repeat)


def _values(brief: TrialSummary, *, is_base: bool) -> Values:
    if not is_sure(brief, is_base=is_base):
        return {}
    return {"pass_rate": float(brief.status == "passed"), **brief.scores}


def _same_output(base: str | None, head: str | None) -> bool:
    """Returning nothing is no evidence that the two sides did the same."""
    return base == head and base not in (None, digest(None))


def _own_or_passing(trial: _Grades) -> Values:
    """A trial of base's that its own scorers could not grade may have passed."""
    return trial.by_base or {"pass_rate": 1.0}


def _add_case(
    totals: defaultdict[str, _Totals], case: str, unit: str, at_base: list[_Grades], at_head: list[_Grades]
) -> None:
    for measure in dict.fromkeys(measure for trial in at_head for measure in trial.by_head):
        bases = [trial for trial in at_base if measure in _own_or_passing(trial)]
        heads = [trial for trial in at_head if measure in trial.by_head]
        if not bases:
            continue
        base_regraded = fmean(trial.by_head.get(measure, 0) for trial in bases)
        base_best = fmean(max(trial.by_head.get(measure, 0), _own_or_passing(trial)[measure]) for trial in bases)
        head_graded = fmean(trial.by_head[measure] for trial in heads)
        head_best = fmean(max(trial.by_head[measure], trial.by_base.get(measure, 0)) for trial in heads)

        total = totals[measure]
        if own := [trial.by_base[measure] for trial in bases if measure in trial.by_base]:
            total.base_own.append(fmean(own))
        total.units[unit].append(head_best - base_best)
        already_visible = head_graded < base_regraded - ROUNDING
        if head_best < base_best - ROUNDING and not already_visible:
            total.hidden.append(case)


def _summarise(eval: str, variant: Variant, measure: str, totals: _Totals) -> ScorerChange:
    units = [(sum(differences), len(differences)) for differences in totals.units.values()]
    cases = sum(size for _, size in units)
    return ScorerChange(
        eval=eval,
        measure=measure,
        head_variant=variant,
        n=cases,
        base_own=fmean(totals.base_own) if totals.base_own else None,
        diff=sum(total for total, _ in units) / cases,
        p=paired_test(units),
        hidden=sorted(totals.hidden),
    )
