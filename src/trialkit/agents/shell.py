"""The built-in shell agent: a model that runs commands with a `bash` tool until it calls `submit`.

Everything that the model reads here is part of the cache key of its calls. Changing the prompts, the tools or the text
of an observation makes existing recordings miss.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from trialkit.agents.loop import AgentLoop, AgentSetup, LoopLimits, StopReason
from trialkit.agents.skills import describe_skills
from trialkit.agents.tools.editor import editor_tool
from trialkit.agents.tools.mcp_servers import McpServer, McpServerError
from trialkit.agents.tools.tool import Tool, ToolResult
from trialkit.errors import OutsideError
from trialkit.records.spans import ToolCall
from trialkit.sandbox.sandbox import CommandResult, Sandbox
from trialkit.values.jsonable import to_text
from trialkit.values.text import truncate_middle

_MAX_BYTES_PER_CHARACTER = 4

# The prompt names no path, date or limit, because each would keep a recorded attempt from being replayed elsewhere.
_SYSTEM_PROMPT = """You carry out a task on a Unix machine by running commands with the `bash` tool.
Each command starts in the workspace, in a new shell with no input: files last, but variables and `cd` do not.
Use no interactive program, and start servers in the background.
Look before you change anything, check your work, and then call `submit`."""
_UNATTENDED_PROMPT = " Nobody can answer questions, so every reply must call a tool."
_INTERACTIVE_PROMPT = " The user is there: to ask or tell them something, reply without calling a tool."
_FORMAT_ADVICE = "Call `bash` with a `command`, or `submit` if the task is done."
_FORMAT_ADVICE_WITH_MORE_TOOLS = "Call a tool as its schema describes, or `submit` if the task is done."


def _tool_schema(name: str, description: str, argument: str) -> dict[str, Any]:
    parameters = {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]}
    return {"name": name, "description": description, "parameters": parameters}


_BASH = _tool_schema("bash", "Run a command. Gives its exit code and what it printed.", "command")
_SUBMIT = _tool_schema("submit", "End the task, with a short account of what you did.", "summary")


class ShellLimits(LoopLimits, omit_defaults=False):
    """The limits of one shell agent."""

    command_time: float = 60
    """The seconds that one command, or one call of an MCP tool, may take."""
    output: int = 16_000
    """The number of characters of one tool's output that the model sees."""


class AgentObserver:
    """Is told what the agent does, and may refuse its commands. This default shows nothing and allows everything."""

    def on_text(self, words: str) -> None:
        """Receive what the model wrote for the user."""

    def review_command(self, command: str) -> str | None:
        """Return None to let a command run. To refuse it, return the explanation that the model should see."""
        return None

    def on_observation(self, observation: str) -> None:
        """Receive a command's exit code and output, as the model sees them."""


