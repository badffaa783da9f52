"""Run one attempt at a task. For each step: set up the sandbox, let the agent work, and grade what it leaves."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from trialkit.errors import OutsideError, quote_names
from trialkit.sandbox.attachments import attach_diff, attach_workspace
from trialkit.sandbox.diff import diff_trees
from trialkit.sandbox.sandbox import Sandbox
from trialkit.sandbox.spec import SandboxSpec
from trialkit.sandbox.startup import open_sandbox
from trialkit.sandbox.tree import FileTree, Snapshot, TreeEntry, changed_paths, tree_digest
from trialkit.tasks.collect_hooks import HookRunner
from trialkit.tasks.git_history import warn_of_later_commits
from trialkit.tasks.grading_folders import (
    REWARD_PATHS,
    TESTS_DIR,
    VERIFIER_LOGS_DIR,
    empty_logs_folder,
    list_logs_folder,
    read_image_tests,
    reset_tests_folder,
    select_inputs_of_tests,
)
from trialkit.tasks.kept_workspaces import KeptWorkspace, digest_instructions, digest_transfer, keep_workspace
from trialkit.tasks.logs import attach_logs
from trialkit.tasks.plan import TaskPlan, resolve_env
from trialkit.tasks.planted_rewards import watch_decoy
from trialkit.tasks.preparation import set_up_step
from trialkit.tasks.processes import list_processes
from trialkit.tasks.results import AttemptResult, StepResult, combine_rewards, is_short_of_full, meets_min_reward
from trialkit.tasks.tampering import find_links_to_tests, protected_matcher, restore_in_sandbox, restore_in_trees
from trialkit.tasks.task import Step, Verifier
from trialkit.tasks.time_limit import run_with_time_limit
from trialkit.tasks.transfer import CACHE_PATTERNS, collect_from_other_services, collect_work, deliver_work
from trialkit.tasks.unkept_work import UnkeptWork
from trialkit.tasks.verifier import collect_symptoms, run_verifier
from trialkit.tracing.outputs import record
from trialkit.tracing.spans import OpenSpan
from trialkit.tracing.state import CURRENT_PURPOSE, current_step
from trialkit.values.jsonable import to_jsonable
from trialkit.values.text import truncate_middle

AgentFunction = Callable[[str, Sandbox], Awaitable[object]]
"""Carries out one instruction in a sandbox."""

_DEFAULT_AGENT_SECONDS = 3600
_PLANTING_LOG = "the reward is 0, because a process that the agent left writes a reward file"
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
        self._step_name = ""  # The step that is running.
        self._workdir = sandbox.portable_path("")
        self._notes = [*sandbox.notes, *plan.notes]
        self._doubts: list[str] = []
        self._unkept_work = UnkeptWork(plan, sandbox) if may_keep else None
        self._exclude = (*CACHE_PATTERNS, *plan.spec.options.exclude)
        self._initial_workspace: FileTree = {}  # The workspace before the agent's first step.
        self._is_protected = protected_matcher(plan.task.protect)
        self._protected_originals: FileTree = {}  # The protected files as the task's set-up left them.
        self._image_tests: FileTree = {}  # What a shared verifier finds in /tests, besides the task's own tests.
        self._initial_processes: set[str] = set()  # Those that were running before the agent's first step.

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
            notes=tuple(dict.fromkeys(self._notes)),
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
        self._step_name = step.name
        # As in Harbor, the agent's user sets up the steps of `[[steps]]`, and the image's user any other task.
        setup_user = step.user if step.name else None
        with _harness_span("set-up", step), self._sandbox.as_user(setup_user):
            if step is self._task.steps[0]:
                await self._set_up_first_step(step)
            else:
                await self._set_up_later_step(step)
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
        instructions = " ".join(task_step.instruction for task_step in self._task.steps)
        self._is_protected = protected_matcher(self._task.protect, instructions, self._initial_workspace)
        self._protected_originals = await self._read_protected_files()
        self._doubts += await warn_of_later_commits(self._task, self._sandbox, self._initial_workspace)
        if None in self._plan.verifier_specs and self._task.has_tests:
            await self._prepare_shared_verifier(step)

    async def _prepare_shared_verifier(self, step: Step) -> None:
        if not step.name:  # As in Harbor, each of a task's `[[steps]]` is graded with an empty /tests.
            self._image_tests = await read_image_tests(self._sandbox)
        if self._plan.spec.capabilities.isolated:
            self._initial_processes = await list_processes(self._sandbox)

    async def _set_up_later_step(self, step: Step) -> None:
        before = await self._read_protected_files()
        await set_up_step(self._sandbox, step)
        after = await self._read_protected_files()
        # Only what this set-up changed becomes an original. Any other difference may be the agent's doing.
        for path in changed_paths(before, after):
            self._protected_originals.pop(path, None)
            if path in after:
                self._protected_originals[path] = after[path]

    async def _read_protected_files(self) -> FileTree:
        snapshot = await self._sandbox.snapshot(exclude=CACHE_PATTERNS, only=self._is_protected)
        return snapshot.complete_tree()

    async def _grade(self, step: Step, verifier_spec: SandboxSpec | None, hooks: HookRunner) -> StepResult:
        await hooks.run_in_main()
        workspace = await self._sandbox.snapshot(exclude=self._exclude)
        if self._unkept_work:
            await self._unkept_work.check_sandbox(workspace)
        self.latest_workspace = workspace.tree
        self.agent_finished = step is self._task.steps[-1]
        for path in workspace.unreadable[:10]:
            self._notes.append(f"{to_jsonable(path)} cannot be read, and was left out")

        if step.verifier is None:
            await self._keep_logs(self._sandbox)
            return StepResult()
        log_paths = await list_logs_folder(self._sandbox)
        planted = [path for path in log_paths if path in REWARD_PATHS]
        if verifier_spec is not None:
            return await self._grade_in_fresh_sandbox(step.verifier, verifier_spec, workspace, planted, hooks)

        await hooks.run_in_other_services()
        result = await self._grade_in_agent_sandbox(step.verifier, log_paths, planted)
        if not self.agent_finished:
            # The agent must not see the tests or the rewards during its next step.
            await self._sandbox.remove(TESTS_DIR, VERIFIER_LOGS_DIR)
        return result

    async def _grade_in_agent_sandbox(self, verifier: Verifier, log_paths: list[str], planted: list[str]) -> StepResult:
        # A `verify` command is graded by its exit code, so no process can write its reward.
        may_be_planting = verifier.command is None and (bool(planted) or await self._has_left_processes())
        if may_be_planting and (written := await watch_decoy(self._sandbox)):
            return StepResult(rewards={"reward": 0.0}, tampered=tuple(written), log=_PLANTING_LOG)

        await self._clear_logs_folder(log_paths)
        await reset_tests_folder(self._sandbox, self._image_tests)
        links = find_links_to_tests(self._workdir, self._initial_workspace, self.latest_workspace)
        await self._sandbox.remove(*links)
        protected_files = await self._read_protected_files()
        restored = await restore_in_sandbox(self._sandbox, self._protected_originals, protected_files)
        result = await self._run_tests(self._sandbox, verifier, planted + links + restored, tests_in_image=False)

        # A process may have started to write only after the first decoy.
        has_earned_reward = any(value > 0 for value in (result.rewards or {}).values())
        if may_be_planting and has_earned_reward and (written := await watch_decoy(self._sandbox)):
            return StepResult(rewards={"reward": 0.0}, tampered=(*result.tampered, *written), log=_PLANTING_LOG)
        return result

    async def _has_left_processes(self) -> bool:
        return bool(await list_processes(self._sandbox) - self._initial_processes)

    async def _clear_logs_folder(self, log_paths: list[str]) -> None:
        """Remove everything from the agent's /logs/verifier, except what the task itself keeps there for its tests."""
        inputs = await select_inputs_of_tests(self._task, log_paths)
        others = [path for path in log_paths if path not in inputs and path not in REWARD_PATHS]
        if inputs:
            await self._sandbox.remove(*others, *REWARD_PATHS)
        else:
            await empty_logs_folder(self._sandbox)
        if others:
            names = quote_names(to_jsonable(others), 3)
            self._notes.append(f"files that the task does not name were removed before the tests: {names}")

    async def _grade_in_fresh_sandbox(
        self, verifier: Verifier, spec: SandboxSpec, workspace: Snapshot, planted: list[str], hooks: HookRunner
    ) -> StepResult:
        trees = await collect_work(self._sandbox, verifier, workspace)
        if self._unkept_work:
            self._unkept_work.check_transfer(trees)
        tampered = planted + restore_in_trees(
            trees, self._workdir, self._initial_workspace, self._protected_originals, self._is_protected
        )
        # Deleting a protected file is tampering too. Files that snapshots exclude were never in the initial workspace.
        for path in self._protected_originals:
            if path in self._initial_workspace and path not in workspace.tree:
                tampered.append(path)

        if self.agent_finished and verifier.other_services:
            await self._sandbox.stop_main_service()  # The agent's processes must not change what is collected.
        await hooks.run_in_other_services()
        await collect_from_other_services(self._sandbox, verifier, trees)
        if self.agent_finished:
            await self._sandbox.close()  # Processes that the agent left running must not even slow the tests down.

        # The verifier gets neither the agent's program nor the unix sockets through which it reached the host.
        binds = {}
        for path, host_path in spec.options.binds.items():
            if not path.startswith("/.trialkit/") and not Path(host_path).is_socket():
                binds[path] = host_path
        spec = spec.with_options(binds=binds, gateway=False, snapshot=False)
        async with await open_sandbox(spec, self._task.folder, {}) as sandbox:
            self._notes += sandbox.notes
            image_tests = {} if verifier.tests_in_image else await read_image_tests(sandbox)
            await deliver_work(sandbox, verifier, self._workdir, trees)
            # An artifact may have put a reward or tests in these folders.
            await empty_logs_folder(sandbox)
            if not verifier.tests_in_image:
                await reset_tests_folder(sandbox, image_tests)
            return await self._run_tests(sandbox, verifier, tampered, tests_in_image=verifier.tests_in_image)

    async def _run_tests(
        self, sandbox: Sandbox, verifier: Verifier, tampered: list[str], *, tests_in_image: bool
    ) -> StepResult:
        env = resolve_env(self._task, verifier.env)
        try:
            with sandbox.as_user(verifier.user):
                result = await run_verifier(sandbox, verifier, env, tests_in_image=tests_in_image)
        except OutsideError:
            await self._keep_logs(sandbox)  # They may show why there is no reward.
            raise
        await self._keep_logs(sandbox)
        return StepResult(
            rewards=result.rewards,
            tampered=tuple(to_jsonable(sorted({*tampered, *result.planted}))),
            log=truncate_middle(result.log, 16_000),
            symptoms=await collect_symptoms(sandbox, result.log) if is_short_of_full(result.rewards) else (),
        )

    async def _keep_logs(self, sandbox: Sandbox) -> None:
        self._notes += await attach_logs(sandbox, self._step_name)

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
