"""Grades a comparison with base's own scorers too, where head changed them.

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
from trialkit.analysis.running_means import get_cluster
from trialkit.records.cases import Case, Variant
from trialkit.records.comparisons import Confirmation, ScorerChange
from trialkit.records.trial_summaries import TrialSummary, summarize_trial
from trialkit.records.trials import GradedTrial, Job, trial_id
from trialkit.regression.base_executor import BaseExecutor
from trialkit.regression.baselines import Baseline
from trialkit.regression.early_stopping import has_known_result
from trialkit.regression.interleaving import EvalPair, Interleaver
from trialkit.runner.coordinator import run_concurrently
from trialkit.runs.session import RunSession
from trialkit.stats.paired import paired_test
from trialkit.values.jsonable import digest
from trialkit.values.text import pluralize

_MAX_PROBES = 20
"""How many of base's failures are graded again to find a change that the scorers' digests miss."""

_CLEAR_DROP_P_VALUE = 0.001
"""A drop with a p value under this needs no confirming."""

Scores = dict[str, float]
"""A trial's scores by measure, with its pass or fail as `pass_rate`."""


@dataclass
class _DoubleGrades:
    """One trial's scores from head's scorers and from base's. Unknown scores are left out."""

    by_head: Scores
    by_base: Scores
    output: str | None
    """A digest of the trial's output."""


@dataclass
class _Totals:
    """One measure of one variant, over its cases."""

    base_own: list[float] = field(default_factory=list)
    """Base's mean on each case, under its own scorers."""
    units: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """Head minus base on each case, by cluster, using the higher of each trial's two grades."""
    hidden: list[str] = field(default_factory=list)
    """The cases that regressed, though head's scorers alone do not show it."""


