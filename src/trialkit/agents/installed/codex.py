"""How to run Codex."""

import json
import shlex

from trialkit.agents.installed.preparation import copy_skills, find_linux_executable, model_flag, require_api
from trialkit.agents.program_setup import (
    AGENT_DIR,
    CHOOSE_AGENT_HOME,
    MCP_CONFIG_FILE,
    Program,
    ServerConfig,
    TaskTools,
)
from trialkit.models.providers import Endpoint

_FLAGS = "--dangerously-bypass-approvals-and-sandbox --skip-git-repo-check"
# This is a format for printf, which fills in the gateway's URL inside the sandbox.
_CONFIG = """\
model_provider = "trialkit"
web_search = "disabled"
check_for_update_on_startup = false
analytics.enabled = false

[model_providers.trialkit]
name = "trialkit"
base_url = "%s"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 2
"""
# Such a task is not refused, because "sse" is also Harbor's default for a server that names no transport.
_SSE_ADVICE = "Codex cannot use an MCP server over SSE: serve it over streamable-http, or use another agent"
_WRITE_CONFIG = f'printf {shlex.quote(_CONFIG)} "$OPENAI_BASE_URL" >"$CODEX_HOME"/config.toml'
_CHOOSE_HOME = f'{CHOOSE_AGENT_HOME}; export CODEX_HOME="$agent_home"/.codex; mkdir -p "$CODEX_HOME"'


def prepare_codex(endpoint: Endpoint | None, search_path: str | None, tools: TaskTools) -> Program:
    """Describe the Codex that is installed on the host."""
    require_api(endpoint, agent="codex", api="OpenAI Responses", provider="openai")
    executable = find_linux_executable("codex", "@openai/codex", "vendor/*/bin/codex", search_path)
    package_dir = executable.parent.parent
    if (package_dir / "codex-package.json").is_file():
        # A packaged Codex needs the tools that are installed next to it.
        binds = {AGENT_DIR: str(package_dir)}
    else:
        binds = {f"{AGENT_DIR}/bin/codex": str(executable)}

    configure = f"{_CHOOSE_HOME} && {_WRITE_CONFIG}"
    if tools.servers:
        configure += f' && cat {MCP_CONFIG_FILE} >>"$CODEX_HOME"/config.toml'
    configure_session = f'export CODEX_HOME="$SESSION" && {_WRITE_CONFIG}'
    codex = '"$AGENT"/bin/codex exec'
    flags = f"{_FLAGS} {model_flag(endpoint)}"
    return Program(
        command=f"{configure} && {codex} {flags} --ephemeral --color never -",
        first_turn_command=f"{configure_session} && {codex} {flags} -",
        next_turn_command=f"{configure_session} && {codex} resume --last {flags} -",
        binds=binds,
        version_command='"$AGENT"/bin/codex --version',
        early_exit_advice=_SSE_ADVICE if any(server.transport == "sse" for server in tools.servers) else "",
        mcp_config="".join(map(_describe_server, tools.servers)),
        setup=(copy_skills(tools.skills_dir, _CHOOSE_HOME, "CODEX_HOME"),) if tools.skills_dir else (),
    )


def _describe_server(server: ServerConfig) -> str:
    """Return a server's table in Codex's TOML config."""
    # With `required`, Codex exits if the server fails. Otherwise the model would be blamed for the missing tools.
    lines = [f"[mcp_servers.{_to_toml(server.name)}]", "required = true"]
    if server.transport == "stdio":
        lines.append(f"command = {_to_toml(server.command)}")
        lines.append(f"args = {_to_toml(server.args)}")
    else:
        lines.append(f"url = {_to_toml(server.url)}")
        for name, value in server.headers.items():
            lines.append(f"http_headers.{_to_toml(name)} = {_to_toml(value)}")
    return "\n" + "\n".join(lines) + "\n"


def _to_toml(value: str | tuple[str, ...] | None) -> str:
    """Strings, and arrays of them, are written the same way in TOML as in JSON."""
    return json.dumps(value, ensure_ascii=False)
