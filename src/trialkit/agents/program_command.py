"""How to run a user's own agent, which is given as `command:LINE`."""

import json
import os
import re
import shlex
from hashlib import sha256
from pathlib import Path

from msgspec.structs import replace

from trialkit.agents.program_setup import (
    AGENT_DIR,
    MCP_CONFIG_FILE,
    Program,
    SetupCommand,
    TaskTools,
    describe_servers_as_json,
)
from trialkit.errors import UsageError
from trialkit.sandbox.host_python import ProbeError
from trialkit.sandbox.python_mount import LAUNCHER, CopiedFolder, mount_python
from trialkit.values.jsonable import digest
from trialkit.values.record import Record

# This matches a first shell word that starts with ./ or ../, including its quotes and escapes.
_LEADING_RELATIVE_PATH = re.compile(r"""\s*(?=["']?\.\.?/)(\\.|"[^"\\]*"|'[^']*'|[^\s"'\\;&|<>])+""")


class AgentFolder(Record):
    """A folder of the host that holds a user's agent."""

    path: Path
    copy: Path
    """The copy that sandboxes mount. It has no secrets, and does not change during a run."""
    digest: str
    python: str
    """The interpreter of its virtual environment or, if it has none, trialkit's own."""
    packages: tuple[str, ...]
    """The names and versions of the packages in that environment."""


def prepare_command(command_line: str, folder: Path, tools: TaskTools, agent_folder: AgentFolder | None) -> Program:
    """Describe a user's own command. A first word such as `./agent.py` names a host file, relative to `folder`."""
    if not command_line.strip():
        raise UsageError('the agent has no command: write one, as in "command:./agent.py"')
    program = Program(command_line)
    if agent_folder:
        program = Program(command_line, binds={AGENT_DIR: str(agent_folder.copy)}, version=agent_folder.digest[:12])
    program = _with_script(program, folder, agent_folder)
    program = _with_python(program, agent_folder)
    return _with_tools(program, tools)


def check_command_tools(command_line: str, tools: TaskTools) -> None:
    """Raise UsageError if a command does not take the task's tools. Its model would be blamed for not using them."""
    if tools.servers and not uses_variable(command_line, "MCP_CONFIG"):
        raise UsageError(
            "the task has MCP servers, which the agent's command does not take: "
            'pass it the JSON file that describes them, as in --mcp-config "$MCP_CONFIG"'
        )
    if tools.skills_dir and not uses_variable(command_line, "SKILLS_DIR"):
        raise UsageError(
            "the task has skills, which the agent's command does not take: "
            'pass it their folder, as in --skills "$SKILLS_DIR"'
        )


def uses_variable(command_line: str, name: str) -> bool:
    """Return whether a shell command line contains `$NAME` or `${NAME}`."""
    return re.search(rf"\$\{{?{name}\b", command_line) is not None


def _with_script(program: Program, folder: Path, agent_folder: AgentFolder | None) -> Program:
    """Without an agent folder, only the script itself is mounted, because its folder may contain the tests."""
    first_word = _LEADING_RELATIVE_PATH.match(program.command)
    if first_word is None:
        return program
    script = (folder / shlex.split(first_word[0])[0]).resolve()
    if not script.is_file() or not os.access(script, os.R_OK | os.X_OK):
        raise UsageError(f"the agent {script} must be a file that can be run: check the path, and `chmod +x` it")
    arguments = program.command[first_word.end() :]

    if agent_folder is None:
        return Program(
            command=f'"$AGENT"/{shlex.quote(script.name)}{arguments}',
            binds={f"{AGENT_DIR}/{script.name}": str(script)},
            script=str(script),
            version=sha256(script.read_bytes()).hexdigest()[:12],
        )
    if not script.is_relative_to(agent_folder.path):
        raise UsageError(f"the agent {script} is outside the mounted folder {agent_folder.path}: move it there")
    path_in_folder = str(script.relative_to(agent_folder.path))
    return replace(program, command=f'"$AGENT"/{shlex.quote(path_in_folder)}{arguments}')


def _with_python(program: Program, agent_folder: AgentFolder | None) -> Program:
    if not uses_variable(program.command, "AGENT_PYTHON"):
        return program
    if agent_folder is None:
        raise UsageError("$AGENT_PYTHON is the Python of a mounted agent: name its folder with --mount-agent")
    try:
        binds = mount_python(agent_folder.python, CopiedFolder(agent_folder.path, AGENT_DIR))
    except ProbeError as error:
        raise UsageError(f"{agent_folder.python} cannot be the agent's Python: {error}") from None
    version = digest([program.version, agent_folder.packages])[:12]
    return replace(program, binds=program.binds | binds, env={"AGENT_PYTHON": LAUNCHER}, version=version)


def _with_tools(program: Program, tools: TaskTools) -> Program:
    if tools.servers:
        program = replace(program, mcp_config=json.dumps(describe_servers_as_json(tools.servers)))
    if tools.skills_dir:
        check = SetupCommand('ls "$SKILLS_DIR"/*/SKILL.md', f"the task's skills_dir {tools.skills_dir} has no skill")
        program = replace(program, setup=(check,))
    variables = {"MCP_CONFIG": MCP_CONFIG_FILE if tools.servers else "", "SKILLS_DIR": tools.skills_dir or ""}
    return replace(program, env=program.env | variables)