class BaseScorers:
    """Looks for regressions that a change to the scorers would hide."""

    def __init__(self, baseline: Baseline, base: RunSession, head: RunSession, base_executor: BaseExecutor) -> None:
        self._baseline = baseline
        self._base = base
        self._head = head
        self._base_executor = base_executor
        self._store = head.store
        self._is_stopping = head.control.stopping

    async def compare(self, pairs: list[EvalPair], interleaver: Interleaver, confirm: bool) -> list[ScorerChange]:
        """Compare each eval whose scorers changed again. With `confirm`, hidden regressions are also run again."""
        changes = []
        for pair in pairs:
            if not await self._scorers_changed(pair):
                continue
            for variant_key, base_variant, head_variant in _paired_variants(pair):
                for change in await self._compare_variant(pair, base_variant, head_variant):
                    if confirm and change.measure == "pass_rate":
                        change = await self._confirm(change, variant_key, base_variant, interleaver)
                    changes.append(change)
            self._block_pass_if_partly_graded(pair)

        judge_calls = self._base_executor.base_judge_calls
        if judge_calls:
            self._baseline.notes.append(
                f"Base's own scorers made {pluralize(judge_calls, 'model call')}, which the costs shown here leave out."
            )
        return changes

    def _block_pass_if_partly_graded(self, pair: EvalPair) -> None:
        """Withhold a pass from an eval if base's scorers did not grade all of its trials."""
        name = pair.name
        if self._is_stopping():
            self._baseline.gaps[name] = f"{name}: the run stopped before base's own scorers had graded it"
        elif pair.stopper and pair.has_unstarted_cases and "worse" not in pair.stopper.verdicts.values():
            self._baseline.gaps[name] = (
                f"{name}: its scorers changed, so it cannot pass early. Leave out --until-decided."
            )

    async def _scorers_changed(self, pair: EvalPair) -> bool:
        if pair.base is None or pair.name in self._baseline.self_graded_evals:
            return False
        if pair.name in self._baseline.evals_with_changed_scorers:
            return True
        if not self._baseline.worker_setup or not self._baseline.changed_files:
            return False

        # A scorer's digest misses changes to other modules and to data files, so try base's scorers on a few failures.
        probe_ids = self._choose_probes(pair)
        jobs = (job for job in self._base_jobs(pair) if job.id in probe_ids)
        for job in islice(jobs, len(probe_ids)):
            result = self._store.trials.get(job.id)
            if result is None:
                continue
            scores = await self._grade_with_base_scorers(job, result)
            if scores.get("pass_rate") == 1:
                return True
        return False

    def _choose_probes(self, pair: EvalPair) -> set[str]:
        """Return the ids of a few of base's trials that failed head's scorers."""
        code_scored_failures: list[str] = []
        judged_failures: list[str] = []
        any_passed = False
        for key, summary in self._store.trials.iter_summaries(self._base.run.id):
            if key.eval != pair.base_index:
                continue
            if summary.status == "passed":
                any_passed = True
            failures = judged_failures if "judge" in summary.spend else code_scored_failures
            if summary.status == "failed" and len(failures) < _MAX_PROBES:
                failures.append(summary.id)

        # A judge costs money and may disagree with itself, so it is asked again only if it failed all of base.
        if any_passed:
            return set(code_scored_failures)
        return {*code_scored_failures, *judged_failures}

    def _base_jobs(self, pair: EvalPair) -> Iterator[Job]:
        plan = self._base.plans[pair.base_index]
        for case in plan.cases:
            for variant in plan.info.variants:
                yield from _jobs(self._base, pair.base_index, case, variant)

    async def _compare_variant(
        self, pair: EvalPair, base_variant: Variant, head_variant: Variant
    ) -> list[ScorerChange]:
        info = self._head.plans[pair.head_index].info
        head_digests = dict(self._store.cases.digests(info.dataset))
        totals: defaultdict[str, _Totals] = defaultdict(_Totals)
        cases = (case for case in self._base.plans[pair.base_index].cases if head_digests.get(case.id) == case.digest)

        async def work() -> None:
            while not self._is_stopping():
                case = next(cases, None)
                if case is None:
                    return
                at_base = await self._grade_base_trials(pair, case, base_variant)
                at_head = await self._grade_head_trials(pair, case, head_variant, base_variant, at_base)
                _add_case(totals, case.id, get_cluster(case, info.cluster), at_base, at_head)

        await run_concurrently(work, self._head.concurrency, [])
        return [_summarize_change(info.name, head_variant, measure, each) for measure, each in totals.items()]

    async def _grade_base_trials(self, pair: EvalPair, case: Case, variant: Variant) -> list[_DoubleGrades]:
        grades = []
        for job in _jobs(self._base, pair.base_index, case, variant):
            result = self._store.trials.get(job.id)
            if result is None or result.trial.ended != "returned":
                continue
            if self._baseline.worker_setup:
                by_base = await self._grade_with_base_scorers(job, result)
            else:
                by_base = self._stored_grades(job)
            summary = summarize_trial(result)
            grades.append(_DoubleGrades(_known_scores(summary, is_base=True), by_base, summary.output))
        return grades

    async def _grade_head_trials(
        self, pair: EvalPair, case: Case, variant: Variant, base_variant: Variant, at_base: list[_DoubleGrades]
    ) -> list[_DoubleGrades]:
        grades = []
        for job in _jobs(self._head, pair.head_index, case, variant):
            result = self._store.trials.get(job.id)
            if result is None:
                continue
            summary = summarize_trial(result)
            by_head = _known_scores(summary, is_base=False)
            if not by_head:
                continue
            same_output = next((each for each in at_base if _same_output(each.output, summary.output)), None)
            if same_output is not None:
                by_base = _base_scores_or_pass(same_output)
            elif min(by_head.values()) < 1:
                by_base = await self._grade_with_base_scorers(replace(job, variant=base_variant), result)
            else:
                by_base = {}  # No grade could be higher.
            grades.append(_DoubleGrades(by_head, by_base, summary.output))
        return grades

    async def _grade_with_base_scorers(self, job: Job, result: GradedTrial) -> Scores:
        graded = await self._base_executor.grade_with_base_scorers(job, result)
        if graded is None:
            return {}
        return _known_scores(summarize_trial(graded), is_base=True)

    def _stored_grades(self, job: Job) -> Scores:
        """A stored base has no scorers to run, but its trials still have the grades that they gave."""
        stored = self._baseline.find_stored_trial(job)
        if stored is None:
            return {}
        return _known_scores(summarize_trial(without_overrides(stored)), is_base=True)

    async def _confirm(
        self, change: ScorerChange, variant_key: str, base_variant: Variant, interleaver: Interleaver
    ) -> ScorerChange:
        """Run the hidden regressions again, unless the test has already found the drop."""
        if not change.hidden:
            return change
        if change.diff < 0 and change.p < _CLEAR_DROP_P_VALUE:
            return replace(change, persists=True)

        async def passes_base_scorers(job: Job, result: GradedTrial, is_base: bool) -> bool:
            values = await self._grade_with_base_scorers(replace(job, variant=base_variant), result)
            # An unknown grade counts against head.
            return values.get("pass_rate", float(is_base)) == 1

        keys = [(change.eval, variant_key, case) for case in change.hidden]
        found: dict[ResultKey, Confirmation] = {}
        await interleaver.confirm(keys, found, passes_base_scorers)
        remaining = [case for case in change.hidden if found.get((change.eval, variant_key, case)) != "flaky"]
        return replace(change, hidden=remaining, persists=bool(remaining))


