"""`trialkit agent`: a session with the shell agent in a sandbox, which is saved after every turn."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from msgspec.structs import replace

from trialkit.agents.loop import StopReason
from trialkit.agents.shell import AgentObserver as AgentObserver
from trialkit.api.stored_run import store_folder
from trialkit.bench.changed_tasks import find_tasks_naming_changes
from trialkit.bench.shell_agents import create_shell_agent, is_shell_agent, normalize_shell_name, shell_sandbox_options
from trialkit.bench.spec import BenchOptions, get_task_source, plan_benchmark_task, resolve_limits
from trialkit.errors import UsageError, quote_names
from trialkit.models.providers import resolve_endpoint
from trialkit.project.config import find_config
from trialkit.records.chat_messages import ChatMessage
from trialkit.runs.agent_sessions import SavedSession as SavedSession
from trialkit.runs.agent_sessions import SessionStore, apply_changes, update_folder
from trialkit.runs.project import Project, collect_secrets, open_project
from trialkit.runs.session import new_id, open_store
from trialkit.sandbox.confined import read_folder
from trialkit.sandbox.diff import GENERATED_PATTERNS, diff_trees
from trialkit.sandbox.sandbox import Sandbox
from trialkit.sandbox.startup import open_sandbox
from trialkit.sandbox.tree import FileTree, Snapshot, gitignore_matcher
from trialkit.tasks.attempt import run_attempt
from trialkit.tasks.broken_tests import BrokenTestsCheck
from trialkit.tasks.results import AttemptResult as AttemptResult
from trialkit.tasks.task import Task
from trialkit.tasks.validation import validate_solution
from trialkit.tasks.workspaces import explain_files_left_out, list_private_patterns
from trialkit.tracing.clock import now
from trialkit.values.record import Record

_CHAT_TASK = Task("", "sentence", ())
"""Stands in for the task in a chat, which has none, and supplies the default settings."""


class AgentRequest(Record, kw_only=True):
    """The arguments of `trialkit agent`. `resume` goes with neither `task` nor `workspace`."""

    options: BenchOptions
    agent: str | None = None
    task: str | None = None
    workspace: str | None = None
    resume: str | None = None
    sandbox: str | None = None
    config: str | None = None


def list_sessions(config: str | None) -> list[SavedSession]:
    return SessionStore(store_folder(config)).newest_first()


@contextmanager
def open_session(request: AgentRequest, observer: AgentObserver) -> Iterator["AgentSession"]:
    """Start or resume a session, and close its sandbox afterwards."""
    if request.resume is not None and (request.task is not None or request.workspace is not None):
        raise UsageError("a resumed session keeps its task and its workspace: leave out the task and --workspace")
    flags = {"sandbox": request.sandbox} if request.sandbox else {}
    with open_project(find_config(request.config), "", flags) as project, asyncio.Runner() as runner:
        session = AgentSession(project, request, observer, runner)
        try:
            yield session
        finally:
            session.close()


class AgentSession:
    """A conversation with the shell agent, and the files that it works on.

    Use `solve` for a task, or `tell` for a chat. In a chat the agent works on a copy of a folder, called the origin,
    which changes only on `apply`. The methods block. Ctrl+C cancels the running one, and raises KeyboardInterrupt.
    """

    def __init__(
        self, project: Project, request: AgentRequest, observer: AgentObserver, runner: asyncio.Runner
    ) -> None:
        self._project = project
        self._options = request.options
        self._runner = runner
        self._sessions = SessionStore(project.config.store)
        self._sandbox: Sandbox | None = None  # A chat's sandbox, which opens with the first message.

        saved = self._sessions.get(request.resume) if request.resume else SavedSession(id=new_id(), model="")
        task_source = request.task if request.task is not None else saved.task
        self._task = _CHAT_TASK
        if task_source is not None:
            self._task = _find_single_task(task_source, request.workspace, project.config.store)
        self.notes = [] if request.resume else explain_files_left_out([self._task])
        """What to tell the user before the session starts."""
        model_name, effort = _choose_model(self._options, saved, self._task)
        resolve_endpoint(model_name, project.settings.models)  # Reject an unknown model before a sandbox starts.
        saved_task = None if task_source is None else get_task_source(self._task)
        agent_name = _choose_agent(request.agent or saved.agent)
        self.saved = replace(saved, model=model_name, effort=effort, agent=agent_name, task=saved_task)
        sandbox_options = shell_sandbox_options(self._task)
        self.plan = plan_benchmark_task(self._task, project.settings.sandbox, self._options, sandbox_options)

        limits = resolve_limits(self._options, self._task)
        is_chat = request.task is None
        self.agent = create_shell_agent(agent_name, self._task, model_name, effort, limits)
        self.agent.observer = observer
        self.agent.interactive = is_chat
        self.agent.spend = saved.spend
        self.agent.messages = cast(list[ChatMessage], saved.messages)  # Stored as plain dicts, so that no key is lost.

        # The agent's changes are the difference between the initial and the current files.
        self._files_on_disk = {part: self._sessions.files(saved.id, part) for part in ("start", "workspace")}
        self._initial_files = self._files_on_disk["start"]
        self._current_files = self._files_on_disk["workspace"]
        if is_chat and not request.resume:
            origin = Path(request.workspace or ".").resolve()
            self.saved = replace(self.saved, origin=str(origin))
            self._initial_files = self._current_files = self._read_origin(origin)
        elif request.workspace is not None:
            # With an origin, the task's work can be applied after --resume.
            self.saved = replace(self.saved, origin=str(Path(request.workspace).resolve()))

    @property
    def workspace(self) -> Path:
        """The folder in which the session's current files are saved."""
        return self._sessions.folder(self.saved.id, "workspace")

    def solve(self, timeout: float | None) -> tuple[str, AttemptResult]:
        """Attempt the task and grade the attempt. Return why the agent stopped, and the result."""
        stop_reasons: list[str] = []  # One for each step of the task.

        async def work(instruction: str, sandbox: Sandbox) -> None:
            is_first_step = not stop_reasons
            if is_first_step:
                self._initial_files = await self._snapshot(sandbox)
            # If the turn is cancelled by a timeout, this reason stays. Otherwise the next line replaces it.
            stop_reasons.append("time limit")
            stop_reasons[-1] = await self._take_turn(instruction, sandbox)

        if self.plan.needs_validation:
            self._runner.run(validate_solution(self.plan))
        result = self._runner.run(run_attempt(self.plan, work, timeout=timeout))
        self.agent.raise_if_servers_were_late()
        self._runner.run(BrokenTestsCheck(self.plan).require_tests_ran(result))
        early_stops = [reason for reason in stop_reasons if reason != "submitted"]
        stop_reason = early_stops[0] if early_stops else "submitted"
        return stop_reason, result

    def tell(self, message: str) -> str:
        """Send a chat message, and return why the agent stopped. The step and time limits apply to each turn."""
        self.agent.steps = 0
        return self._runner.run(self._chat_turn(message))

    def diff(self) -> str:
        """Return the agent's changes that have not been applied, as a unified diff."""
        return diff_trees(self._initial_files, self._current_files)

    def apply(self) -> tuple[list[str], list[str]]:
        """Copy the agent's changes to the origin. Return the paths that were written, and those that were skipped."""
        if not self.saved.origin:
            raise UsageError(f"a task's own folder is never changed. The work is in {self.workspace}")
        origin = Path(self.saved.origin)
        origin_files = self._read_origin(origin)
        is_excluded = gitignore_matcher(self._excluded_patterns(origin))
        written, skipped = apply_changes(origin, origin_files, self._initial_files, self._current_files, is_excluded)

        # What was applied no longer counts as a change. A skipped path keeps its old state, and so stays in the diff.
        initial_files = {path: entry for path, entry in self._current_files.items() if path not in skipped}
        for path in skipped:
            if path in self._initial_files:
                initial_files[path] = self._initial_files[path]
        self._initial_files = initial_files
        self._save()
        return written, skipped

    def close(self) -> None:
        if self._sandbox:
            self._runner.run(self._sandbox.close())

    async def _chat_turn(self, message: str) -> str:
        if self._sandbox is None:
            self._sandbox = await open_sandbox(self.plan.spec, self._task.folder, {})
            # A resumed task's sandbox starts with the task's files, some of which the agent may have deleted.
            fresh_files = await self._snapshot(self._sandbox)
            deleted = fresh_files.keys() - self._current_files.keys()
            await self._sandbox.remove(*deleted)
            await self._sandbox.write_tree(self._current_files)
        try:
            async with asyncio.timeout(self._options.timeout or None):
                return await self._take_turn(message, self._sandbox)
        except TimeoutError:
            return "time limit"

    async def _take_turn(self, message: str, sandbox: Sandbox) -> StopReason:
        """Let the agent work. The conversation is saved however the turn ends, even if the files cannot be read."""
        try:
            return await self.agent.work(message, sandbox)
        finally:
            try:
                self._current_files = await self._snapshot(sandbox)
            finally:
                self._save()

    async def _snapshot(self, sandbox: Sandbox) -> FileTree:
        snapshot = await sandbox.snapshot(exclude=(*GENERATED_PATTERNS, *self._task.exclude))
        return snapshot.complete_tree()

    def _save(self) -> None:
        if not self.agent.messages:
            return
        open_store(self._project).close()  # Sessions are kept in the store's folder, which may not exist yet.
        for part, files in (("start", self._initial_files), ("workspace", self._current_files)):
            update_folder(self._sessions.folder(self.saved.id, part), self._files_on_disk[part], files)
            self._files_on_disk[part] = files
        self.saved = replace(self.saved, updated=now(), messages=self.agent.messages, spend=self.agent.spend)
        self._sessions.save(self.saved, collect_secrets(self._project))

    def _excluded_patterns(self, origin: Path) -> list[str]:
        """Return gitignore patterns for what is neither copied from the origin nor written back to it."""
        patterns = list_private_patterns(origin)
        store = self._project.config.store.resolve()
        if origin in store.parents:
            patterns.append(f"/{store.relative_to(origin)}")
        return patterns

    def _read_origin(self, origin: Path) -> FileTree:
        snapshot = Snapshot(self.plan.spec.options.snapshot_mb, self._excluded_patterns(origin))
        try:
            return read_folder(origin, snapshot)
        except OSError as error:
            # The error for an exceeded limit advises changing a task's settings, which a chat does not have.
            problem = snapshot.describe_exceeded_limit() if snapshot.over_limit else str(error)
            raise UsageError(f"{origin} cannot be copied: {problem}. Name another folder with --workspace") from None


def _choose_agent(name: str) -> str:
    if not is_shell_agent(name):
        raise UsageError(
            f'this command runs only the shell agent, as in --agent shell+editor. For "{name}", use `bench`'
        )
    return normalize_shell_name(name)


def _choose_model(options: BenchOptions, saved: SavedSession, task: Task) -> tuple[str, str | None]:
    """Return the model and its reasoning effort: from the flags, or else the resumed session, or else the task."""
    if options.model:
        models = list(options.model)
    elif saved.model:
        models = [saved.model]
    else:
        models = list(task.defaults.models[:1])
    if len(models) != 1 or len(options.effort) > 1:
        raise UsageError("name one model, as in --model openai/gpt-5-mini, and at most one --effort")

    effort = None
    if options.effort:
        effort = options.effort[0]
    elif saved.effort:
        effort = saved.effort
    elif task.defaults.efforts:
        effort = task.defaults.efforts[0]
    return models[0], effort


def _find_single_task(source: str, workspace: str | None, store: Path) -> Task:
    tasks = find_tasks_naming_changes([source], workspace, store)
    if len(tasks) > 1:
        raise UsageError(f"{source} holds {quote_names(task.id for task in tasks)}: name one, or use `trialkit bench`")
    return tasks[0]
