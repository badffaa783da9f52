"""How to run Claude Code."""

import json
import shlex

from trialkit.agents.installed.preparation import (
    copy_skills,
    find_linux_executable,
    find_npm_files,
    model_flag,
    platform_package,
    require_api,
)
from trialkit.agents.program_setup import (
    AGENT_DIR,
    CHOOSE_AGENT_HOME,
    MCP_CONFIG_FILE,
    Program,
    SetupCommand,
    TaskTools,
    describe_servers_as_json,
)
from trialkit.models.providers import Endpoint

_NPM_PACKAGE = "@anthropic-ai/claude-code"
_FLAGS = "--print --dangerously-skip-permissions --disallowedTools WebSearch WebFetch"
_ENV = {
    "IS_SANDBOX": "1",  # Without this, root is not allowed to skip the permission prompts.
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_MAX_RETRIES": "2",  # trialkit has already retried every failure, except for an interrupted stream.
    "CLAUDE_CODE_MCP_STARTUP_WAIT_MS": "30000",  # Without this, the first model call lacks a slow server's tools.
}
# The build for glibc cannot be given the host's libraries, because it runs its own file again for `grep` and `find`.
_CHOOSE_BUILD = (
    'claude="$AGENT"/claude; if [ -e "$claude-musl" ] && [ -e /lib/ld-musl-$(uname -m).so.1 ]; '
    'then claude="$claude-musl"; fi'
)
_CONFIGURE = (
    f'{_CHOOSE_BUILD}; {CHOOSE_AGENT_HOME}; export CLAUDE_CONFIG_DIR="$agent_home"/.claude; '
    'mkdir -p "$CLAUDE_CONFIG_DIR"'
)
# `--print` never asks whether a folder is trusted, but `mcp get` starts a server only in one that is.
_TRUST_ALL_FOLDERS = {"projects": {"/": {"hasTrustDialogAccepted": True}}}
# Without bash it would start, but every command of the model's would fail.
_REQUIRE_BASH = 'command -v bash >/dev/null || { echo "the image has no bash"; exit 1; }'


def prepare_claude_code(endpoint: Endpoint | None, search_path: str | None, tools: TaskTools) -> Program:
    """Describe the Claude Code that is installed on the host."""
    require_api(endpoint, agent="claude-code", api="Anthropic Messages", provider="anthropic")
    executable = find_linux_executable("claude", _NPM_PACKAGE, "claude", search_path)
    binds = {f"{AGENT_DIR}/claude": str(executable)}
    musl_package = f"{platform_package(_NPM_PACKAGE)}-musl"
    musl_build = next(find_npm_files(executable, f"{musl_package}/claude"), None)
    if musl_build:
        binds[f"{AGENT_DIR}/claude-musl"] = str(musl_build.resolve())

    claude = f'"$claude" {model_flag(endpoint)} {_FLAGS}'
    turn = f'{_CHOOSE_BUILD} && CLAUDE_CONFIG_DIR="$SESSION" {claude}'
    return Program(
        command=f"{_CONFIGURE} && {claude} --no-session-persistence",
        first_turn_command=turn,
        next_turn_command=f"{turn} --continue",
        binds=binds,
        env=_ENV,
        version_command=f'{_REQUIRE_BASH}; {_CHOOSE_BUILD}; "$claude" --version',
        start_advice=(
            "It needs bash, and glibc or musl, in the image. For an image with musl, such as Alpine, install its build "
            f"on this machine: `npm install --global --force {_NPM_PACKAGE} {musl_package}`"
        ),
        mcp_config=json.dumps(describe_servers_as_json(tools.servers) | _TRUST_ALL_FOLDERS),
        setup=_list_setup_commands(tools),
    )


def _list_setup_commands(tools: TaskTools) -> tuple[SetupCommand, ...]:
    commands = []
    if tools.skills_dir:
        commands.append(copy_skills(tools.skills_dir, _CONFIGURE, "CLAUDE_CONFIG_DIR"))
    if tools.servers:
        register = f'{_CONFIGURE} && cp {MCP_CONFIG_FILE} "$CLAUDE_CONFIG_DIR"/.claude.json'
        commands.append(SetupCommand(register, "the task's MCP servers cannot be registered"))
    # Claude Code would carry on without a server that fails, and the model would be blamed for the missing tools.
    for server in tools.servers:
        print_status = f'"$claude" mcp get -- {shlex.quote(server.name)} | grep -E "^ *(Status|Issue):"'
        check = f'{_CONFIGURE}; status=$({print_status}); echo "$status"; echo "$status" | grep -q " Connected$"'
        commands.append(SetupCommand(check, f'claude-code cannot use the task\'s MCP server "{server.name}"'))
    return tuple(commands)