def _paired_variants(pair: EvalPair) -> Iterator[tuple[str, Variant, Variant]]:
    """Yield the key of each of head's variants that pairs, with base's variant and head's."""
    assert pair.base
    for key, base_variant in zip(pair.base_variant_keys, pair.base.info.variants, strict=True):
        if key in pair.head_variant_keys:
            yield key, base_variant, pair.head.info.variants[pair.head_variant_keys.index(key)]


def _jobs(session: RunSession, eval_index: int, case: Case, variant: Variant) -> Iterator[Job]:
    info = session.plans[eval_index].info
    for repeat in range(info.repeats):
        yield Job(trial_id(session.run.id, info.name, case.id, variant, repeat), info.name, case, variant, repeat)


def _known_scores(summary: TrialSummary, *, is_base: bool) -> Scores:
    if not has_known_result(summary, is_base=is_base):
        return {}
    return {"pass_rate": float(summary.status == "passed"), **summary.scores}


def _same_output(base: str | None, head: str | None) -> bool:
    """Whether two output digests match. Two functions that both returned None may have done different things."""
    return base == head and base not in (None, digest(None))


def _base_scores_or_pass(trial: _DoubleGrades) -> Scores:
    """If base's scorers could not grade base's trial, assume that it passed, so that no regression is hidden."""
    return trial.by_base or {"pass_rate": 1.0}


def _add_case(
    totals: defaultdict[str, _Totals], case: str, unit: str, at_base: list[_DoubleGrades], at_head: list[_DoubleGrades]
) -> None:
    """Add one case's repeats on both sides to the totals of each measure."""
    for measure in dict.fromkeys(measure for trial in at_head for measure in trial.by_head):
        bases = [trial for trial in at_base if measure in _base_scores_or_pass(trial)]
        heads = [trial for trial in at_head if measure in trial.by_head]
        if not bases:
            continue
        base_regraded = fmean(trial.by_head.get(measure, 0) for trial in bases)
        base_best = fmean(max(trial.by_head.get(measure, 0), _base_scores_or_pass(trial)[measure]) for trial in bases)
        head_graded = fmean(trial.by_head[measure] for trial in heads)
        head_best = fmean(max(trial.by_head[measure], trial.by_base.get(measure, 0)) for trial in heads)

        total = totals[measure]
        own_scores = [trial.by_base[measure] for trial in bases if measure in trial.by_base]
        if own_scores:
            total.base_own.append(fmean(own_scores))
        total.units[unit].append(head_best - base_best)
        already_visible = head_graded < base_regraded - ROUNDING
        if head_best < base_best - ROUNDING and not already_visible:
            total.hidden.append(case)


def _summarize_change(eval: str, variant: Variant, measure: str, totals: _Totals) -> ScorerChange:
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
