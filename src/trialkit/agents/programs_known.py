"""Where each outside agent is on the host, and how it is started in a sandbox."""

import os
import platform
import re
import shlex
import shutil
from hashlib import sha256
from pathlib import Path

from trialkit.core.errors import UsageError
from trialkit.core.record import Record
from trialkit.models.providers import Endpoint

HOME = "/.trialkit/agent"

_RELATIVE = re.compile(r"""\s*(?=["']?\.\.?/)(\\.|"[^"\\]*"|'[^']*'|[^\s"'\\;&|<>])+""")
_CLAUDE = "--print --dangerously-skip-permissions --no-session-persistence --disallowedTools WebSearch WebFetch"
_CLAUDE_ENV = {
    "IS_SANDBOX": "1",  # Without it, root may not skip the prompts for permission.
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_MAX_RETRIES": "2",  # The pipeline has already retried, except for a cut stream.
}
_CODEX = "exec --dangerously-bypass-approvals-and-sandbox --skip-git-repo-check --ephemeral --color never"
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
    command: str
    """A line for bash, which reads the instruction from its input."""
    binds: dict[str, str] = {}
    env: dict[str, str] = {}
    script: str = ""
    """The user's own file that it runs."""
    version: str = ""
    version_command: str = ""
    """Run inside: the host never runs the program."""


def any_command(line: str, folder: Path) -> Program:
    """A first word such as `./agent.py` is a file of the host. Only it is shown: its folder may hold the tests."""
    if not line.strip():
        raise UsageError('the agent has no command: write one, as in "command:./agent.py"')
    if not (first := _RELATIVE.match(line)):
        return Program(line)
    if not ((file := (folder / shlex.split(first[0])[0]).resolve()).is_file() and os.access(file, os.R_OK | os.X_OK)):
        raise UsageError(f"the agent {file} must be a file that can be run: check the path, and `chmod +x` it")
    version = sha256(file.read_bytes()).hexdigest()[:12]
    command = f'"$AGENT"/{shlex.quote(file.name)}{line[first.end() :]}'
    return Program(command, {f"{HOME}/{file.name}": str(file)}, script=str(file), version=version)


def claude_code(place: Endpoint, path: str | None) -> Program:
    _needs_api("claude-code", "Anthropic Messages", "anthropic", place)
    file = _native("claude", "@anthropic-ai/claude-code", "claude", path)
    command = f'"$AGENT"/claude --model "$MODEL" {_CLAUDE}'
    return Program(command, {f"{HOME}/claude": str(file)}, _CLAUDE_ENV, version_command='"$AGENT"/claude --version')


def codex(place: Endpoint, path: str | None) -> Program:
    _needs_api("codex", "OpenAI Responses", "openai", place)
    file = _native("codex", "@openai/codex", "vendor/*/bin/codex", path)
    packaged = (file.parent.parent / "codex-package.json").is_file()  # Its own tools lie beside it.
    binds = {HOME: str(file.parent.parent)} if packaged else {f"{HOME}/bin/codex": str(file)}
    setup = f'mkdir -p ~/.codex && printf {shlex.quote(_CODEX_CONFIG)} "$OPENAI_BASE_URL" >~/.codex/config.toml'
    command = f'{setup} && "$AGENT"/bin/codex {_CODEX} --model "$MODEL" -'
    return Program(command, binds, version_command='"$AGENT"/bin/codex --version')


def _needs_api(agent: str, api: str, maker: str, place: Endpoint) -> None:
    """Other servers, such as OpenRouter, Ollama and llama.cpp, speak several."""
    if place.hosted and place.provider.name not in (maker, "openrouter"):
        raise UsageError(
            f"{agent} speaks {api}, which {place.provider.name} does not serve, and the gateway does not translate: "
            f'give it a model such as "{maker}/NAME"'
        )


def _native(command: str, package: str, within: str, path: str | None) -> Path:
    """The Linux executable itself, so that the sandbox needs no Node. npm puts it in a package of its own."""
    if found := shutil.which(command, path=path):
        real = Path(found).resolve()
        machine = "arm64" if platform.machine() in ("arm64", "aarch64") else "x64"
        folders = [folder for folder in real.parents if "node_modules" in folder.parts]
        pattern = f"{package}-linux-{machine}/{within}"
        beside = (file for folder in folders for nest in ("", "node_modules/") for file in folder.glob(nest + pattern))
        for file in (real, *beside):
            with file.open("rb") as content:
                if content.read(4) == b"\x7fELF":
                    return file.resolve()
    problem = f"{found} is not a build for Linux" if found else f"`{command}` is not on the PATH"
    raise UsageError(f"{problem}. On Linux, install it with `npm install --global {package}`")
