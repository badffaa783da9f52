"""`trialkit agent`: the shell agent in a sandbox, with a session that is saved after each turn."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from trialkit.agents.shell import AgentObserver as AgentObserver
from trialkit.agents.shell import ShellAgent, StopReason
from trialkit.api.stored_run import store_folder
from trialkit.bench.spec import BenchOptions, limits_for, plan_for, source_of
from trialkit.errors import UsageError, quote_names
from trialkit.models.client import Model
from trialkit.models.providers import endpoint
from trialkit.project.config import find_config
from trialkit.runs.agent_sessions import SavedSession as SavedSession
from trialkit.runs.agent_sessions import SessionStore, apply_changes, update_folder
from trialkit.runs.project import Project, open_project, secrets_of
from trialkit.runs.session import new_id, open_store
from trialkit.sandbox.confined import read_folder
from trialkit.sandbox.diff import GENERATED_PATTERNS, diff_trees
from trialkit.sandbox.initial_files import PRIVATE_PATTERNS
from trialkit.sandbox.sandbox import Sandbox
from trialkit.sandbox.startup import open_sandbox
from trialkit.sandbox.tree import FileTree, Snapshot, gitignore_matcher
from trialkit.tasks.attempt import run_attempt
from trialkit.tasks.discovery import find_tasks
from trialkit.tasks.files import read_text
from trialkit.tasks.results import AttemptResult as AttemptResult
from trialkit.tasks.task import Task
from trialkit.tasks.validation import validate_solution
from trialkit.tracing.clock import now
from trialkit.values.record import Record

_NO_TASK = Task("", "sentence", ())


class AgentRequest(Record, kw_only=True):
    options: BenchOptions
    task: str | None = None
    workspace: str | None = None
    resume: str | None = None
    sandbox: str | None = None
    config: str | None = None


def list_sessions(config: str | None) -> list[SavedSession]:
    return SessionStore(store_folder(config)).newest_first()


@contextmanager
def open_session(request: AgentRequest, observer: AgentObserver) -> Iterator["AgentSession"]:
    if sum(each is not None for each in (request.task, request.workspace, request.resume)) > 1:
        raise UsageError("a task, --workspace and --resume each bring a workspace: give one of them")
    flags = {"sandbox": request.sandbox} if request.sandbox else {}
    with open_project(find_config(request.config), "", flags) as project, asyncio.Runner() as runner:
        session = AgentSession(project, request, observer, runner)
        try:
            yield session
        finally:
            session.close()


class AgentSession:
    """Its methods block, and Ctrl+C cancels the one that is running and raises KeyboardInterrupt."""

    def __init__(
        self, project: Project, request: AgentRequest, observer: AgentObserver, runner: asyncio.Runner
    ) -> None:
        self._project, self._options, self._runner = project, request.options, runner
        self._sessions = SessionStore(project.config.store)
        saved = self._sessions.get(request.resume) if request.resume else SavedSession(id=new_id(), model="")
        source = request.task if request.task is not None else saved.task
        self._task = task = _NO_TASK if source is None else _one_task(source)
        models = self._options.model or ([saved.model] if saved.model else task.defaults.models[:1])
        if len(models) != 1 or len(self._options.effort) > 1:
            raise UsageError("name one model, as in --model openai/gpt-5-mini, and at most one --effort")
        endpoint(models[0], project.settings.models)
        effort = next(iter([*self._options.effort, *filter(None, [saved.effort]), *task.defaults.efforts]), None)
        self.saved = replace(saved, model=models[0], effort=effort, task=None if source is None else source_of(task))
        self.plan = plan_for(task, project.settings.sandbox, self._options)
        model, limits = Model(models[0], {"reasoning_effort": effort}), limits_for(self._options, task)
        self.agent = ShellAgent(model, limits, observer, request.task is None, saved.messages, saved.spend)
        self._sandbox: Sandbox | None = None
        self._files = {part: self._sessions.files(saved.id, part) for part in ("start", "workspace")}
        """As they are saved."""
        self._start, self._now = self._files.values()
        if request.task is None and not request.resume:
            origin = Path(request.workspace or ".").resolve()
            self.saved = replace(self.saved, origin=str(origin))
            self._start = self._now = self._read_origin(origin)

    @property
    def workspace(self) -> Path:
        """Where the workspace is saved."""
        return self._sessions.folder(self.saved.id, "workspace")

    def solve(self, timeout: float | None) -> tuple[str, AttemptResult]:
        """Attempt the task, and grade that. Gives why the agent stopped."""
        stops: list[str] = []

        async def work(instruction: str, sandbox: Sandbox) -> None:
            if not stops:
                self._start = await self._snapshot(sandbox)
            stops.append("time limit")
            stops[-1] = await self._turn(instruction, sandbox)

        if self.plan.needs_validation:
            self._runner.run(validate_solution(self.plan))
        outcome = self._runner.run(run_attempt(self.plan, work, timeout=timeout))
        return next((stop for stop in stops if stop != "submitted"), "submitted"), outcome

    def tell(self, message: str) -> str:
        """One turn, with its own allowance of steps and time. Gives why the agent stopped."""

        async def turn() -> str:
            if self._sandbox is None:
                self._sandbox = await open_sandbox(self.plan.spec, self._task.folder, {})
                await self._sandbox.remove(*(await self._snapshot(self._sandbox)).keys() - self._now.keys())
                await self._sandbox.write_tree(self._now)
            with suppress(TimeoutError):
                async with asyncio.timeout(self._options.timeout or None):
                    return await self._turn(message, self._sandbox)
            return "time limit"

        self.agent.steps = 0
        return self._runner.run(turn())

    def diff(self) -> str:
        return diff_trees(self._start, self._now)

    def apply(self) -> tuple[list[str], list[str]]:
        """Make the agent's changes in the folder that was copied. Gives the files written, and those passed over."""
        if not self.saved.origin:
            raise UsageError(f"a task's own folder is never changed. The work is in {self.workspace}")
        origin = Path(self.saved.origin)
        theirs, left_out = self._read_origin(origin), gitignore_matcher(self._left_out(origin))
        written, passed_over = apply_changes(origin, theirs, self._start, self._now, left_out)
        unchanged = {path: self._start[path] for path in passed_over if path in self._start}
        self._start = {path: entry for path, entry in self._now.items() if path not in passed_over} | unchanged
        self._save()
        return written, passed_over

    def close(self) -> None:
        if self._sandbox:
            self._runner.run(self._sandbox.close())

    async def _turn(self, message: str, sandbox: Sandbox) -> StopReason:
        try:
            return await self.agent.work(message, sandbox)
        finally:
            try:
                self._now = await self._snapshot(sandbox)
            finally:
                self._save()

    async def _snapshot(self, sandbox: Sandbox) -> FileTree:
        return (await sandbox.snapshot(exclude=(*GENERATED_PATTERNS, *self._task.exclude))).complete_tree()

    def _save(self) -> None:
        if not self.agent.messages:
            return
        open_store(self._project).close()
        for part, tree in (("start", self._start), ("workspace", self._now)):
            update_folder(self._sessions.folder(self.saved.id, part), self._files[part], tree)
            self._files[part] = tree
        self.saved = replace(self.saved, updated=now(), messages=self.agent.messages, spend=self.agent.spend)
        self._sessions.save(self.saved, secrets_of(self._project))

    def _left_out(self, origin: Path) -> list[str]:
        ignored = read_text(file).splitlines() if (file := origin / ".gitignore").is_file() else []
        store = self._project.config.store.resolve()
        return [
            *ignored,
            *PRIVATE_PATTERNS,
            *GENERATED_PATTERNS,
            *([f"/{store.relative_to(origin)}"] if origin in store.parents else []),
        ]

    def _read_origin(self, origin: Path) -> FileTree:
        snapshot = Snapshot(self.plan.spec.options.snapshot_mb, self._left_out(origin))
        try:
            return read_folder(origin, snapshot)
        except OSError as error:
            why = str(error).partition(": set")[0] if snapshot.over_limit else error
            raise UsageError(f"{origin} cannot be copied: {why}. Name another folder with --workspace") from None


def _one_task(source: str) -> Task:
    first, *others = tasks = find_tasks([source])
    if others:
        raise UsageError(f"{source} holds {quote_names(task.id for task in tasks)}: name one, or use `trialkit bench`")
    return first
