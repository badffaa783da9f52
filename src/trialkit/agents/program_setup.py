"""How to start an external agent program in a sandbox, and what a task offers to it."""

from typing import Any

from trialkit.values.record import Record

AGENT_DIR = "/.trialkit/agent"
"""Where a program's files are mounted in the sandbox. Its command finds this folder in the variable $AGENT."""

MCP_CONFIG_FILE = "/tmp/.trialkit-mcp"
"""Where the task's MCP servers are described, in the format that the program reads."""


class ServerConfig(Record):
    """An MCP server that a task offers. It has either a `url` or a `command`, for use inside the sandbox."""

    name: str
    transport: str
    url: str | None = None
    command: str | None = None
    args: tuple[str, ...] = ()
    headers: dict[str, str] = {}
    """Their final values, which may be secret."""


class TaskTools(Record):
    """What a task offers to its agent, besides the workspace."""

    servers: tuple[ServerConfig, ...] = ()
    skills_dir: str | None = None
    """The folder in the sandbox that has a folder for each skill."""


class SetupCommand(Record):
    """A command that must succeed before a program starts."""

    command: str
    problem: str
    """What its failure means. The error adds the command's output."""


class Program(Record):
    """How to run an agent program in a sandbox."""

    command: str
    """A shell command line. It receives the instruction on its standard input."""
    binds: dict[str, str] = {}
    """The program's files on the host, keyed by the paths at which they are mounted."""
    env: dict[str, str] = {}
    script: str = ""
    """The host path of the user's own script, if the command runs one."""
    version: str = ""
    version_command: str = ""
    """A command that prints the version. It runs in the sandbox, because the host never runs an agent program."""
    start_advice: str = ""
    """What the user can do if `version_command` fails."""
    early_exit_advice: str = ""
    """What the user can do if it exits before it has called its model."""
    mcp_config: str = ""
    """The content of `MCP_CONFIG_FILE`."""
    setup: tuple[SetupCommand, ...] = ()
    instruction_suffix: str = ""
    first_turn_command: str = ""
    """Like `command`, but it saves the conversation in the folder $SESSION, and prints only its reply to stdout."""
    next_turn_command: str = ""
    """Continues the conversation that is saved in $SESSION."""
    folder: str = AGENT_DIR
    """Where its files are in the sandbox."""
    instruction_file: str = "/tmp/.trialkit-instruction"


# Programs keep their settings in $agent_home. That is the user's home, unless it is read-only or in the workspace.
CHOOSE_AGENT_HOME = (
    "agent_home=~; "
    'case $agent_home/ in "${PWD%/}"/*) agent_home= ;; esac; '
    '[ -w "$agent_home" ] || agent_home=/tmp/.trialkit-home-$(id -u)'
)


def describe_servers_as_json(servers: tuple[ServerConfig, ...]) -> dict[str, Any]:
    """Return the servers in the `mcpServers` format, which Claude Code and many other MCP clients read."""
    entries: dict[str, Any] = {}
    for server in servers:
        if server.transport == "stdio":
            entries[server.name] = {"type": "stdio", "command": server.command, "args": server.args}
        else:
            kind = "sse" if server.transport == "sse" else "http"
            entries[server.name] = {"type": kind, "url": server.url, "headers": server.headers}
    return {"mcpServers": entries}
