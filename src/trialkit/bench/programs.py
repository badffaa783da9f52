"""Set up the external agent programs of a benchmark: their task's tools, and what they may see of the host."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from trialkit.agents.program_command import AgentFolder
from trialkit.agents.program_setup import ServerConfig, TaskTools
from trialkit.agents.programs import COMMAND_PREFIX, ProgramAgent, create_program_agent
from trialkit.agents.shell import ShellLimits
from trialkit.bench.own_agent import read_agent_folder
from trialkit.errors import UsageError
from trialkit.project.mirror import mirrored_path
from trialkit.tasks.mcp_headers import resolve_headers
from trialkit.tasks.task import Task


class ProgramFactory:
    """Creates a benchmark's programs. `folder` is where its command was typed, and `mounted` is `--mount-agent`."""

    def __init__(self, folder: str, mounted: str | None) -> None:
        self._folder = folder
        self._mounted = mounted

    def create(
        self, name: str, model: str, task: Task | None = None, limits: ShellLimits | None = None
    ) -> ProgramAgent:
        """Return the agent for one attempt, or raise UsageError. With no task, it is good only for checks."""
        limits = limits or ShellLimits()
        return create_program_agent(
            name,
            model,
            steps=limits.steps,
            cost=limits.cost,
            tokens=limits.tokens,
            folder=Path(mirrored_path(self._folder)),
            tools=list_task_tools(task) if task else None,
            agent_folder=self._agent_folder if name.startswith(COMMAND_PREFIX) else None,
        )

    @cached_property
    def _agent_folder(self) -> AgentFolder | None:
        if self._mounted is None:
            return None
        return read_agent_folder(Path(mirrored_path(self._mounted)).resolve())


def list_task_tools(task: Task) -> TaskTools:
    """Return the task's MCP servers and skills. Raise UsageError if a header needs a variable that is not set."""
    servers = []
    for server in task.environment.mcp_servers:
        headers = resolve_headers(task, server)
        servers.append(ServerConfig(server.name, server.transport, server.url, server.command, server.args, headers))
    return TaskTools(tuple(servers), task.environment.skills_dir)


def check_nothing_is_exposed(mounted_paths: Sequence[str], tasks: Sequence[Task]) -> None:
    """Raise UsageError if an agent could read a task's tests or solution in one of these paths of the host."""
    for mounted in sorted({Path(path).resolve() for path in mounted_paths}):
        for task in tasks:
            for hidden in _list_hidden_paths(task):
                if hidden.is_relative_to(mounted) or mounted.is_relative_to(hidden):
                    raise UsageError(
                        f"mounting {mounted} would show the agent {hidden}, which is for grading {task.id}: "
                        "keep the agent, and the Python packages that it uses, in a folder apart from the tasks"
                    )


def _list_hidden_paths(task: Task) -> Iterator[Path]:
    if task.kind == "project":
        yield Path(task.path).resolve()  # Its `verify` command is a test.
    for step in task.steps:
        if step.solution:
            yield Path(step.solution.path).resolve()
        if step.verifier:
            for tests in step.verifier.tests:
                yield Path(tests.path).resolve()