@dataclass(kw_only=True)
class ShellAgent(AgentLoop):
    """The agent loop with tools that work in a sandbox. By default they are only `bash` and `submit`."""

    limits: ShellLimits = field(default_factory=ShellLimits)
    observer: AgentObserver = field(default_factory=AgentObserver)
    interactive: bool = False
    """Whether a user is present. A reply that calls no tool is then a message for the user, and not a format error."""
    has_editor: bool = False
    mcp_servers: Sequence[McpServer] = ()
    """Their commands and addresses are those inside the sandbox, which needs the option `gateway`."""
    skills_dir: str | None = None
    summary: str = ""
    """What the model passed to `submit`, or its refusal."""
    commands: int = 0
    failed_commands: int = 0
    _unready_starts: int = 0
    """How many times the work began, and the MCP servers did not become ready."""

    async def work(self, instruction: str, sandbox: Sandbox) -> StopReason:
        """Carry out an instruction in a sandbox, and return why the agent stopped. See `AgentLoop.run`."""
        system = _SYSTEM_PROMPT + (_INTERACTIVE_PROMPT if self.interactive else _UNATTENDED_PROMPT)
        if self.skills_dir:
            system += "\n\n" + await describe_skills(sandbox, self.skills_dir)

        bash = Tool(_BASH, partial(self._run_bash, sandbox), _check_bash_arguments)
        submit = Tool(_SUBMIT, self._submit, check_arguments=lambda arguments: None)
        editor = [editor_tool(sandbox)] if self.has_editor else []
        async with self._open_mcp_tools(sandbox, [bash, submit, *editor]) as mcp_tools:
            more_tools = [self._supervised(tool) for tool in (*editor, *mcp_tools)]
            advice = _FORMAT_ADVICE_WITH_MORE_TOOLS if more_tools else _FORMAT_ADVICE
            setup = AgentSetup(system, [bash, submit, *more_tools], self.interactive, advice)
            reason = await self.run(instruction, setup)
        if reason == "refusal":
            self.summary = self.last_text
        return reason

    def raise_if_servers_were_late(self) -> None:
        """Call this after an attempt. If the time ran out while the servers started, the model is not to blame."""
        if self._unready_starts:
            raise OutsideError("task", "the agent's time ran out before the task's MCP servers had answered")

    def on_text(self, text: str) -> None:
        if text:
            self.observer.on_text(text)

    @asynccontextmanager
    async def _open_mcp_tools(self, sandbox: Sandbox, other_tools: list[Tool]) -> AsyncIterator[list[Tool]]:
        if not self.mcp_servers:
            yield []
            return
        self._unready_starts += 1
        from trialkit.agents.tools.mcp_tools import open_mcp_tools

        taken_names = [tool.name for tool in other_tools]
        seconds = self.limits.command_time or None
        try:
            # As in Harbor, a tool's crash is shown to the model, which may still solve the task.
            async with open_mcp_tools(
                self.mcp_servers, taken_names, sandbox=sandbox, call_seconds=seconds, raise_crashes=False
            ) as tools:
                self._unready_starts -= 1
                yield tools
        except McpServerError as error:
            raise OutsideError("task", str(error)) from None

    def _supervised(self, tool: Tool) -> Tool:
        """Treat a tool's calls like commands: the observer can refuse them, and long output is cut."""

        async def run(call: ToolCall) -> ToolResult:
            objection = self.observer.review_command(f"{call.name} {to_text(call.arguments)}")
            if objection:
                return ToolResult(objection, then="skip other calls")
            result = await tool.run(call)
            observation = truncate_middle(result.text, self.limits.output)
            self.observer.on_observation(observation)
            return ToolResult(observation)

        return replace(tool, run=run)

    async def _run_bash(self, sandbox: Sandbox, call: ToolCall) -> ToolResult:
        command = call.arguments["command"]
        objection = self.observer.review_command(command)
        if objection:
            return ToolResult(objection, then="skip other calls")
        self.commands += 1
        max_bytes = _MAX_BYTES_PER_CHARACTER * self.limits.output
        result = await sandbox.run(command, self.limits.command_time, max_output=max_bytes)
        if result.exit_code != 0:
            self.failed_commands += 1
        observation = _format_observation(result, self.limits)
        self.observer.on_observation(observation)
        return ToolResult(observation)

    async def _submit(self, call: ToolCall) -> ToolResult:
        self.summary = str(_get_argument(call.arguments, "summary") or "")
        self.observer.on_text(self.summary)
        return ToolResult("Submitted.", then="finish")


def _check_bash_arguments(arguments: Any) -> str | None:
    command = _get_argument(arguments, "command")
    if isinstance(command, str) and command.strip():
        return None
    return 'The arguments of `bash` are a JSON object such as {"command": "ls"}.'


def _get_argument(arguments: Any, name: str) -> Any:
    """Return one argument of a call, or None if it is missing or the arguments are not a JSON object."""
    if not isinstance(arguments, dict):
        return None
    return arguments.get(name)


def _format_observation(result: CommandResult, limits: ShellLimits) -> str:
    if result.truncated:
        # The sandbox has already cut the output, so a count of the characters that are cut here would be too low.
        head_size = limits.output // 2
        tail_size = limits.output - head_size
        output = f"{result.output[:head_size]}\n[… most of the output is left out …]\n{result.output[-tail_size:]}"
    else:
        output = truncate_middle(result.output, limits.output)
    status = f"killed after {limits.command_time:g} s" if result.timed_out else f"exit code {result.exit_code}"
    return f"[{status}]\n{output}".rstrip()
