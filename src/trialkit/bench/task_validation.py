"""Proves tasks: checks that the reference solution passes the tests, and that doing nothing fails them.

A task that fails its proof cannot tell a good agent from a bad one, so no money is spent on it.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import Context

from trialkit.bench.spec import Benchmark
from trialkit.errors import OutsideError, quote_names
from trialkit.tasks.broken_tests import BrokenTestsCheck
from trialkit.tasks.plan import TaskPlan
from trialkit.tasks.validation import explain_undone_changes, grade_untouched, validate_solution
from trialkit.values.record import Record
from trialkit.values.text import pluralize


class ProofResult(Record):
    """What proving one task showed."""

    error: str = ""
    """Why no agent should attempt the task. Empty if the proof succeeded."""
    doubts: tuple[str, ...] = ()
    """Warnings about the task, which is attempted all the same."""
    solution_failed: bool = False
    """Whether the error is that the reference solution does not pass."""


_proved_in_advance: dict[tuple[str, str], ProofResult] = {}
"""The proofs made before the run, by each task's id and digest. Worker processes make their own."""


class TaskProver:
    """Proves the tasks of one benchmark, either all in advance or each when a trial first needs it."""

    def __init__(self, benchmark: Benchmark) -> None:
        self._options = benchmark.options
        self._checks_doing_nothing = benchmark.options.prove and benchmark.has_models
        self._started: dict[tuple[str, asyncio.AbstractEventLoop], asyncio.Task[ProofResult]] = {}

    @contextmanager
    def prove_in_advance(
        self, selected: Sequence[TaskPlan], concurrency: int, say: Callable[[str], None]
    ) -> Iterator[None]:
        """Prove these tasks now, and keep the results for the trials that run in the block."""
        plans = [plan for plan in selected if self._needs_proof(plan)]
        unsolved = [plan.task.id for plan in plans if not plan.task.has_solution]
        if unsolved:
            names = quote_names(unsolved, 5)
            say(f"With no reference solution, nothing shows that the tests of {names} can pass here.")
        try:
            if plans:
                say(f"Proving {pluralize(len(plans), 'task')} before any model is called.")
                asyncio.run(self._prove_all(plans, concurrency, say))
            yield
        finally:
            _proved_in_advance.clear()

    async def require_proof(self, plan: TaskPlan, *, tolerate_stale_solution: bool = False) -> tuple[str, ...]:
        """Prove a task unless that is done, and return the doubts about it. Raises OutsideError if the proof fails.

        With `tolerate_stale_solution`, a reference solution that fails is only a doubt.
        """
        if not self._needs_proof(plan):
            return ()
        result = _proved_in_advance.get((plan.task.id, plan.task.digest))
        if result is None:
            result = await self._prove_once(plan)
        if result.solution_failed and tolerate_stale_solution:
            return (result.error.splitlines()[0],)
        if result.error:
            raise OutsideError("task", result.error)
        return result.doubts

    def _needs_proof(self, plan: TaskPlan) -> bool:
        checks_solution = plan.task.has_solution and (self._options.prove or plan.needs_validation)
        return plan.task.has_tests and (checks_solution or self._checks_doing_nothing)

    async def _prove_all(self, plans: list[TaskPlan], concurrency: int, say: Callable[[str], None]) -> None:
        queue = iter(plans)

        async def prove_from_queue() -> None:
            for plan in queue:
                try:
                    result = await self._prove(plan)
                except OutsideError:
                    continue  # The task's first trial tries again.
                _proved_in_advance[plan.task.id, plan.task.digest] = result
                if result.error:
                    say(f"No model will attempt {plan.task.id}: {result.error.splitlines()[0]}")
                for doubt in result.doubts:
                    say(f"In doubt: {doubt}")

        await asyncio.gather(*(prove_from_queue() for _ in range(min(concurrency, len(plans)))))

    async def _prove_once(self, plan: TaskPlan) -> ProofResult:
        """The trials of a task all wait for one proof, which goes on even if one of them is cancelled."""
        key = (plan.task.id, asyncio.get_running_loop())
        if key not in self._started:
            # The empty context keeps the proof's commands out of the trace of the trial that happened to start it.
            self._started[key] = asyncio.create_task(self._prove(plan), context=Context())
        try:
            return await asyncio.shield(self._started[key])
        except OutsideError as error:
            self._started.pop(key, None)  # The next trial tries again.
            raise OutsideError(error.source, str(error)) from None

    async def _prove(self, plan: TaskPlan) -> ProofResult:
        """A fault of the task is returned. A fault of the sandbox is raised, because it may be temporary."""
        task = plan.task
        pass_at = self._options.pass_at
        doubts: list[str] = []
        if task.has_solution:
            try:
                solved = await validate_solution(plan)
            except OutsideError as error:
                if error.source != "task":
                    raise
                return ProofResult(error=str(error), solution_failed=True)
            doubts += solved.doubts
            if (solved.reward or 0) < pass_at:
                doubts.append(f"the reference solution of {task.id} itself scores only {solved.reward or 0:g}")
            undone_changes = explain_undone_changes(task, solved, f"the reference solution of {task.id}")
            if undone_changes:
                doubts.append(undone_changes)

        untouched = await grade_untouched(plan) if self._checks_doing_nothing else None
        if untouched is None:
            return ProofResult(doubts=tuple(doubts))
        if untouched.reaches(pass_at):
            problem = f"the tests of {task.id} pass with no work done"
            if task.has_solution:
                return ProofResult(error=f"{problem}. Fix them, or give --no-prove")
            # With no solution to show that work is expected, leaving things alone may be the right answer.
            doubts.append(problem)
        if not task.has_solution:
            doubts += untouched.doubts
            fault = await asyncio.to_thread(BrokenTestsCheck(plan).find_certain_fault, untouched)
            if fault:
                return ProofResult(error=fault)
        return ProofResult(doubts=tuple(doubts))
