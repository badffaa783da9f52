"""`rescore --verify`: run a task's current tests on the workspace that an earlier trial kept."""

import asyncio
from pathlib import Path

from trialkit.errors import OutsideError
from trialkit.sandbox.sandbox import Sandbox
from trialkit.sandbox.tree import FileTree
from trialkit.tasks.attempt import run_attempt
from trialkit.tasks.expected_work import read_tests
from trialkit.tasks.kept_workspaces import (
    KeptWorkspace,
    digest_instructions,
    digest_transfer,
    find_kept_workspace,
    read_kept_workspace,
    restore_workspace,
)
from trialkit.tasks.plan import TaskPlan
from trialkit.tasks.results import AttemptResult
from trialkit.tasks.transfer import CACHE_PATTERNS
from trialkit.tracing.spans import OpenSpan
from trialkit.tracing.state import CURRENT_PURPOSE, TrialState


def forget_grading(state: TrialState) -> None:
    """Remove what the earlier tests left in a stored trial, so that none of it is taken for the new tests' result."""
    for name in list(state.metrics):
        if name.startswith("reward."):
            del state.metrics[name]
    for name in list(state.attachments):
        if name.startswith("logs/verifier/"):
            del state.attachments[name]


async def load_kept_files(plan: TaskPlan, state: TrialState) -> FileTree:
    """Return the workspace that a stored trial kept. Raise OutsideError if it cannot stand for the agent's work."""
    kept = find_kept_workspace(span for span in state.spans.values() if span.attempt == state.attempt)
    folders = []
    if kept is not None:
        # A rescore of a rescore finds the workspace with the first run.
        folders = list(Path(state.folder).parent.glob(f"*/sandboxes/{kept.folder}"))
    if kept is None or not folders:
        raise OutsideError(
            "sandbox", "no workspace was kept for the tests to run on. Run the benchmark with --keep-sandboxes all"
        )
    previous = state.job.previous
    stop_reason = state.outputs["stop"].value
    if previous and previous.ended == "errored" and stop_reason in ("time limit", "provider error"):
        # The error may be why the work is unfinished, as when a task's server never started.
        raise OutsideError("sandbox", f"the attempt errored, and stopped at a {stop_reason}. Run the benchmark again")
    obstacle = await asyncio.to_thread(_find_obstacle, plan, kept)
    if obstacle:
        raise OutsideError("sandbox", f"the attempt cannot be reproduced: {obstacle}. Run the benchmark again")
    return await asyncio.to_thread(read_kept_workspace, folders[0], kept, plan.spec.options.snapshot_mb)


async def grade_kept_files(plan: TaskPlan, files: FileTree) -> AttemptResult:
    """Make an attempt in which the agent's whole work is to put these files back."""

    async def restore(instruction: str, sandbox: Sandbox) -> None:
        try:
            await restore_workspace(sandbox, files, (*CACHE_PATTERNS, *plan.spec.options.exclude))
        except OSError as error:
            raise OutsideError("sandbox", f"the kept workspace could not be restored: {error}") from None

    token = CURRENT_PURPOSE.set("judge")
    try:
        with OpenSpan("rescore --verify"):
            return await run_attempt(plan, restore, timeout=0)
    finally:
        CURRENT_PURPOSE.reset(token)


def _find_obstacle(plan: TaskPlan, kept: KeptWorkspace) -> str:
    task = plan.task
    if kept.instructions_digest != digest_instructions(task):
        return "the task's instruction has changed, so the agent worked on another task"
    if kept.transfer_digest != digest_transfer(plan):
        return "the verifier's mode, artifacts or hooks have changed, so it may need files that are not kept"
    if kept.obstacle:
        return kept.obstacle
    verifier = task.steps[-1].verifier
    if kept.has_temporary_files and verifier and "/tmp" in read_tests(verifier):
        return "the tests use /tmp, and the files that the agent left there are not kept"
    return ""
