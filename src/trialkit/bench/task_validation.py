"""Tries each task with its reference solution and with no work, so that no money is spent on one that shows nothing."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import Context

from trialkit.bench.spec import Benchmark
from trialkit.errors import OutsideError, quote_names
from trialkit.tasks.plan import TaskPlan
from trialkit.tasks.validation import passes_untouched, validate_solution
from trialkit.values.record import Record
from trialkit.values.text import pluralize


class Verdict(Record):
    fault: str = ""
    """Why no agent should attempt the task."""
    doubts: tuple[str, ...] = ()


_beforehand: dict[tuple[str, str], Verdict] = {}
"""By a task's id and digest. It reaches no worker, which proves its own."""


class Proofs:
    def __init__(self, benchmark: Benchmark) -> None:
        self._options = benchmark.options
        self._tries_nothing = benchmark.options.prove and benchmark.has_models
        self._begun: dict[tuple[str, object], asyncio.Task[Verdict]] = {}

    @contextmanager
    def made_first(self, selected: Sequence[TaskPlan], concurrency: int, say: Callable[[str], None]) -> Iterator[None]:
        """Prove these tasks now, for the trials that run in the block."""
        plans = [plan for plan in selected if self._wanted(plan)]

        async def work(left: Iterator[TaskPlan]) -> None:
            for plan in left:
                with suppress(OutsideError):  # Its first trial tries again.
                    verdict = _beforehand[plan.task.id, plan.task.digest] = await self._verdict(plan)
                    if verdict.fault:
                        say(f"No model will attempt {plan.task.id}: {verdict.fault.splitlines()[0]}")
                    for doubt in verdict.doubts:
                        say(f"In doubt: {doubt}")

        async def prove_all() -> None:
            left = iter(plans)
            await asyncio.gather(*(work(left) for _ in range(min(concurrency, len(plans)))))

        if unsolved := [plan.task.id for plan in plans if not plan.task.has_solution]:
            say(
                f"With no reference solution, nothing shows that the tests of {quote_names(unsolved, 5)} can pass here."
            )
        try:
            if plans:
                say(f"Proving {pluralize(len(plans), 'task')} before any model is called.")
                asyncio.run(prove_all())
            yield
        finally:
            _beforehand.clear()

    async def doubts(self, plan: TaskPlan) -> tuple[str, ...]:
        """For a trial, which proves its task if none has yet. Raises OutsideError if the task fails its proof."""
        if not self._wanted(plan):
            return ()
        if (verdict := _beforehand.get((plan.task.id, plan.task.digest))) is None:
            if (key := (plan.task.id, asyncio.get_running_loop())) not in self._begun:
                # It belongs to no trial, so its commands are in no trace.
                self._begun[key] = asyncio.create_task(self._verdict(plan), context=Context())
            try:
                verdict = await asyncio.shield(self._begun[key])
            except OutsideError as error:
                self._begun.pop(key, None)
                raise OutsideError(error.source, str(error)) from None
        if verdict.fault:
            raise OutsideError("task", verdict.fault)
        return verdict.doubts

    def _wanted(self, plan: TaskPlan) -> bool:
        solvable = plan.task.has_solution and (self._options.prove or plan.needs_validation)
        return plan.task.has_tests and (solvable or self._tries_nothing)

    async def _verdict(self, plan: TaskPlan) -> Verdict:
        """A fault of the sandbox is raised instead, since it may pass."""
        task, pass_at = plan.task, self._options.pass_at
        try:
            best = ((await validate_solution(plan)).reward or 0) if task.has_solution else 1
        except OutsideError as error:
            if error.source != "task":
                raise
            return Verdict(str(error))
        if self._tries_nothing and await passes_untouched(plan, pass_at):
            idle = f"the tests of {task.id} pass with no work done"
            # With no solution to show that work is expected, leaving things alone may be the right answer.
            return Verdict(f"{idle}. Mend them, or give --no-prove") if task.has_solution else Verdict(doubts=(idle,))
        short = f"the reference solution of {task.id} itself scores only {best:g}"
        return Verdict(doubts=(short,) if best < pass_at else ())
