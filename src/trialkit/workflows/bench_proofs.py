"""Runs each task's reference solution once, so that no money is spent on a task that cannot be solved here."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import Context

from trialkit.core.errors import OutsideError, listing
from trialkit.core.text import counted
from trialkit.tasks.oracle import prove
from trialkit.tasks.plan import Plan

_beforehand: dict[tuple[str, str], float | str] = {}
"""By a task's id and digest, its solution's reward or what is wrong. It reaches no worker, which proves its own."""


def wants_proof(plan: Plan, asked: bool) -> bool:
    return plan.task.has_tests and plan.task.has_solution and (asked or plan.needs_proof)


async def _verdict(plan: Plan) -> float | str:
    """A fault of the sandbox is raised instead, since it may pass."""
    try:
        return (await prove(plan)).reward or 0
    except OutsideError as error:
        if error.source != "task":
            raise
        return str(error)


@contextmanager
def proven_first(selected: Sequence[Plan], asked: bool, concurrency: int, say: Callable[[str], None]) -> Iterator[None]:
    """Prove these tasks now, for the trials that run in the block."""
    plans = [plan for plan in selected if wants_proof(plan, asked)]
    if asked and (unproved := [p.task.id for p in selected if p.task.has_tests and not p.task.has_solution]):
        say(f"With no reference solution, nothing shows that the tests of {listing(unproved, 5)} can pass here.")

    async def work(left: Iterator[Plan]) -> None:
        for plan in left:
            with suppress(OutsideError):  # Its first trial tries again.
                verdict = _beforehand[plan.task.id, plan.task.digest] = await _verdict(plan)
                if isinstance(verdict, str):
                    say(f"No model will attempt {plan.task.id}: {verdict.splitlines()[0]}")

    async def prove_all() -> None:
        left = iter(plans)
        await asyncio.gather(*(work(left) for _ in range(min(concurrency, len(plans)))))

    try:
        if plans:
            say(f"Proving {counted(len(plans), 'task')} by running the reference solution, before any model is called.")
            asyncio.run(prove_all())
        yield
    finally:
        _beforehand.clear()


class Proofs:
    """What trials ask. A task that was not proved beforehand is proved for the first of them."""

    def __init__(self) -> None:
        self._begun: dict[tuple[str, object], asyncio.Task[float | str]] = {}

    async def reward(self, plan: Plan) -> float:
        """That of the reference solution. Raises OutsideError if it does not solve the task."""
        if (verdict := _beforehand.get((plan.task.id, plan.task.digest))) is None:
            if (key := (plan.task.id, asyncio.get_running_loop())) not in self._begun:
                # It belongs to no trial, so its commands are in no trace.
                self._begun[key] = asyncio.create_task(_verdict(plan), context=Context())
            try:
                verdict = await asyncio.shield(self._begun[key])
            except OutsideError as error:
                self._begun.pop(key, None)
                raise OutsideError(error.source, str(error)) from None
        if isinstance(verdict, str):
            raise OutsideError("task", verdict)
        return verdict
