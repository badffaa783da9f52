"""Gives out the jobs of head and base together, so that a provider's slow minute or a stop falls on both alike."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

from msgspec.structs import replace

from trialkit.analysis.baseline_evidence import ResultKey
from trialkit.records.cases import Case
from trialkit.records.comparisons import ComparisonVerdict, Confirmation
from trialkit.records.spans import Purpose
from trialkit.records.trial_summaries import TrialSummary, summarize_trial
from trialkit.records.trials import GradedTrial, Job, trial_id
from trialkit.regression.early_stopping import Unit, Watch, is_sure, units_of
from trialkit.runner.coordinator import Coordinator, run_concurrently
from trialkit.runs.planning import EvalPlan
from trialkit.runs.resume import remaining_job
from trialkit.runs.session import RunSession
from trialkit.stats.confirming import classify_rounds, rounds_to_confirm
from trialkit.store.trials import TrialKey
from trialkit.values.jsonable import canonical_json

_SPOILT_ROUNDS = 3  # Rounds with an outside error, after which a case is given up on.

SecondGrader = Callable[[Job, GradedTrial, bool], Awaitable[bool]]
"""Says whether a trial that failed head's scorers passes others. Its last argument is whether the trial is base's."""


@dataclass
class Side:
    session: RunSession
    coordinator: Coordinator
    retry_errors: bool | None
    """None, unless the run is resumed."""

    async def trial(
        self, place: TrialKey, case: Case, repeat: int, purpose: Purpose = "system", second: SecondGrader | None = None
    ) -> TrialSummary:
        """Run a trial, unless it is stored already. A failure that the `second` grader passes reads as a pass."""
        store, plan = self.session.store, self.session.plans[place.eval]
        name, variant = plan.info.name, plan.info.variants[place.variant]
        id = trial_id(self.session.run.id, name, case.id, variant, repeat, purpose)
        job = Job(id, name, case, variant, repeat, purpose)
        due = job if self.retry_errors is None else remaining_job(store, plan, job, self.retry_errors)
        if due is None and second is None:
            return store.trials.get_summary(id) or TrialSummary(id)
        result = await self.coordinator.run_job(place, due) if due else store.trials.get(id)
        if result is None:
            return TrialSummary(id)
        brief = summarize_trial(result)
        if second and brief.status == "failed" and await second(job, result, bool(self.session.run.base_of)):
            return replace(brief, status="passed")
        return brief


class Task(NamedTuple):
    side: Side
    place: TrialKey
    case: Case
    repeat: int
    unit: Unit
    briefs: list[TrialSummary]
    """Where its result is read from."""


class Both:
    """One eval, on head's side and, unless it is new, on base's."""

    def __init__(self, index: int, head: EvalPlan, bases: Sequence[EvalPlan]) -> None:
        self.index, self.head = index, head
        self.base_index = next((at for at, each in enumerate(bases) if each.info.name == head.info.name), -1)
        self.base = bases[self.base_index] if self.base_index >= 0 else None
        heads, before = (
            [canonical_json(each) for each in plan.info.variants] if plan else [] for plan in (head, self.base)
        )
        self.keys = heads if len(before) == len(heads) == 1 else before
        """For each of base's variants, the key of head's that it pairs with, if one does."""
        self.head_keys = heads
        self.begun = self.base_begun = 0
        """How many cases have been given out."""
        self.watch: Watch | None = None

    @property
    def pairs(self) -> int:
        return len(set(self.keys) & set(self.head_keys))

    def units(self, base: Side, head: Side) -> Iterator[list[Task]]:
        """Base's cases are head's, or some of them in the same order."""
        of_base = iter(self.base.cases if self.base and self.pairs else ())
        upcoming = next(of_base, None)
        for cases in units_of(self.head):
            if self.watch and self.watch.stops:
                return
            unit, tasks = Unit(), list[Task]()
            for position, case in cases:
                if upcoming and upcoming.id == case.id:
                    tasks += self._tasks(base, upcoming, self.base_begun, unit, upcoming.digest in (case.digest, ""))
                    upcoming, self.base_begun = next(of_base, None), self.base_begun + 1
                tasks += self._tasks(head, case, position, unit, True)
            self.begun, unit.left = self.begun + len(cases), len(tasks)
            if self.watch:
                self.watch.begin(unit)
            yield tasks

    def _tasks(self, side: Side, case: Case, position: int, unit: Unit, pairs: bool) -> Iterator[Task]:
        is_head = not side.session.run.base_of
        index, keys = (self.index, self.head_keys) if is_head else (self.base_index, self.keys)
        for repeat in range(side.session.plans[index].info.repeats):
            for at, key in enumerate(keys):
                briefs = unit.briefs[key, case.id][is_head] if pairs else []
                yield Task(side, TrialKey(index, at, position), case, repeat, unit, briefs)


class Sides:
    def __init__(self, base: Side, head: Side, evals: Sequence[Both]) -> None:
        self._base, self._head = base, head
        self._evals = evals
        self._stopping = head.session.control.stopping

    async def run(self) -> None:
        streams = [each.units(self._base, self._head) for each in self._evals]
        watches = [each.watch for each in self._evals if each.watch]
        # Watched evals take turns, so that it is soon known how many measures are gated in all.
        turns = zip_longest(*streams) if watches else streams
        tasks = (task for turn in turns for unit in turn for task in unit or ())

        async def lane() -> None:
            while not self._stopping() and (task := next(tasks, None)):
                task.briefs.append(await task.side.trial(task.place, task.case, task.repeat))
                task.unit.left -= 1
                for watch in watches if not task.unit.left else ():
                    watch.read(sum(other.gated for other in watches if other is not watch))

        await run_concurrently(lane, self._head.session.concurrency, [self._base.coordinator, self._head.coordinator])

    async def confirm(
        self, regressed: Sequence[ResultKey], found: dict[ResultKey, Confirmation], second: SecondGrader | None = None
    ) -> None:
        """Run both sides of each case again, until it is known to be broken or flaky. Verdicts go into `found`."""
        needed, wanted = rounds_to_confirm(len(regressed)), set(regressed)
        cases = (
            (both, key, position, case)
            for both in self._evals
            for position, case in enumerate(both.head.cases)
            for key in both.head_keys
            if (both.head.info.name, key, case.id) in wanted
        )

        async def lane() -> None:
            while not self._stopping() and (item := next(cases, None)):
                if verdict := await self._rounds(*item, needed, second):
                    found[item[0].head.info.name, item[1], item[3].id] = verdict

        await run_concurrently(lane, self._head.session.concurrency, [self._base.coordinator, self._head.coordinator])

    async def _rounds(
        self, both: Both, key: str, position: int, case: Case, needed: int, second: SecondGrader | None
    ) -> Confirmation | None:
        at_head = TrialKey(both.index, both.head_keys.index(key), position)
        at_base = TrialKey(both.base_index, both.keys.index(key), position)
        rounds, first = list[tuple[bool, bool]](), both.head.info.repeats
        # The repeats go on counting, for the sake of evals that seed with `trial.repeat`.
        for repeat in range(first, first + needed + _SPOILT_ROUNDS):
            if self._stopping():
                break
            head = await self._head.trial(at_head, case, repeat, "confirmation", second)
            if head.status == "passed":
                return "flaky"
            if is_sure(head, is_base=False):
                base = await self._base.trial(at_base, case, repeat, "confirmation", second)
                rounds += [(base.status == "passed", False)] * is_sure(base, is_base=True)
            if verdict := classify_rounds(rounds, needed):
                return verdict
        return None


def stops_of(evals: Sequence[Both]) -> dict[ResultKey, ComparisonVerdict]:
    """The verdicts that ended evals. At the last unit nothing was saved, and the ordinary test applies."""
    return {
        (each.head.info.name, *key): verdict
        for each in evals
        if each.watch and each.begun < each.head.info.cases
        for key, verdict in each.watch.stops.items()
    }
