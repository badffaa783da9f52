"""The built-in shell agent: a model that runs commands with a `bash` tool until it calls `submit`.

Everything that the model reads here is part of the cache key of its calls. Changing the prompts, the tools or the text
of an observation makes existing recordings miss.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from trialkit.models.caller import Caller
from trialkit.models.client import Model, Reply
from trialkit.models.provider_errors import ContextWindowError
from trialkit.records.chat_messages import ChatMessage, content_text
from trialkit.records.spans import ToolCall
from trialkit.records.usage import Spend
from trialkit.sandbox.sandbox import CommandResult, Sandbox
from trialkit.values.record import Record
from trialkit.values.text import truncate_middle

StopReason = Literal["submitted", "step limit", "cost limit", "format errors", "context window"]

_MAX_CONSECUTIVE_FORMAT_ERRORS = 3
_MAX_BYTES_PER_CHARACTER = 4

# The prompt names no path, date or limit, because each would keep a recorded attempt from being replayed elsewhere.
_SYSTEM_PROMPT = """You carry out a task on a Unix machine by running commands with the `bash` tool.
Each command starts in the workspace, in a new shell with no input: files last, but variables and `cd` do not.
Use no interactive program, and start servers in the background.
Look before you change anything, check your work, and then call `submit`."""
_UNATTENDED_PROMPT = " Nobody can answer questions, so every reply must call a tool."
_INTERACTIVE_PROMPT = " The user is there: to ask or tell them something, reply without calling a tool."


def _tool_schema(name: str, description: str, argument: str) -> dict[str, Any]:
    parameters = {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]}
    return {"name": name, "description": description, "parameters": parameters}


_TOOLS = (
    _tool_schema("bash", "Run a command. Gives its exit code and what it printed.", "command"),
    _tool_schema("submit", "End the task, with a short account of what you did.", "summary"),
)


class ShellLimits(Record, omit_defaults=False):
    """The limits of one shell agent."""

    steps: int = 40
    """The number of model calls."""
    cost: float | None = None
    """The total cost of those calls, in US dollars."""
    command_time: float = 60
    """The seconds that one command may take."""
    output: int = 16_000
    """The number of characters of one command's output that the model sees."""


class AgentObserver:
    """Is told what the agent does, and may refuse its commands. This default shows nothing and allows everything."""

    def on_text(self, words: str) -> None:
        """Receive what the model wrote for the user."""

    def review_command(self, command: str) -> str | None:
        """Return None to let a command run. To refuse it, return the explanation that the model should see."""
        return None

    def on_observation(self, observation: str) -> None:
        """Receive a command's exit code and output, as the model sees them."""


