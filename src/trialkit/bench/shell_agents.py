"""Build the shell agent for a task. Its options are part of its name, as in `shell+editor`, and so of its variant."""

from typing import Any

from trialkit.agents.shell import ShellAgent, ShellLimits
from trialkit.agents.tools.mcp_servers import McpServer, require_mcp_library
from trialkit.errors import UsageError, did_you_mean, quote_names
from trialkit.models.client import Model
from trialkit.tasks.mcp_headers import resolve_headers
from trialkit.tasks.task import Task

_OPTIONS = ("editor", "caching", "compaction")


def is_shell_agent(name: str) -> bool:
    return name == "shell" or name.startswith("shell+")


def normalize_shell_name(name: str) -> str:
    """Put the options in one order, so that one agent is always one variant. Raise UsageError for an unknown one."""
    chosen = name.split("+")[1:]
    for option in chosen:
        if option not in _OPTIONS:
            problem = f'the shell agent has no option "{option}": it has {quote_names(_OPTIONS)}.'
            raise UsageError(problem + did_you_mean(option, _OPTIONS))
    ordered = [option for option in _OPTIONS if option in chosen]
    return "+".join(["shell", *ordered])


def create_shell_agent(name: str, task: Task, model: str, effort: str | None, limits: ShellLimits) -> ShellAgent:
    """Return an agent that has the task's MCP servers and skills. Raise UsageError if it cannot be given them."""
    options = name.split("+")[1:]
    model_options: dict[str, Any] = {"reasoning_effort": effort}
    if "caching" in options:
        model_options["prompt_caching"] = True
    return ShellAgent(
        model=Model(model, model_options),
        limits=limits,
        compaction="compaction" in options,
        has_editor="editor" in options,
        mcp_servers=list_mcp_servers(task),
        skills_dir=task.environment.skills_dir,
    )


def list_mcp_servers(task: Task) -> list[McpServer]:
    """Raise UsageError if the `mcp` library, or a variable that a server's headers name, is missing."""
    servers = []
    for server in task.environment.mcp_servers:
        require_mcp_library(f'the task "{task.id}" has an MCP server, so the shell agent')
        if server.transport == "stdio":
            servers.append(McpServer(server.name, "stdio", command=(server.command or "", *server.args)))
        else:
            headers = resolve_headers(task, server)
            servers.append(McpServer(server.name, server.transport, url=server.url or "", headers=headers))
    return servers


def shell_sandbox_options(task: Task) -> dict[str, Any]:
    """The agent runs on the host, and reaches a task's MCP servers through the gateway's folder of sockets."""
    return {"gateway": True} if task.environment.mcp_servers else {}
