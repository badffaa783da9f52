"""Grade an agent's work on a step: undo its tampering, and run the tests in its sandbox or in a fresh one."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from trialkit.errors import OutsideError, quote_names
from trialkit.sandbox.sandbox import Sandbox
from trialkit.sandbox.spec import SandboxSpec
from trialkit.sandbox.startup import open_sandbox
from trialkit.sandbox.tree import FileTree, Snapshot, changed_paths
from trialkit.tasks.collect_hooks import HookRunner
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
from trialkit.tasks.logs import attach_logs
from trialkit.tasks.plan import TaskPlan, resolve_env
from trialkit.tasks.planted_rewards import watch_decoy
from trialkit.tasks.processes import ProcessWatcher
from trialkit.tasks.results import StepResult, is_short_of_full
from trialkit.tasks.tampering import find_links_to_tests, protected_matcher, restore_in_sandbox, restore_in_trees
from trialkit.tasks.task import Step, Verifier
from trialkit.tasks.transfer import CACHE_PATTERNS, collect_from_other_services, collect_work, deliver_work
from trialkit.tasks.unkept_work import UnkeptWork
from trialkit.tasks.verifier import collect_symptoms, run_verifier
from trialkit.values.jsonable import to_jsonable
from trialkit.values.text import truncate_middle

_PLANTING_LOG = "the reward is 0, because a process that the agent left writes a reward file"


class Grader:
    """Grades the steps of one attempt. It remembers how the sandbox started, to tell what the agent changed."""

    def __init__(self, plan: TaskPlan, sandbox: Sandbox, unkept_work: UnkeptWork | None) -> None:
        self.notes: list[str] = []
        """What was left out or removed during grading."""
        self._plan = plan
        self._task = plan.task
        self._sandbox = sandbox
        self._unkept_work = unkept_work
        self._step = plan.task.steps[0]  # The step that is being graded.
        self._workdir = sandbox.portable_path("")
        self._initial_workspace: FileTree = {}
        self._is_protected = protected_matcher(plan.task.protect)
        self._protected_originals: FileTree = {}  # The protected files as the task's set-up left them.
        self._image_tests: FileTree = {}  # What a shared verifier finds in /tests, besides the task's own tests.
        self._processes = ProcessWatcher(sandbox)

    async def record_start(self, workspace: FileTree) -> None:
        """Call this after the first step's set-up, and before the agent starts."""
        self._initial_workspace = workspace
        instructions = " ".join(step.instruction for step in self._task.steps)
        self._is_protected = protected_matcher(self._task.protect, instructions, workspace)
        self._protected_originals = await self._read_protected_files()

        has_shared_verifier = None in self._plan.verifier_specs and self._task.has_tests
        if not has_shared_verifier:
            return
        if not self._step.name:  # As in Harbor, each of a task's `[[steps]]` is graded with an empty /tests.
            self._image_tests = await read_image_tests(self._sandbox)
        if self._plan.spec.capabilities.isolated:
            await self._processes.start()

    @asynccontextmanager
    async def accept_changes(self) -> AsyncIterator[None]:
        """What the block does to protected files is the task's own doing. Any other difference may be the agent's."""
        before = await self._read_protected_files()
        yield
        after = await self._read_protected_files()
        for path in changed_paths(before, after):
            self._protected_originals.pop(path, None)
            if path in after:
                self._protected_originals[path] = after[path]

    async def grade(
        self, step: Step, verifier_spec: SandboxSpec | None, workspace: Snapshot, hooks: HookRunner
    ) -> StepResult:
        """Run the step's tests. After the last step, a separate verifier closes the agent's sandbox."""
        self._step = step
        if step.verifier is None:
            await self._keep_logs(self._sandbox)
            return StepResult()
        log_paths = await list_logs_folder(self._sandbox)
        planted = [path for path in log_paths if path in REWARD_PATHS]
        if verifier_spec is not None:
            return await self._grade_in_fresh_sandbox(step.verifier, verifier_spec, workspace, planted, hooks)

        await hooks.run_in_other_services()
        result = await self._grade_in_agent_sandbox(step.verifier, workspace, log_paths, planted)
        if not self._is_last_step:
            # The agent must not see the tests or the rewards during its next step.
            await self._sandbox.remove(TESTS_DIR, VERIFIER_LOGS_DIR)
        return result

    async def _grade_in_agent_sandbox(
        self, verifier: Verifier, workspace: Snapshot, log_paths: list[str], planted: list[str]
    ) -> StepResult:
        # A `verify` command is graded by its exit code, so no process can write its reward.
        may_be_planting = verifier.command is None and (bool(planted) or await self._may_have_left_processes())
        if may_be_planting and (written := await watch_decoy(self._sandbox)):
            return StepResult(rewards={"reward": 0.0}, tampered=tuple(written), log=_PLANTING_LOG)

        await self._clear_logs_folder(log_paths)
        await reset_tests_folder(self._sandbox, self._image_tests)
        links = find_links_to_tests(self._workdir, self._initial_workspace, workspace.tree)
        await self._sandbox.remove(*links)
        protected_files = await self._read_protected_files()
        restored = await restore_in_sandbox(self._sandbox, self._protected_originals, protected_files)
        result = await self._run_tests(self._sandbox, verifier, planted + links + restored, tests_in_image=False)

        # A process may have started to write only after the first decoy.
        has_earned_reward = any(value > 0 for value in (result.rewards or {}).values())
        if may_be_planting and has_earned_reward and (written := await watch_decoy(self._sandbox)):
            return StepResult(rewards={"reward": 0.0}, tampered=(*result.tampered, *written), log=_PLANTING_LOG)
        return result

    async def _may_have_left_processes(self) -> bool:
        commands = await self._processes.list_new_commands()
        return commands is None or len(commands) > 0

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
            self.notes.append(f"files that the task does not name were removed before the tests: {names}")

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

        if self._is_last_step and verifier.other_services:
            await self._sandbox.stop_main_service()  # The agent's processes must not change what is collected.
        await hooks.run_in_other_services()
        await collect_from_other_services(self._sandbox, verifier, trees)
        if self._is_last_step:
            await self._sandbox.close()  # Processes that the agent left running must not even slow the tests down.

        # The verifier gets neither the agent's program nor the unix sockets through which it reached the host.
        binds = {}
        for path, host_path in spec.options.binds.items():
            if not path.startswith("/.trialkit/") and not Path(host_path).is_socket():
                binds[path] = host_path
        spec = spec.with_options(binds=binds, gateway=False, snapshot=False)
        async with await open_sandbox(spec, self._task.folder, {}) as sandbox:
            self.notes += sandbox.notes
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
        self.notes += await attach_logs(sandbox, self._step.name)

    async def _read_protected_files(self) -> FileTree:
        snapshot = await self._sandbox.snapshot(exclude=CACHE_PATTERNS, only=self._is_protected)
        return snapshot.complete_tree()

    @property
    def _is_last_step(self) -> bool:
        return self._step is self._task.steps[-1]
