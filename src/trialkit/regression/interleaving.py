"""Runs the trials of head and base interleaved, so that a slow provider or an interruption affects both alike."""

from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Any, NamedTuple

from msgspec.structs import replace

from trialkit.analysis.baseline_evidence import ResultKey
from trialkit.records.cases import Case
from trialkit.records.comparisons import ComparisonVerdict, Confirmation
from trialkit.records.spans import Purpose
from trialkit.records.trial_summaries import TrialSummary, summarize_trial
from trialkit.records.trials import GradedTrial, Job, trial_id
from trialkit.regression.early_stopping import EarlyStopper, Unit, has_known_result, iter_units
from trialkit.runner.coordinator import Coordinator, run_concurrently
from trialkit.runs.planning import EvalPlan
from trialkit.runs.resume import ResumeOptions, remaining_job
from trialkit.runs.session import RunSession
from trialkit.stats.confirming import classify_rounds, rounds_to_confirm
from trialkit.store.trials import TrialKey
from trialkit.values.jsonable import canonical_json

_MAX_ERRORED_ROUNDS = 3
"""How many confirmation rounds of a case may be lost to errors before it is left unconfirmed."""

SecondGrader = Callable[[Job, GradedTrial, bool], Awaitable[bool]]
"""Says whether a trial that failed head's scorers passes others. Its last argument is whether the trial is base's."""


@dataclass
class Side:
    """Runs the trials of either base or head."""

    session: RunSession
    coordinator: Coordinator
    resume: ResumeOptions | None
    """None for a new run."""

    @property
    def is_base(self) -> bool:
        return bool(self.session.run.base_of)

    async def run_trial(
        self,
        key: TrialKey,
        case: Case,
        repeat: int,
        purpose: Purpose = "system",
        second_grader: SecondGrader | None = None,
    ) -> TrialSummary:
        """Run a trial, unless a resumed run already has it. A failure that `second_grader` passes counts as a pass."""
        store = self.session.store
        plan = self.session.plans[key.eval]
        variant = plan.info.variants[key.variant]
        job_id = trial_id(self.session.run.id, plan.info.name, case.id, variant, repeat, purpose)
        job = Job(job_id, plan.info.name, case, variant, repeat, purpose)

        job_to_run: Job | None = job
        if self.resume is not None:
            job_to_run = remaining_job(store, plan, job, self.resume.retry_errors)
        result: GradedTrial | None
        if job_to_run is not None:
            result = await self.coordinator.run_job(key, job_to_run)
        elif second_grader is None:
            return store.trials.get_summary(job_id) or TrialSummary(job_id)
        else:
            result = store.trials.get(job_id)
        if result is None:
            return TrialSummary(job_id)

        summary = summarize_trial(result)
        if summary.status == "failed" and second_grader and await second_grader(job, result, self.is_base):
            return replace(summary, status="passed")
        return summary


class _PendingTrial(NamedTuple):
    side: Side
    key: TrialKey
    case: Case
    repeat: int
    unit: Unit
    results: list[TrialSummary]
    """The list to append the trial's summary to."""


class EvalPair:
    """One eval's plans at head and, unless the eval is new, at base."""

    def __init__(self, head_index: int, head: EvalPlan, base_plans: Sequence[EvalPlan]) -> None:
        self.name = head.info.name
        self.head = head
        self.head_index = head_index
        self.base: EvalPlan | None = None
        self.base_index = -1
        for index, plan in enumerate(base_plans):
            if plan.info.name == self.name:
                self.base = plan
                self.base_index = index

        # A variant's key is its canonical JSON. Variants with the same key are compared with each other.
        self.head_variant_keys = _variant_keys(head)
        self.base_variant_keys = _variant_keys(self.base) if self.base else []
        if len(self.base_variant_keys) == len(self.head_variant_keys) == 1:
            self.base_variant_keys = self.head_variant_keys  # Two sole variants pair whatever their labels.

        self.head_cases_started = 0
        self.base_cases_started = 0
        self.stopper: EarlyStopper | None = None

    @property
    def paired_variants(self) -> int:
        return len(set(self.base_variant_keys) & set(self.head_variant_keys))

    @property
    def has_unstarted_cases(self) -> bool:
        return self.head_cases_started < self.head.info.cases

    def iter_trials_by_unit(self, base: Side, head: Side) -> Iterator[list[_PendingTrial]]:
        """Yield both sides' trials for one unit at a time, until the eval is decided."""
        # Base's cases are head's, or some of them in the same order, so the two lists are walked together.
        base_cases = iter(self.base.cases if self.base and self.paired_variants else ())
        base_case = next(base_cases, None)
        for cases in iter_units(self.head):
            if self.stopper and self.stopper.verdicts:
                return
            unit = Unit()
            trials: list[_PendingTrial] = []
            for position, case in cases:
                if base_case is not None and base_case.id == case.id:
                    # A stored run may have another version of the case. An imported one has no digest.
                    is_comparable = base_case.digest in (case.digest, "")
                    trials.extend(self._case_trials(base, base_case, self.base_cases_started, unit, is_comparable))
                    self.base_cases_started += 1
                    base_case = next(base_cases, None)
                trials.extend(self._case_trials(head, case, position, unit, is_comparable=True))
            self.head_cases_started += len(cases)
            unit.unfinished_trials = len(trials)
            if self.stopper:
                self.stopper.add_unit(unit)
            yield trials

    def _case_trials(
        self, side: Side, case: Case, position: int, unit: Unit, is_comparable: bool
    ) -> Iterator[_PendingTrial]:
        eval_index = self.base_index if side.is_base else self.head_index
        variant_keys = self.base_variant_keys if side.is_base else self.head_variant_keys
        for repeat in range(side.session.plans[eval_index].info.repeats):
            for variant_index, variant_key in enumerate(variant_keys):
                results: list[TrialSummary] = []
                if is_comparable:
                    case_results = unit.results[variant_key, case.id]
                    results = case_results.base if side.is_base else case_results.head
                yield _PendingTrial(side, TrialKey(eval_index, variant_index, position), case, repeat, unit, results)


