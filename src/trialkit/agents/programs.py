"""Agents that are external programs, such as Claude Code. They run in the sandbox, and call models via the gateway."""

import asyncio
import re
from pathlib import Path
from typing import Any, Literal
from weakref import WeakKeyDictionary

from trialkit.agents.installed.claude_code import prepare_claude_code
from trialkit.agents.installed.codex import prepare_codex
from trialkit.agents.installed.mini_swe_agent import check_mini_swe_agent_tools, prepare_mini_swe_agent
from trialkit.agents.lost_servers import require_listening
from trialkit.agents.program_command import AgentFolder, check_command_tools, prepare_command, uses_variable
from trialkit.agents.program_setup import MCP_CONFIG_FILE, Program, ServerConfig, TaskTools
from trialkit.errors import OutsideError, UsageError, did_you_mean, quote_names
from trialkit.models.gateway.lifecycle import Gateway
from trialkit.models.limits.agent_limits import AgentLimits, LimitReached
from trialkit.models.project_context import aliases
from trialkit.models.providers import resolve_endpoint
from trialkit.sandbox.sandbox import CommandResult, Sandbox
from trialkit.tracing.spans import OpenSpan
from trialkit.values.record import Record
from trialkit.values.text import truncate_middle

KNOWN_PROGRAMS = {"claude-code": prepare_claude_code, "codex": prepare_codex, "mini-swe-agent": prepare_mini_swe_agent}
COMMAND_PREFIX = "command:"
_SETUP_SECONDS = 120
_PATH_VARIABLES = ("AGENT", "INSTRUCTION_FILE", "MCP_CONFIG", "SKILLS_DIR")


class ProgramResult(Record):
    """How one run of an agent program ended."""

    agent: str
    version: str
    reason: Literal["finished", "steps", "cost", "tokens", "error"]
    """Why it ended. "steps", "cost" and "tokens" name the limit at which it was killed."""
    exit_code: int | None = None
    """None if it was killed at a limit."""
    output: str = ""


class ProgramAgent:
    """Runs an external program on a task, within limits on the number, tokens and cost of its model calls."""

    def __init__(
        self,
        name: str,
        model: str | None,
        program: Program,
        max_steps: int | None,
        max_cost: float | None,
        servers: tuple[ServerConfig, ...] = (),
        max_tokens: int | None = None,
    ) -> None:
        self.name = name
        self.script = program.script
        self.digest = program.version
        """The digest of the user's own script or folder. It is empty for any other program."""
        self.options: dict[str, Any] = {"gateway": True, "binds": program.binds}
        """The options that the program's sandbox must have."""
        self._model = model
        self._program = program
        self.servers = servers
        self._max_steps = max_steps
        self._max_cost = max_cost
        self._max_tokens = max_tokens
        # The limits apply to a whole attempt. All its steps use one sandbox, so the sandbox identifies the attempt.
        self._limits_by_sandbox: WeakKeyDictionary[Sandbox, AgentLimits] = WeakKeyDictionary()

    async def work(self, instruction: str, sandbox: Sandbox) -> ProgramResult:
        """Run the program until it exits or reaches a limit. Cancelling the call kills the program."""
        with OpenSpan(self.name, "agent", instruction, {"agent": self.name, "model": self._model}) as span:
            try:
                version = await self.read_version(sandbox)
                span.set(version=version)
                await self._set_up(sandbox)
                result = await self._run(instruction + self._program.instruction_suffix, sandbox, version)
            except asyncio.CancelledError:
                span.set(stop="time")
                raise
            span.set(result.output, stop=result.reason)
        return result

    async def read_version(self, sandbox: Sandbox) -> str:
        """Return the program's version. For a known program, this also shows that it can start in the sandbox."""
        is_isolated = sandbox.spec.capabilities.isolated
        if "AGENT_PYTHON" in self._program.env and not is_isolated:
            raise OutsideError("sandbox", "$AGENT_PYTHON cannot be mounted in a plain folder: use another --sandbox")
        if not self._program.version_command:
            return self._program.version
        if not is_isolated:
            raise OutsideError(
                "sandbox", f"{self.name} runs without permission prompts, so it needs more than a plain folder"
            )
        result = await sandbox.run(self._program.version_command, _SETUP_SECONDS, env=self._variables(sandbox))
        version = re.search(r"\d+\.\d+\.\S+", result.output)
        if result.exit_code != 0 or version is None:
            output = truncate_middle(result.output.strip(), 1000)
            raise OutsideError(
                "sandbox", f"{self.name} cannot start here: {output}\n{self._program.start_advice}".strip()
            )
        return version[0]

    async def _set_up(self, sandbox: Sandbox) -> None:
        """Give the program the task's MCP servers and skills. Raise OutsideError if it cannot have one of them."""
        # An earlier step may have run as another user, whose files this one cannot replace.
        await sandbox.remove(MCP_CONFIG_FILE, self._program.instruction_file)
        for server in self.servers:
            await require_listening(sandbox, server)
        if self.servers:
            await sandbox.write(MCP_CONFIG_FILE, self._program.mcp_config)
        for setup in self._program.setup:
            result = await sandbox.run(setup.command, _SETUP_SECONDS, env=self._variables(sandbox))
            if result.exit_code != 0:
                raise OutsideError("task", f"{setup.problem}: {truncate_middle(result.output.strip(), 1000)}")

    def _variables(self, sandbox: Sandbox) -> dict[str, str]:
        variables = self._program.env | {
            "AGENT": self._program.folder,
            "MODEL": resolve_endpoint(self._model, aliases()).model if self._model else "",
            "INSTRUCTION_FILE": self._program.instruction_file,
        }
        for name in _PATH_VARIABLES:
            if variables.get(name):
                variables[name] = sandbox.command_path(variables[name])
        return variables

    async def _run(self, instruction: str, sandbox: Sandbox, version: str) -> ProgramResult:
        new_limits = AgentLimits(self._max_steps, self._max_cost, self._max_tokens)
        limits = self._limits_by_sandbox.setdefault(sandbox, new_limits)
        gateway = Gateway(self._model, sandbox, limits)
        calls_before = limits.calls
        await sandbox.write(self._program.instruction_file, instruction)
        env = self._variables(sandbox)
        async with gateway as gateway_env:
            command = asyncio.create_task(sandbox.run(self._command_line(), timeout=0, env=env | gateway_env))
            result = await _wait_unless_gateway_stops(command, gateway)

        if gateway.stopped.done():
            cause = gateway.stopped.result()
            if isinstance(cause, LimitReached):
                return ProgramResult(self.name, version, cause.limit)
        assert result is not None
        if limits.calls == calls_before:
            self._raise_if_failed_before_any_call(result, gateway)
        if result.exit_code == 0:
            return ProgramResult(self.name, version, "finished", result.exit_code, result.output)
        return ProgramResult(self.name, version, "error", result.exit_code, result.output)

    def _command_line(self) -> str:
        commands = ['exec <"$INSTRUCTION_FILE"']
        # No program can start if a variable is over 128 KB, so only a command that uses this one gets it.
        if uses_variable(self._program.command, "INSTRUCTION"):
            commands.append('INSTRUCTION=$(cat "$INSTRUCTION_FILE")')
        commands.append(self._program.command)
        return "; ".join(commands)

    def _raise_if_failed_before_any_call(self, result: CommandResult, gateway: Gateway) -> None:
        """Report an error, because a score of 0 would be blamed on a model that never answered."""
        if gateway.failure:
            raise OutsideError("provider", gateway.failure)
        # A user's own command may do its work without a model.
        if result.exit_code != 0 or self.name in KNOWN_PROGRAMS:
            output = truncate_middle(result.output.strip(), 2000)
            problem = f"{self.name} exited with {result.exit_code} before any model call: {output}"
            raise OutsideError("sandbox", f"{problem}\n{self._program.early_exit_advice}".strip())


