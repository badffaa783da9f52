"""How to run mini-swe-agent. It is written in Python, so the host's interpreter is mounted along with it."""

import shlex
import shutil
from pathlib import Path

from trialkit.agents.program_setup import CHOOSE_AGENT_HOME, Program, ServerConfig, TaskTools
from trialkit.errors import UsageError
from trialkit.models.providers import Endpoint
from trialkit.sandbox.host_python import ProbeError
from trialkit.sandbox.python_mount import LAUNCHER, mount_python

_INSTALL_HINT = "On Linux, install it with `uv tool install --compile-bytecode mini-swe-agent`, or with pipx"
_ENV = {
    "MSWEA_CONFIGURED": "true",  # Without this, it asks for its settings.
    "MSWEA_SILENT_STARTUP": "1",
    "MSWEA_COST_TRACKING": "ignore_errors",  # The gateway prices the calls.
    "MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT": "3",  # trialkit has already retried every failure.
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",  # Without this, LiteLLM downloads its prices.
}
_CHOOSE_HOME = f'{CHOOSE_AGENT_HOME}; export MSWEA_GLOBAL_CONFIG_DIR="$agent_home"/.config/mini-swe-agent'
# With -I, a file in the workspace cannot replace one of the agent's modules.
_PYTHON = f"{LAUNCHER} -I"
_FLAGS = '--yolo --exit-immediately --cost-limit 0 --task="$INSTRUCTION"'
# It exits with 0 even if it gave up, so its trajectory has to tell whether it finished.
_HAS_SUBMITTED = """grep -q '"exit_status": "Submitted"' "$MSWEA_GLOBAL_CONFIG_DIR"/last_mini_run.traj.json"""


def prepare_mini_swe_agent(endpoint: Endpoint | None, search_path: str | None, tools: TaskTools) -> Program:
    """Describe the mini-swe-agent that is installed on the host."""
    found = shutil.which("mini", path=search_path)
    if not found:
        raise UsageError(f"`mini` is not on the PATH. {_INSTALL_HINT}")
    try:
        binds = mount_python(_find_interpreter(Path(found).resolve()))
    except ProbeError as error:
        raise UsageError(f"the Python of {found} cannot be used: {error}. {_INSTALL_HINT}") from None

    # LiteLLM chooses the API by this prefix.
    api = "anthropic" if endpoint and endpoint.provider.name == "anthropic" else "openai"
    mini = f'{_PYTHON} -m minisweagent.run.mini --model {api}/"$MODEL" {_FLAGS} </dev/null'
    return Program(
        command=f"{_CHOOSE_HOME}; {mini} && {_HAS_SUBMITTED}",
        binds=binds,
        env=_ENV,
        version_command=f"{_CHOOSE_HOME}; {_PYTHON} -c 'import minisweagent; print(minisweagent.__version__)'",
        start_advice=f"The sandbox's user must be able to read its files. {_INSTALL_HINT}",
        instruction_suffix=_describe_servers(tools.servers),
    )


def check_mini_swe_agent_tools(tools: TaskTools) -> None:
    """Raise UsageError if it cannot use something that the task offers."""
    fix = "use another agent for this task, such as claude-code or codex"
    if tools.skills_dir:
        raise UsageError(f"mini-swe-agent cannot use the task's skills: {fix}")
    for server in tools.servers:
        if server.headers:
            raise UsageError(f'mini-swe-agent cannot send the headers that the MCP server "{server.name}" needs: {fix}')


def _find_interpreter(script: Path) -> str:
    """Return the Python that an installed script names in its first line or, if it names a shell, the one beside it."""
    with script.open("rb") as file:
        first_line = file.readline(1000).decode(errors="replace")
    words = first_line.removeprefix("#!").split()
    if words and Path(words[0]).name.startswith("python"):
        return words[0]
    return str(script.with_name("python"))


def _describe_servers(servers: tuple[ServerConfig, ...]) -> str:
    """It has no MCP client. As in Harbor, the model is told where the servers are, and can call them from its shell."""
    if not servers:
        return ""
    lines = ["", "", "You can use these MCP servers:"]
    for server in servers:
        address = server.url
        if server.transport == "stdio":
            address = shlex.join([server.command or "", *server.args])
        lines.append(f"- {server.name} ({server.transport}): {address}")
    return "\n".join(lines)