@dataclass
class ShellAgent:
    """One conversation with a model. `work` can be called again to continue it after any stop or a cancellation."""

    model: Model
    limits: ShellLimits = field(default_factory=ShellLimits)
    observer: AgentObserver = field(default_factory=AgentObserver)
    interactive: bool = False
    """Whether a user is present. A reply that calls no tool is then a message for the user, and not a format error."""
    messages: list[ChatMessage] = field(default_factory=list)
    spend: Spend = field(default_factory=Spend)
    summary: str = ""
    """What the model passed to `submit`."""
    steps: int = 0
    commands: int = 0
    failed_commands: int = 0
    format_errors: int = 0

    async def work(self, instruction: str, sandbox: Sandbox) -> StopReason:
        """Carry out an instruction, and return why the agent stopped.

        The caller enforces the time limit. A provider's failure, or its rejection of a request, is raised.
        """
        self.messages.append({"role": "user", "content": instruction})
        consecutive_errors = 0
        while True:
            limit = self._limit_reached()
            if limit is not None:
                return limit
            try:
                reply = await self._call_model()
            except ContextWindowError:
                return "context window"
            if self.interactive and reply.text.strip() and not reply.tool_calls:
                return "submitted"

            format_error = _find_format_error(reply)
            if format_error is not None:
                self._report_format_error(reply.tool_calls, format_error)
                consecutive_errors += 1
                if consecutive_errors == _MAX_CONSECUTIVE_FORMAT_ERRORS:
                    return "format errors"
                continue

            consecutive_errors = 0
            submitted = await self._run_tool_calls(reply.tool_calls, sandbox)
            if submitted:
                return "submitted"

    def _limit_reached(self) -> StopReason | None:
        if self.limits.cost is not None:
            # A replayed call counts at its original cost, so that a replay stops where the recording did.
            spent = self.spend.first_cost.usd if self.spend.usage.calls else 0
            if spent is None:
                problem = f"{self.model.name} has no known price, so a limit on cost cannot be kept"
                Caller().halt(f"{problem}: set `prices` under [models.NAME] in the config", is_usage_error=True)
            elif spent >= self.limits.cost:
                return "cost limit"
        if self.steps >= self.limits.steps:
            return "step limit"
        return None

    async def _call_model(self) -> Reply:
        mode_prompt = _INTERACTIVE_PROMPT if self.interactive else _UNATTENDED_PROMPT
        reply = await self.model.chat(self.messages, system=_SYSTEM_PROMPT + mode_prompt, tools=_TOOLS)
        self.steps += 1
        self.spend += reply.call.spend
        text = reply.text.strip()
        # Providers reject a history that contains an empty message. One that holds only thinking is not empty.
        if content_text(reply.message["content"]).strip() or reply.tool_calls:
            self.messages.append(reply.message)
        if text:
            self.observer.on_text(text)
        return reply

    def _report_format_error(self, calls: Sequence[ToolCall], problem: str) -> None:
        self.format_errors += 1
        text = f"{problem} Nothing was run. Call `bash` with a `command`, or `submit` if the task is done."
        if calls:
            self.messages.extend(_tool_result(call, text) for call in calls)
        else:
            self.messages.append({"role": "user", "content": text})

    async def _run_tool_calls(self, calls: Sequence[ToolCall], sandbox: Sandbox) -> bool:
        """Run the calls in order, and return whether one of them was `submit`."""
        # Every call gets a placeholder result first, so that the history stays valid if this is cancelled midway.
        results = [_tool_result(call, "This was not run to its end.") for call in calls]
        self.messages.extend(results)
        for call, result in zip(calls, results, strict=True):
            if call.name == "submit":
                self.summary = str(_get_argument(call, "summary") or "")
                self.observer.on_text(self.summary)
                result["content"] = "Submitted."
                return True

            command = call.arguments["command"]
            refusal = self.observer.review_command(command)
            if refusal:
                result["content"] = refusal
                break
            observation = await self._run_command(command, sandbox)
            result["content"] = observation
            self.observer.on_observation(observation)
        return False

    async def _run_command(self, command: str, sandbox: Sandbox) -> str:
        self.commands += 1
        max_bytes = _MAX_BYTES_PER_CHARACTER * self.limits.output
        result = await sandbox.run(command, self.limits.command_time, max_output=max_bytes)
        if result.exit_code != 0:
            self.failed_commands += 1
        return _format_observation(result, self.limits)


def _find_format_error(reply: Reply) -> str | None:
    """Return what the model should be told if its reply cannot be acted on, or None if it can."""
    if reply.finish_reason == "length":  # A command that was cut short may still parse, but must not run.
        return "Your reply was cut off at its limit of tokens: work in smaller pieces."
    if not reply.tool_calls:
        return "Your reply called no tool."
    for call in reply.tool_calls:
        if call.name not in ("bash", "submit"):
            return f'There is no tool "{call.name}".'
        if call.name == "bash":
            command = _get_argument(call, "command")
            if not isinstance(command, str) or not command.strip():
                return 'The arguments of `bash` are a JSON object such as {"command": "ls"}.'
    return None


def _get_argument(call: ToolCall, name: str) -> Any:
    """Return one argument of a call, or None if it is missing or the arguments are not a JSON object."""
    if not isinstance(call.arguments, dict):
        return None
    return call.arguments.get(name)


def _tool_result(call: ToolCall, text: str) -> ChatMessage:
    return {"role": "tool", "tool_call_id": call.id, "content": text}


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
