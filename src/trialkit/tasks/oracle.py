"""The reference solution as an agent, and the proof of a task that it gives."""

from weakref import WeakKeyDictionary

from trialkit.core.errors import OutsideError
from trialkit.core.text import clip_middle
from trialkit.sandbox.session import Sandbox
from trialkit.tasks.attempt import Outcome, Work, attempt
from trialkit.tasks.plan import Plan, variables
from trialkit.tasks.task import Task
from trialkit.tasks.verifier import upload


def oracle(task: Task) -> Work:
    """Work that runs each step's solution/solve.sh in turn."""
    done: WeakKeyDictionary[Sandbox, int] = WeakKeyDictionary()

    async def solve(instruction: str, sandbox: Sandbox) -> None:
        step = task.steps[done.get(sandbox, 0)]
        done[sandbox] = done.get(sandbox, 0) + 1
        if step.solution is None:
            raise OutsideError("task", f"{task.id} has no reference solution: write solution/solve.sh")
        await upload(sandbox, (step.solution,), "/solution")
        env = {"SOLUTION": sandbox.path("/solution")} | variables(task, task.solution_env)
        await sandbox.run('"$SOLUTION"/solve.sh', 0, env=env)  # The attempt has the time limit.

    return solve


async def prove(plan: Plan) -> Outcome:
    """Run the reference solution. If that earns nothing the task is broken, here at least: OutsideError."""
    outcome = await attempt(plan, oracle(plan.task))
    require_solved(plan, outcome)
    return outcome


def require_solved(plan: Plan, outcome: Outcome) -> None:
    """For the reference solution's outcome. Where tests run without their own image, only a full reward will do."""
    short = plan.needs_proof and (outcome.reward or 0) < 1
    failed = [step for step in outcome.steps if step.rewards and max(step.rewards.values()) <= 0]
    if not outcome.complete or (outcome.reward is not None and outcome.reward <= 0) or failed or short:
        step = (failed or outcome.steps[-1:])[0]
        where = f' at the step "{step.name}"' if step.name else ""
        verdict = f"the reference solution of {plan.task.id} scores {step.rewards}{where}"
        lines = [verdict, clip_middle(step.log.strip(), 2000), *outcome.notes]
        raise OutsideError("task", "\n".join(filter(None, lines)))
