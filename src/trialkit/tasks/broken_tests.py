"""Tell a low reward that the agent earned from one that only shows that the tests cannot run.

A symptom in the tests' output is the task's fault if the agent was not asked to provide what is missing, and if a
control has the same symptom. The control is a run of the reference solution or, with none, of an untouched workspace.
"""

import asyncio
import re
import shlex
from contextvars import Context

from msgspec.structs import replace

from trialkit.errors import OutsideError
from trialkit.tasks.attempt import run_attempt
from trialkit.tasks.expected_work import is_expected_work, mentions, read_tests
from trialkit.tasks.plan import TaskPlan
from trialkit.tasks.results import AttemptResult, StepResult
from trialkit.tasks.symptoms import TEST_RUNNERS, Symptom, find_symptoms, is_common_tool, list_silenced_tools
from trialkit.tasks.validation import Oracle, advise_on_failed_install, advise_on_missing_package, do_nothing

# A script that does any of this may find a program which a plain command in the same sandbox does not.
_FINDS_ITS_OWN_TOOLS = re.compile(r"\b(?:uvx?|npx|venv|conda|poetry|activate|command -v)\b|\bPATH=|\bwhich \w+ *[>&|;]")


class BrokenTestsCheck:
    """Checks the attempts at one task. It runs each control once, and only if an attempt has a symptom."""

    def __init__(self, plan: TaskPlan) -> None:
        self._plan = plan
        self._faults: dict[tuple[int, str, str], bool] = {}
        """Whether a symptom is the task's fault, by the step's index and the symptom's kind and name."""
        self._controls: dict[tuple[int, str | None], list[Symptom]] = {}

    async def require_tests_ran(self, result: AttemptResult) -> None:
        """Raise OutsideError if the attempt lost any reward because the tests could not run."""
        for index, step_result in enumerate(result.steps):
            if not step_result.lost_reward:
                continue
            for symptom in await asyncio.to_thread(self._list_suspects, index, step_result):
                key = (index, symptom.kind, symptom.name)
                if key not in self._faults:
                    self._faults[key] = await self._is_fault_of_task(index, symptom)
                if self._faults[key]:
                    raise OutsideError("task", self._describe(symptom, step_result))

    def find_certain_fault(self, untouched: AttemptResult) -> str | None:
        """Return why no agent should attempt the task, if its tests lack a common tool on an untouched workspace.

        Other symptoms may be harmless, or go away once the work is done, so they count only against a failed attempt.
        """
        for index, step_result in enumerate(untouched.steps):
            for symptom in step_result.symptoms:
                if is_common_tool(symptom.name) and not self._is_expected_work(index, symptom):
                    return self._describe(symptom, step_result)
        return None

    def _list_suspects(self, index: int, step_result: StepResult) -> list[Symptom]:
        symptoms = list(step_result.symptoms)
        if not symptoms and not self._plan.task.has_solution:
            symptoms = list_silenced_tools(self._read_tests(index))
        return [symptom for symptom in symptoms if not self._is_expected_work(index, symptom)]

    async def _is_fault_of_task(self, index: int, symptom: Symptom) -> bool:
        if symptom.is_among(await self._run_control(index)):
            return True
        if self._plan.task.has_solution:
            return False
        # Tests may stop at the missing work before they reach the missing tool, or may hide its error.
        probe = _write_probe(symptom)
        tests = await asyncio.to_thread(self._read_tests, index)
        if probe is None or not mentions(tests, symptom.name) or _FINDS_ITS_OWN_TOOLS.search(tests):
            return False
        return symptom.is_among(await self._run_control(index, probe))

    async def _run_control(self, index: int, probe: str | None = None) -> list[Symptom]:
        """Return the control's symptoms at one step. A `probe` is a command to run after the tests."""
        if (index, probe) not in self._controls:
            plan = _plan_control(self._plan, index, probe)
            # The empty context keeps the control's commands and files out of the trial that needed it.
            self._controls[index, probe] = await asyncio.create_task(_find_last_symptoms(plan), context=Context())
        return self._controls[index, probe]

    def _is_expected_work(self, index: int, symptom: Symptom) -> bool:
        verifier = self._plan.task.steps[index].verifier
        assert verifier
        separate = self._plan.verifier_specs[index] is not None
        return is_expected_work(symptom, self._plan.task, verifier, separate=separate)

    def _read_tests(self, index: int) -> str:
        verifier = self._plan.task.steps[index].verifier
        assert verifier
        return read_tests(verifier)

    def _describe(self, symptom: Symptom, step_result: StepResult) -> str:
        task = self._plan.task
        control = "after the reference solution" if task.has_solution else "on an untouched workspace"
        lines = [f'the tests of {task.id} cannot run, even {control}: "{symptom.line}".']
        advice = "Add what they need to the task's environment."
        advice += advise_on_failed_install(self._plan, step_result.symptoms)
        lines.append(advice + advise_on_missing_package(self._plan, symptom.line))
        if not task.has_solution:
            lines.append("If the agent is meant to provide it, add a reference solution that does.")
        return "\n".join(lines)


def doubt_failed_setup(task_id: str, result: AttemptResult) -> str | None:
    """Return a warning if the tests of an attempt could not set themselves up, although those of its control could.

    The agent may have broken their environment, but a download that failed only once looks the same.
    """
    for step_result in result.steps:
        for symptom in step_result.symptoms:
            if symptom.kind == "install" or symptom.name in TEST_RUNNERS:
                return (
                    f'in an attempt at {task_id}, the tests could not start: "{symptom.line}". '
                    "It counts against the agent, but a download that failed by chance would look the same"
                )
    return None


def _write_probe(symptom: Symptom) -> str | None:
    """Return a command that has the same symptom wherever the same thing is missing."""
    if symptom.kind == "command":
        return f"type {shlex.quote(symptom.name)}"
    if symptom.kind == "module" and "No module named" in symptom.line:
        return f"python3 -c {shlex.quote(f'import {symptom.name}')}"
    return None


def _plan_control(plan: TaskPlan, index: int, probe: str | None) -> TaskPlan:
    """Return a plan that ends at one step, and runs only that step's tests, so that nothing stops it earlier."""
    *earlier_steps, last_step = plan.task.steps[: index + 1]
    steps = [replace(step, verifier=None, min_reward={}) for step in earlier_steps]
    if probe is not None:
        assert last_step.verifier
        # The tests run first, because they may install what the probe looks for.
        tests = shlex.quote(last_step.verifier.command or "/tests/test.sh")
        command = f"bash -c {tests} >/dev/null 2>&1; {probe}"
        last_step = replace(last_step, verifier=replace(last_step.verifier, command=command))
    if not plan.task.has_solution:
        last_step = replace(last_step, solution=None)
    task = replace(plan.task, steps=(*steps, last_step))
    return replace(plan, task=task, verifier_specs=plan.verifier_specs[: index + 1])


async def _find_last_symptoms(plan: TaskPlan) -> list[Symptom]:
    agent = Oracle(plan.task) if plan.task.has_solution else do_nothing
    try:
        result = await run_attempt(plan, agent)
    except OutsideError as error:
        if error.source != "task":
            raise
        return find_symptoms(str(error))  # The tests wrote no reward, and the error quotes what they printed.
    return list(result.steps[-1].symptoms)
