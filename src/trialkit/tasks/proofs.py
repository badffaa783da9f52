"""What proves a task: its reference solution passes, and an untouched workspace does not."""

import asyncio
import re

from trialkit.core.errors import OutsideError
from trialkit.core.text import clip_middle
from trialkit.sandbox.session import Ran, Sandbox
from trialkit.tasks.attempt import Outcome, attempt
from trialkit.tasks.plan import Plan, variables
from trialkit.tasks.task import Task
from trialkit.tasks.verifier import upload


class Oracle:
    """The work of one attempt, which runs each step's solution/solve.sh in turn."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self.ran: list[Ran | None] = []
        """For each step so far. None if it was stopped."""

    async def __call__(self, instruction: str, sandbox: Sandbox) -> None:
        task = self._task
        if (solution := task.steps[len(self.ran)].solution) is None:
            raise OutsideError("task", f"{task.id} has no reference solution: write solution/solve.sh")
        self.ran.append(None)
        await upload(sandbox, (solution,), "/solution")
        env = {"SOLUTION": sandbox.path("/solution")} | variables(task, task.solution_env)
        self.ran[-1] = await sandbox.run('"$SOLUTION"/solve.sh', 0, env=env)  # The attempt has the time limit.


async def prove(plan: Plan) -> Outcome:
    """Run the reference solution. If that earns nothing the task is broken, here at least: OutsideError."""
    outcome = await attempt(plan, oracle := Oracle(plan.task))
    require_solved(plan, outcome, oracle)
    return outcome


async def passes_untouched(plan: Plan, pass_at: float) -> bool:
    try:
        return (await attempt(plan, lambda *_: asyncio.sleep(0))).reaches(pass_at)
    except OutsideError as error:
        if error.source != "task":
            raise
        return False  # Many tests write no reward when the work is missing.


def require_solved(plan: Plan, outcome: Outcome, oracle: Oracle) -> None:
    """For the reference solution's outcome. Where tests run without their own image, only a full reward will do."""
    short = plan.needs_proof and (outcome.reward or 0) < 1
    failed = [at for at, step in enumerate(outcome.steps) if step.rewards and max(step.rewards.values()) <= 0]
    if outcome.complete and (outcome.reward is None or outcome.reward > 0) and not (failed or short):
        return
    at = failed[0] if failed else len(outcome.steps) - 1
    step, ran = outcome.steps[at], oracle.ran[at]
    scores = ", ".join(f"{name} = {value:g}" for name, value in (step.rewards or {}).items()).removeprefix("reward = ")
    where = f' at the step "{step.name}"' if step.name else ""
    ending = "ran out of time" if ran is None else f"exited with {ran.exit_code}"
    lines = [f"the reference solution of {plan.task.id} scores {scores or 'nothing'}{where}: solve.sh {ending}."]
    told = {"solve.sh printed": "" if ran is None else ran.output, "The tests printed": step.log}
    told["Not honoured"] = "; ".join(outcome.notes)
    lines += [f"{what}: {clip_middle(text.strip(), 2000)}" for what, text in told.items() if text.strip()]
    if plan.spec.backend == "bubblewrap" and re.search(r"pytest: command not found|No module named", step.log):
        lines[0] += " If its tests lack a package, install it beside trialkit and give --python current."
    raise OutsideError("task", "\n".join(lines))