def _variant_keys(plan: EvalPlan) -> list[str]:
    return [canonical_json(variant) for variant in plan.info.variants]


class _Suspect(NamedTuple):
    """A case that seems to have regressed in one variant."""

    pair: EvalPair
    variant_key: str
    position: int
    case: Case


class Interleaver:
    """Runs both sides' trials within one limit on concurrency."""

    def __init__(self, base: Side, head: Side, pairs: Sequence[EvalPair]) -> None:
        self._base = base
        self._head = head
        self._pairs = pairs
        self._stoppers = [pair.stopper for pair in pairs if pair.stopper]
        self._is_stopping = head.session.control.stopping

    async def run_trials(self) -> None:
        trials = self._iter_trials()

        async def work() -> None:
            while not self._is_stopping():
                trial = next(trials, None)
                if trial is None:
                    return
                trial.results.append(await trial.side.run_trial(trial.key, trial.case, trial.repeat))
                trial.unit.unfinished_trials -= 1
                if trial.unit.unfinished_trials == 0:
                    self._update_stoppers()

        await self._run_concurrently(work)

    def _iter_trials(self) -> Iterator[_PendingTrial]:
        streams = [pair.iter_trials_by_unit(self._base, self._head) for pair in self._pairs]
        if not self._stoppers:
            for unit_trials in chain(*streams):
                yield from unit_trials
            return
        # The evals take turns, so that it is soon known how many measures are gated in all.
        for turn in zip_longest(*streams):
            for unit_trials in turn:
                yield from unit_trials or ()

    def _update_stoppers(self) -> None:
        for stopper in self._stoppers:
            other_tests = sum(other.test_count for other in self._stoppers if other is not stopper)
            stopper.read_finished_units(other_tests)

    async def confirm(
        self,
        regressed: Sequence[ResultKey],
        verdicts: dict[ResultKey, Confirmation],
        second_grader: SecondGrader | None = None,
    ) -> None:
        """Run each case again on both sides, until it is known to be broken or flaky.

        Each verdict goes into `verdicts` as soon as it is known, so that an interrupted run keeps it.
        """
        rounds_needed = rounds_to_confirm(len(regressed))
        suspects = self._iter_suspects(set(regressed))

        async def work() -> None:
            while not self._is_stopping():
                suspect = next(suspects, None)
                if suspect is None:
                    return
                verdict = await self._confirm_case(suspect, rounds_needed, second_grader)
                if verdict:
                    verdicts[suspect.pair.name, suspect.variant_key, suspect.case.id] = verdict

        await self._run_concurrently(work)

    def _iter_suspects(self, keys: set[ResultKey]) -> Iterator[_Suspect]:
        for pair in self._pairs:
            for position, case in enumerate(pair.head.cases):
                for variant_key in pair.head_variant_keys:
                    if (pair.name, variant_key, case.id) in keys:
                        yield _Suspect(pair, variant_key, position, case)

    async def _confirm_case(
        self, suspect: _Suspect, rounds_needed: int, second_grader: SecondGrader | None
    ) -> Confirmation | None:
        pair, variant_key, position, case = suspect
        head_key = TrialKey(pair.head_index, pair.head_variant_keys.index(variant_key), position)
        base_key = TrialKey(pair.base_index, pair.base_variant_keys.index(variant_key), position)
        rounds: list[tuple[bool, bool]] = []  # Whether base passed, and whether head did.

        # The repeat numbers continue from the run's own, because some evals use `trial.repeat` as a seed.
        first_repeat = pair.head.info.repeats
        for repeat in range(first_repeat, first_repeat + rounds_needed + _MAX_ERRORED_ROUNDS):
            if self._is_stopping():
                break
            head = await self._head.run_trial(head_key, case, repeat, "confirmation", second_grader)
            if head.status == "passed":
                return "flaky"
            if has_known_result(head, is_base=False):
                base = await self._base.run_trial(base_key, case, repeat, "confirmation", second_grader)
                if has_known_result(base, is_base=True):
                    rounds.append((base.status == "passed", False))
            verdict = classify_rounds(rounds, rounds_needed)
            if verdict:
                return verdict
        return None

    async def _run_concurrently(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        await run_concurrently(work, self._head.session.concurrency, [self._base.coordinator, self._head.coordinator])


def early_verdicts(pairs: Sequence[EvalPair]) -> dict[ResultKey, ComparisonVerdict]:
    """Return the verdicts that stopped evals early. An eval that started all its cases gets the ordinary test."""
    verdicts = {}
    for pair in pairs:
        if pair.stopper and pair.has_unstarted_cases:
            for (variant_key, measure), verdict in pair.stopper.verdicts.items():
                verdicts[pair.name, variant_key, measure] = verdict
    return verdicts
