"""Run a verifier's collect hooks, which write a service's state to files for the tests to read."""

from contextlib import nullcontext

from trialkit.errors import OutsideError
from trialkit.sandbox.sandbox import Sandbox
from trialkit.sandbox.spec import MAIN_SERVICE
from trialkit.tasks.results import StepResult
from trialkit.tasks.task import CollectHook, Verifier
from trialkit.values.text import truncate, truncate_middle


class HookRunner:
    """Runs the hooks of one step. As in Harbor, the tests run even if a hook fails."""

    def __init__(self, sandbox: Sandbox, verifier: Verifier | None) -> None:
        self._sandbox = sandbox
        self._hooks = verifier.collect if verifier else ()
        self._failures: list[str] = []

    async def run_in_main(self) -> None:
        for hook in self._hooks:
            if hook.service == MAIN_SERVICE:
                await self._run(hook)

    async def run_in_other_services(self) -> None:
        for hook in self._hooks:
            if hook.service != MAIN_SERVICE:
                await self._run(hook)

    def check_result(self, task_id: str, result: StepResult) -> list[str]:
        """Return a doubt for each hook that failed, since the agent may have caused that.

        Raise OutsideError if the tests passed all the same, because they did not see what the hook was to show them.
        """
        if self._failures and not result.lost_reward:
            raise OutsideError(
                "task",
                f"the tests of {task_id} passed, but {self._failures[0]}\n"
                "Fix the hook. If it is allowed to fail, end its command with `|| true`.",
            )
        return [f"{task_id} lost reward after {failure}" for failure in self._failures]

    async def _run(self, hook: CollectHook) -> None:
        is_main = hook.service == MAIN_SERVICE
        opened = nullcontext(self._sandbox) if is_main else await self._sandbox.open_service(hook.service)
        async with opened as sandbox:
            with sandbox.as_user(hook.user):
                result = await sandbox.run(hook.command, hook.timeout)
        if result.exit_code == 0:
            return
        outcome = "timed out" if result.timed_out else f"exited with {result.exit_code}"
        failure = f'the collect hook "{truncate(hook.command, 80)}" in the service "{hook.service}" {outcome}'
        if result.output.strip():
            failure += f": {truncate_middle(result.output.strip(), 300)}"
        self._failures.append(failure)