async def _wait_unless_gateway_stops(command: asyncio.Task[CommandResult], gateway: Gateway) -> CommandResult | None:
    """Return the command's result. If the gateway stops first, kill the command, which might retry for ever."""
    gateway_stopped: asyncio.Future[Any] = asyncio.shield(asyncio.wrap_future(gateway.stopped))
    try:
        await asyncio.wait([command, gateway_stopped], return_when=asyncio.FIRST_COMPLETED)
    finally:
        command.cancel()
        await asyncio.wait([command])
    if command.cancelled():
        return None
    return command.result()


def is_program(name: str) -> bool:
    """Return whether an agent's name refers to an external program."""
    return name in KNOWN_PROGRAMS or name.startswith(COMMAND_PREFIX)


def check_tools(name: str, tools: TaskTools) -> None:
    """Raise UsageError if the program `name` cannot use the MCP servers or the skills that a task offers."""
    if name == "mini-swe-agent":
        check_mini_swe_agent_tools(tools)
    elif name.startswith(COMMAND_PREFIX):
        check_command_tools(name, tools)


def create_program_agent(
    name: str,
    model: str,
    *,
    steps: int | None = None,
    cost: float | None = None,
    tokens: int | None = None,
    folder: Path | None = None,
    path: str | None = None,
    tools: TaskTools | None = None,
    agent_folder: AgentFolder | None = None,
) -> ProgramAgent:
    """Return the agent for `name`, or raise UsageError if it cannot work.

    `name` is one of `KNOWN_PROGRAMS`, which are looked up on the search path `path`, or it is `command:LINE`, in which
    a leading `./file` is relative to `folder`, and for which `agent_folder` is mounted. `steps` limits an attempt's
    model calls, `cost` their US dollars, and `tokens` their input and output tokens.
    """
    if not is_program(name):
        choices = quote_names([*KNOWN_PROGRAMS, f"{COMMAND_PREFIX}LINE"])
        raise UsageError(f'there is no program "{name}": there are {choices}.{did_you_mean(name, KNOWN_PROGRAMS)}')
    model_endpoint = resolve_endpoint(model, aliases())
    AgentLimits(steps, cost, tokens)  # This validates the limits before any attempt starts.
    tools = tools or TaskTools()
    check_tools(name, tools)
    if name in KNOWN_PROGRAMS:
        program = KNOWN_PROGRAMS[name](model_endpoint, path, tools)
    else:
        program = prepare_command(name.removeprefix(COMMAND_PREFIX), folder or Path.cwd(), tools, agent_folder)
    return ProgramAgent(name, model, program, steps, cost, tools.servers, tokens)
