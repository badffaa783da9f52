"""Set up the external agent programs of a benchmark: their task's tools, and what they may see of the host."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from trialkit.agents.program_setup import ServerConfig, TaskTools
from trialkit.errors import UsageError
from trialkit.tasks.mcp_headers import resolve_headers
from trialkit.tasks.task import Task


def list_task_tools(task: Task) -> TaskTools:
    """Return the task's MCP servers and skills. Raise UsageError if a header needs a variable that is not set."""
    servers = []
    for server in task.environment.mcp_servers:
        headers = resolve_headers(task, server)
        servers.append(ServerConfig(server.name, server.transport, server.url, server.command, server.args, headers))
    return TaskTools(tuple(servers), task.environment.skills_dir)


def check_nothing_is_exposed(mounted_paths: Iterable[Path], tasks: Sequence[Task]) -> None:
    """Raise UsageError if an agent could read a task's tests or solution in one of these paths of the host."""
    for mounted in {path.resolve() for path in mounted_paths}:
        for task in tasks:
            for hidden in _list_hidden_paths(task):
                if hidden.is_relative_to(mounted) or mounted.is_relative_to(hidden):
                    raise UsageError(
                        f"the agent needs {mounted} in its sandbox, where it could read the tests or the solution of "
                        f"{task.id} ({hidden}). Keep the agent and its Python packages in folders apart from the tasks"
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
