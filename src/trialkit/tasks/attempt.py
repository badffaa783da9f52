"""Run one attempt at a task. For each step: set up the sandbox, let the agent work, and grade what it leaves."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from trialkit.errors import OutsideError
from trialkit.sandbox.attachments import attach_diff, attach_workspace
from trialkit.sandbox.diff import diff_trees
from trialkit.sandbox.sandbox import Sandbox
from trialkit.sandbox.spec import SandboxSpec
from trialkit.sandbox.startup import open_sandbox
from trialkit.sandbox.tree import FileTree, TreeEntry, tree_digest
from trialkit.tasks.collect_hooks import HookRunner
from trialkit.tasks.git_history import warn_of_later_commits
from trialkit.tasks.grading import Grader
from trialkit.tasks.grading_folders import REWARD_PATHS
from trialkit.tasks.kept_workspaces import KeptWorkspace, digest_instructions, digest_transfer, keep_workspace
from trialkit.tasks.plan import TaskPlan
from trialkit.tasks.preparation import set_up_step
from trialkit.tasks.results import AttemptResult, StepResult, combine_rewards, meets_min_reward
from trialkit.tasks.task import Step
from trialkit.tasks.time_limit import run_with_time_limit
from trialkit.tasks.transfer import CACHE_PATTERNS
from trialkit.tasks.unkept_work import UnkeptWork
from trialkit.tracing.outputs import record
from trialkit.tracing.spans import OpenSpan
from trialkit.tracing.state import CURRENT_PURPOSE, current_step
from trialkit.values.jsonable import to_jsonable
from trialkit.values.text import truncate_middle

AgentFunction = Callable[[str, Sandbox], Awaitable[object]]
"""Carries out one instruction in a sandbox."""

_DEFAULT_AGENT_SECONDS = 3600
# These are created under /logs. Any user may write to them, because an image may not run as root.
_LOG_FOLDERS = dict.fromkeys(("agent", "artifacts", "verifier"), TreeEntry("folder", mode=0o777))


async def run_attempt(
    plan: TaskPlan,
    agent: AgentFunction,
    *,
    timeout: float | None = None,
    keep: Path | None = None,
    keep_all: bool = False,
    pass_at: float = 1,
) -> AttemptResult:
    """Call `agent(instruction, sandbox)` for each step of the task, and grade its work.

    `timeout` is the number of seconds for each call. It overrides the task's own limit, and 0 means no limit. The
    workspace is copied to the folder `keep` if the reward does not reach `pass_at`, or always with `keep_all`. A fault
    in the task or the sandbox raises OutsideError.
    """
    # The attempt takes its own snapshots, so the sandbox need not track changes.
    sandbox = await open_sandbox(plan.spec.with_options(snapshot=False), plan.task.folder, {})
    attempt = _Attempt(plan, sandbox, may_keep=keep is not None)
    result = None
    try:
        result = await attempt.run(agent, timeout)
    finally:
        passed = result is not None and result.reaches(pass_at)
        if passed and not keep_all:
            keep = None
        if attempt.agent_finished:
            # The verifier may since have changed the workspace or closed the sandbox, so the snapshot is kept instead.
            await sandbox.close()
            if keep:
                await attempt.keep_workspace(keep)
        else:
            await sandbox.close(keep)
    return result


def require_usable_workdir(sandbox: Sandbox) -> None:
    """Only a container can leave the system's files out of a workspace at the root."""
    if sandbox.workdir == "/" and not sandbox.spec.capabilities.runs_images:
        raise OutsideError("task", "its working directory is /: set a WORKDIR such as /app")


