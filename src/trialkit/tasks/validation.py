"""Validate a task: its reference solution must pass the tests, and an untouched workspace must not."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

from trialkit.errors import OutsideError, quote_names
from trialkit.sandbox.sandbox import CommandResult, Sandbox
from trialkit.tasks.attempt import run_attempt
from trialkit.tasks.grading_folders import JSON_REWARD_PATH, REWARD_PATHS
from trialkit.tasks.plan import TaskPlan, resolve_env
from trialkit.tasks.preparation import upload_folders
from trialkit.tasks.results import AttemptResult
from trialkit.tasks.symptoms import Symptom
from trialkit.tasks.tampering import protected_matcher
from trialkit.tasks.task import Task
from trialkit.values.text import truncate_middle

_MISSING_PACKAGE = re.compile(r"pytest: command not found|No module named")
_ORACLE_LOG = "/logs/agent/oracle.txt"  # Harbor writes this file, and some tests read it.


class Oracle:
    """An agent that runs the task's reference solution. Use one instance for each attempt."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self.results: list[CommandResult | None] = []
        """The result of solve.sh for each step so far, or None for a step at which it was cancelled."""

    async def __call__(self, instruction: str, sandbox: Sandbox) -> None:
        step = self._task.steps[len(self.results)]
        if step.solution is None:
            raise OutsideError("task", f"{self._task.id} has no reference solution: write solution/solve.sh")
        self.results.append(None)
        await upload_folders(sandbox, (step.solution,), "/solution")
        env = {"SOLUTION": sandbox.command_path("/solution"), "DEBIAN_FRONTEND": "noninteractive"}  # As Harbor sets it.
        env |= resolve_env(self._task, self._task.solution_env)
        # The attempt enforces the time limit, so the command has none of its own.
        result = await sandbox.run('"$SOLUTION"/solve.sh', timeout=0, env=env)
        self.results[-1] = result
        with suppress(OSError):  # Most tests do not need it, and a solution may have changed that folder.
            await sandbox.write(_ORACLE_LOG, result.output)


async def validate_solution(plan: TaskPlan) -> AttemptResult:
    """Run the reference solution. Raise OutsideError if it fails: the task is then broken, at least on this machine."""
    oracle = Oracle(plan.task)
    result = await run_attempt(plan, oracle)
    require_solved(plan, result, oracle)
    return result


async def do_nothing(instruction: str, sandbox: Sandbox) -> None:
    """An agent that leaves the workspace untouched."""


async def grade_untouched(plan: TaskPlan) -> AttemptResult | None:
    """Return the result of an agent that does nothing, or None if the tests give it no reward."""
    try:
        return await run_attempt(plan, do_nothing)
    except OutsideError as error:
        if error.source != "task":
            raise
        return None  # Many tests write no reward when the work is missing.


def advise_on_missing_package(plan: TaskPlan, log: str) -> str:
    """Return a sentence, with a space before it, if the host's Python could supply what the tests lack."""
    capabilities = plan.spec.capabilities
    uses_system_python = capabilities.isolated and not capabilities.runs_images
    if uses_system_python and _MISSING_PACKAGE.search(log):
        return " If its tests lack a package, install it beside trialkit and give --python current."
    return ""


def advise_on_failed_install(plan: TaskPlan, symptoms: Sequence[Symptom]) -> str:
    """Return a sentence, with a space before it, if the tests tried to install something without a network."""
    if plan.spec.options.network or not any(symptom.kind == "install" for symptom in symptoms):
        return ""
    return " The tests tried to install something without a network, which --network allows."


def explain_undone_changes(task: Task, result: AttemptResult, author: str) -> str | None:
    """Say which of a solution's own files the protection against tampering removed or restored, if any."""
    # Planted rewards and links to the tests are never part of a solution, and `protect` cannot allow them.
    is_protected = protected_matcher(task.protect)
    paths = [path for path in result.tampered if path not in REWARD_PATHS and is_protected(path)]
    if not paths:
        return None
    patterns = json.dumps([f"!{path}" for path in paths[:3]], ensure_ascii=False)
    return (
        f"{author} changed {quote_names(paths, 3)}, which the protection against tampering removed or restored before "
        f"the tests ran. To allow that, set protect = {patterns} in bench.toml, or under [trialkit] in task.toml"
    )


def require_solved(plan: TaskPlan, result: AttemptResult, oracle: Oracle) -> None:
    """Raise OutsideError unless the oracle's attempt shows that the task can be solved."""
    for index, step in enumerate(result.steps):
        if step.rewards and max(step.rewards.values()) <= 0:
            raise _unsolved_error(plan, result, oracle, index)
    if not _is_solved(plan, result):
        raise _unsolved_error(plan, result, oracle, len(result.steps) - 1)


def _is_solved(plan: TaskPlan, result: AttemptResult) -> bool:
    if not result.complete:
        return False
    if plan.needs_validation:
        # The tests ran without their own image, so only a full reward shows that they work.
        return result.reaches(1)
    return result.reward is None or result.reward > 0


def _unsolved_error(plan: TaskPlan, result: AttemptResult, oracle: Oracle, step_index: int) -> OutsideError:
    step = result.steps[step_index]
    solve_result = oracle.results[step_index]

    scores = "nothing"
    if step.rewards:
        scores = ", ".join(f"{name} = {value:g}" for name, value in step.rewards.items())
        scores = scores.removeprefix("reward = ")
    summary = f"the reference solution of {plan.task.id} scores {scores}"
    if step.name:
        summary += f' at the step "{step.name}"'
    if solve_result is None:
        summary += ": solve.sh ran out of time."
    else:
        summary += f": solve.sh exited with {solve_result.exit_code}."

    undone_changes = explain_undone_changes(plan.task, result, "It")
    if undone_changes:
        summary += f" {undone_changes}."
    if JSON_REWARD_PATH in step.tampered:
        summary += " reward.json was taken for a planted reward. If the tests write it, name that file in test.sh."
    for doubt in result.doubts:
        summary += f" A possible cause: {doubt.rstrip('.')}."
    summary += advise_on_failed_install(plan, step.symptoms) + advise_on_missing_package(plan, step.log)

    details = {
        "solve.sh printed": "" if solve_result is None else solve_result.output,
        "The tests printed": step.log,
        "Not honoured": "; ".join(result.notes),
    }
    lines = [summary]
    for label, text in details.items():
        if text.strip():
            lines.append(f"{label}: {truncate_middle(text.strip(), 2000)}")
    return OutsideError("task", "\n".join(lines))
