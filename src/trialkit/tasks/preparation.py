"""Run a task's own preparation in a sandbox: copying its files, its set-up command and its healthchecks."""

import asyncio
from time import monotonic

from trialkit.errors import OutsideError
from trialkit.sandbox.sandbox import CommandResult, Sandbox
from trialkit.tasks.files import read_source_folder
from trialkit.tasks.task import Healthcheck, SourceFolder, Step
from trialkit.values.text import truncate_middle

_SETUP_TIMEOUT_SECONDS = 600


async def set_up_step(sandbox: Sandbox, step: Step) -> None:
    """Prepare the workspace for a step. A failure raises OutsideError, because it is not the agent's fault."""
    await upload_folders(sandbox, step.files)
    if step.setup:
        result = await sandbox.run(step.setup, _SETUP_TIMEOUT_SECONDS)
        if result.exit_code != 0:
            raise task_command_error("the task's set-up failed", result)
    for healthcheck in step.healthchecks:
        await _wait_until_healthy(sandbox, healthcheck)


async def upload_folders(sandbox: Sandbox, sources: tuple[SourceFolder, ...], path: str = "") -> None:
    """Copy the content of each host folder to `path`, which is the workspace by default."""
    for source in sources:
        tree = await asyncio.to_thread(read_source_folder, source)
        await sandbox.write_tree(tree, path)


def task_command_error(problem: str, result: CommandResult) -> OutsideError:
    """Return the error for a failed command of the task itself, with the command's exit code and output."""
    message = f"{problem} (exit code {result.exit_code})"
    output = truncate_middle(result.output.strip(), 2000)
    if output:
        message += f":\n{output}"
    return OutsideError("task", message)


async def _wait_until_healthy(sandbox: Sandbox, healthcheck: Healthcheck) -> None:
    start_period_end = monotonic() + healthcheck.start_period_sec
    failures = 0
    while True:
        result = await sandbox.run(healthcheck.command, healthcheck.timeout_sec)
        if result.exit_code == 0:
            return
        if monotonic() < start_period_end:
            # Failures during the start period do not count.
            await asyncio.sleep(healthcheck.start_interval_sec)
            continue
        failures += 1
        if failures >= healthcheck.retries:
            raise task_command_error("the task's healthcheck failed", result)
        await asyncio.sleep(healthcheck.interval_sec)