class _Attempt:
    """The state that the steps of one attempt share."""

    def __init__(self, plan: TaskPlan, sandbox: Sandbox, *, may_keep: bool) -> None:
        self.latest_workspace: FileTree = {}
        """The workspace as the agent left it after its most recent step."""
        self.agent_finished = False
        """Whether that step was the task's last."""
        self._plan = plan
        self._task = plan.task
        self._sandbox = sandbox
        self._notes = [*sandbox.notes, *plan.notes]
        self._doubts: list[str] = []
        self._unkept_work = UnkeptWork(plan, sandbox) if may_keep else None
        self._exclude = (*CACHE_PATTERNS, *plan.spec.options.exclude)
        self._initial_workspace: FileTree = {}  # The workspace before the agent's first step.
        self._grader = Grader(plan, sandbox, self._unkept_work)

    async def run(self, agent: AgentFunction, timeout: float | None) -> AttemptResult:
        require_usable_workdir(self._sandbox)

        step_results = []
        complete = True
        for step, verifier_spec in zip(self._task.steps, self._plan.verifier_specs, strict=True):
            step_result = await self._run_step(step, verifier_spec, agent, timeout)
            step_results.append(step_result)
            if not meets_min_reward(step, step_result):
                complete = False
                break

        diff = await asyncio.to_thread(diff_trees, self._initial_workspace, self.latest_workspace)
        self._attach_to_trial(diff)
        result = AttemptResult(
            rewards=combine_rewards(self._task, step_results),
            steps=tuple(step_results),
            complete=complete,
            diff=truncate_middle(diff, 100_000),
            sandbox=str(self._plan.spec),
            notes=tuple(dict.fromkeys(self._notes + self._grader.notes)),
            doubts=tuple(self._doubts),
        )
        if result.tampered:
            record("tampered", result.tampered)
        return result

    async def keep_workspace(self, folder: Path) -> None:
        """Copy the workspace as the agent left it, and record whether the tests could run again on that copy."""
        assert self._unkept_work
        kept = KeptWorkspace(
            folder=folder.name,
            files_digest=await asyncio.to_thread(tree_digest, self.latest_workspace),
            instructions_digest=digest_instructions(self._task),
            transfer_digest=digest_transfer(self._plan),
            obstacle="; ".join(self._unkept_work.reasons),
            has_temporary_files=self._unkept_work.has_temporary_files,
        )
        await keep_workspace(folder, self.latest_workspace, kept)

    async def _run_step(
        self, step: Step, verifier_spec: SandboxSpec | None, agent: AgentFunction, timeout: float | None
    ) -> StepResult:
        # As in Harbor, the agent's user sets up the steps of `[[steps]]`, and the image's user any other task.
        setup_user = step.user if step.name else None
        with _harness_span("set-up", step), self._sandbox.as_user(setup_user):
            if step is self._task.steps[0]:
                await self._set_up_first_step(step)
            else:
                async with self._grader.accept_changes():
                    await set_up_step(self._sandbox, step)
            await self._sandbox.remove(*REWARD_PATHS)  # Any that appears from now on is the agent's.
            if self._unkept_work:
                await self._unkept_work.start()

        if timeout is None:
            timeout = step.timeout or self._task.defaults.limits.time
        if timeout is None:  # A limit of 0 stays, and means that there is none.
            timeout = _DEFAULT_AGENT_SECONDS
        with self._sandbox.as_user(step.user):
            timed_out = await run_with_time_limit(partial(agent, step.instruction, self._sandbox), timeout)

        failed_services = await self._sandbox.list_failed_services()
        hooks = HookRunner(self._sandbox, step.verifier)
        with _harness_span("verifier", step) as span:
            result = await self._grade(step, verifier_spec, hooks)
            span.set(result.rewards)
        self._doubts += hooks.check_result(self._task.id, result)
        if result.lost_reward:
            # This is not an error, because the task may be to make that service work.
            for service, exit_code in failed_services.items():
                self._doubts.append(
                    f'the service "{service}" of {self._task.id} had exited with {exit_code} in an attempt that lost '
                    "reward, so that may not be the agent's fault"
                )
        return replace(result, name=step.name, timed_out=timed_out)

    async def _set_up_first_step(self, step: Step) -> None:
        await self._sandbox.write_tree(_LOG_FOLDERS, "/logs")
        await set_up_step(self._sandbox, step)
        snapshot = await self._sandbox.snapshot(exclude=self._exclude)
        self._initial_workspace = snapshot.tree
        self._doubts += await warn_of_later_commits(self._task, self._sandbox, self._initial_workspace)
        await self._grader.record_start(self._initial_workspace)

    async def _grade(self, step: Step, verifier_spec: SandboxSpec | None, hooks: HookRunner) -> StepResult:
        await hooks.run_in_main()
        workspace = await self._sandbox.snapshot(exclude=self._exclude)
        if self._unkept_work:
            await self._unkept_work.check_sandbox(workspace)
        self.latest_workspace = workspace.tree
        self.agent_finished = step is self._task.steps[-1]
        for path in workspace.unreadable[:10]:
            self._notes.append(f"{to_jsonable(path)} cannot be read, and was left out")
        return await self._grader.grade(step, verifier_spec, workspace, hooks)

    def _attach_to_trial(self, diff: str) -> None:
        trial_step = current_step()
        if trial_step is None:
            return
        attach_diff(trial_step.trial_state, diff)
        if self._plan.spec.options.snapshot:
            attach_workspace(trial_step.trial_state, self._initial_workspace, self.latest_workspace)


@contextmanager
def _harness_span(phase: str, step: Step) -> Iterator[OpenSpan]:
    """Trace trialkit's own work on a step, so that its commands and its file errors are not blamed on the agent."""
    token = CURRENT_PURPOSE.set("judge")
    try:
        with OpenSpan(f"{phase} {step.name}".strip()) as span:
            yield span
    except OSError as error:
        raise OutsideError("sandbox", f"the {phase} could not copy the task's files: {error}") from None
    finally:
        CURRENT_PURPOSE.reset(token)
