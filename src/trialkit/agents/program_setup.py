"""Locate an external agent program on the host, and describe how to start it in a sandbox."""

import os
import platform
import re
import shlex
import shutil
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path

from trialkit.errors import UsageError
from trialkit.models.providers import Endpoint
from trialkit.values.record import Record

AGENT_DIR = "/.trialkit/agent"
"""Where a program's files are mounted in the sandbox. Its command finds this folder in the variable $AGENT."""

# This matches a first shell word that starts with ./ or ../, including its quotes and escapes.
_LEADING_RELATIVE_PATH = re.compile(r"""\s*(?=["']?\.\.?/)(\\.|"[^"\\]*"|'[^']*'|[^\s"'\\;&|<>])+""")
_ELF_MAGIC = b"\x7fELF"

_CLAUDE_FLAGS = "--print --dangerously-skip-permissions --disallowedTools WebSearch WebFetch"
_CLAUDE_ENV = {
    "IS_SANDBOX": "1",  # Without this, root is not allowed to skip the permission prompts.
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_MAX_RETRIES": "2",  # trialkit has already retried every failure, except for an interrupted stream.
}
_CODEX_FLAGS = "--dangerously-bypass-approvals-and-sandbox --skip-git-repo-check"
# This is a format for printf, which fills in the gateway's URL inside the sandbox.
_CODEX_CONFIG = """\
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


class Program(Record):
    """How to run an agent program in a sandbox."""

    command: str
    """A bash command line. It receives the instruction on its standard input."""
    binds: dict[str, str] = {}
    """The program's files on the host, keyed by the paths at which they are mounted."""
    env: dict[str, str] = {}
    script: str = ""
    """The host path of the user's own script, if the command runs one."""
    version: str = ""
    version_command: str = ""
    """A command that prints the version. It runs in the sandbox, because the host never runs an agent program."""
    first_turn_command: str = ""
    """Like `command`, but it saves the conversation in the folder $SESSION, and prints only its reply to stdout."""
    next_turn_command: str = ""
    """Continues the conversation that is saved in $SESSION."""
    folder: str = AGENT_DIR
    """Where its files are in the sandbox."""
    instruction_file: str = "/tmp/.trialkit-instruction"


def prepare_command(command_line: str, folder: Path) -> Program:
    """Describe a user's own command. A first word such as `./agent.py` names a host file, relative to `folder`.

    Only that one file is mounted, because its folder may contain the tests.
    """
    if not command_line.strip():
        raise UsageError('the agent has no command: write one, as in "command:./agent.py"')
    first_word = _LEADING_RELATIVE_PATH.match(command_line)
    if first_word is None:
        return Program(command_line)

    relative_path = shlex.split(first_word[0])[0]
    script = (folder / relative_path).resolve()
    if not script.is_file() or not os.access(script, os.R_OK | os.X_OK):
        raise UsageError(f"the agent {script} must be a file that can be run: check the path, and `chmod +x` it")
    arguments = command_line[first_word.end() :]
    return Program(
        command=f'"$AGENT"/{shlex.quote(script.name)}{arguments}',
        binds={f"{AGENT_DIR}/{script.name}": str(script)},
        script=str(script),
        version=sha256(script.read_bytes()).hexdigest()[:12],
    )


def prepare_claude_code(endpoint: Endpoint | None, search_path: str | None) -> Program:
    """Describe the Claude Code that is installed on the host."""
    _require_api(endpoint, agent="claude-code", api="Anthropic Messages", provider="anthropic")
    executable = _find_linux_executable("claude", "@anthropic-ai/claude-code", "claude", search_path)
    claude = f'"$AGENT"/claude {_model_flag(endpoint)} {_CLAUDE_FLAGS}'
    return Program(
        command=f"{claude} --no-session-persistence",
        first_turn_command=f'CLAUDE_CONFIG_DIR="$SESSION" {claude}',
        next_turn_command=f'CLAUDE_CONFIG_DIR="$SESSION" {claude} --continue',
        binds={f"{AGENT_DIR}/claude": str(executable)},
        env=_CLAUDE_ENV,
        version_command='"$AGENT"/claude --version',
    )


def prepare_codex(endpoint: Endpoint | None, search_path: str | None) -> Program:
    """Describe the Codex that is installed on the host."""
    _require_api(endpoint, agent="codex", api="OpenAI Responses", provider="openai")
    executable = _find_linux_executable("codex", "@openai/codex", "vendor/*/bin/codex", search_path)
    package_dir = executable.parent.parent
    if (package_dir / "codex-package.json").is_file():
        # A packaged Codex needs the tools that are installed next to it.
        binds = {AGENT_DIR: str(package_dir)}
    else:
        binds = {f"{AGENT_DIR}/bin/codex": str(executable)}
    print_config = f'printf {shlex.quote(_CODEX_CONFIG)} "$OPENAI_BASE_URL"'
    configure_home = f"mkdir -p ~/.codex && {print_config} >~/.codex/config.toml"
    configure_session = f'export CODEX_HOME="$SESSION" && {print_config} >"$SESSION"/config.toml'
    codex = '"$AGENT"/bin/codex exec'
    flags = f"{_CODEX_FLAGS} {_model_flag(endpoint)}"
    return Program(
        command=f"{configure_home} && {codex} {flags} --ephemeral --color never -",
        first_turn_command=f"{configure_session} && {codex} {flags} -",
        next_turn_command=f"{configure_session} && {codex} resume --last {flags} -",
        binds=binds,
        version_command='"$AGENT"/bin/codex --version',
    )


def _model_flag(endpoint: Endpoint | None) -> str:
    """Without a model, a program uses its own default."""
    return '--model "$MODEL"' if endpoint else ""


def _require_api(endpoint: Endpoint | None, *, agent: str, api: str, provider: str) -> None:
    """Raise UsageError if the model's provider is known not to serve the API that the agent uses."""
    # OpenRouter serves several APIs, and so do local servers such as Ollama and llama.cpp.
    if endpoint and endpoint.hosted and endpoint.provider.name not in (provider, "openrouter"):
        raise UsageError(
            f"{agent} speaks {api}, which {endpoint.provider.name} does not serve, and the gateway does not translate: "
            f'give it a model such as "{provider}/NAME"'
        )


def _find_linux_executable(command: str, npm_package: str, path_in_package: str, search_path: str | None) -> Path:
    """Return a program's native Linux executable, so that the sandbox does not need Node."""
    install_hint = f"On Linux, install it with `npm install --global {npm_package}`"
    found = shutil.which(command, path=search_path)
    if not found:
        raise UsageError(f"`{command}` is not on the PATH. {install_hint}")
    for candidate in _candidate_executables(Path(found).resolve(), npm_package, path_in_package):
        with candidate.open("rb") as file:
            if file.read(len(_ELF_MAGIC)) == _ELF_MAGIC:
                return candidate.resolve()
    raise UsageError(f"{found} is not a build for Linux. {install_hint}")


def _candidate_executables(launcher: Path, npm_package: str, path_in_package: str) -> Iterator[Path]:
    """Yield the command itself, and then the files of the platform-specific package that npm installs near it."""
    yield launcher
    architecture = "arm64" if platform.machine() in ("arm64", "aarch64") else "x64"
    pattern = f"{npm_package}-linux-{architecture}/{path_in_package}"
    for folder in launcher.parents:
        if "node_modules" in folder.parts:
            yield from folder.glob(pattern)
            yield from folder.glob(f"node_modules/{pattern}")
