"""The shell agent: a model that runs commands until it submits."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from trialkit.core.record import Record
from trialkit.core.spans import ToolCall
from trialkit.core.text import clip_middle
from trialkit.core.usage import Spend
from trialkit.models.caller import Caller
from trialkit.models.client import Model, Reply
from trialkit.models.refusals import ContextWindowError
from trialkit.sandbox.session import Ran, Sandbox

Stop = Literal["submitted", "step limit", "cost limit", "format errors", "context window"]

MOST_FORMAT_ERRORS = 3
"""In a row."""

# No path, date or limit is in here: each would keep a recorded attempt from being replayed elsewhere.
_SYSTEM = """You carry out a task on a Unix machine by running commands with the `bash` tool.
Each command starts in the workspace, in a new shell with no input: files last, but variables and `cd` do not.
Use no interactive program, and start servers in the background.
Look before you change anything, check your work, and then call `submit`."""
_ALONE = " Nobody can answer questions, so every reply must call a tool."
_ATTENDED = " The user is there: to ask or tell them something, reply without calling a tool."


def _tool(name: str, description: str, argument: str) -> dict[str, Any]:
    parameters = {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]}
    return {"name": name, "description": description, "parameters": parameters}


_TOOLS = (
    _tool("bash", "Run a command. Gives its exit code and what it printed.", "command"),
    _tool("submit", "End the task, with a short account of what you did.", "summary"),
)


class ShellLimits(Record, omit_defaults=False):
    steps: int = 40
    cost: float | None = None
    command_time: float = 60
    output: int = 16_000


class Onlooker:
    """Sees what the agent does, and may refuse a command. This one lets all through."""

    def said(self, text: str) -> None: ...

    def objection(self, command: str) -> str | None:
        return None

    def ran(self, observation: str) -> None: ...


@dataclass
class ShellAgent:
    """One conversation. It can be carried on after any stop, or after being cancelled."""

    model: Model
    limits: ShellLimits = field(default_factory=ShellLimits)
    onlooker: Onlooker = field(default_factory=Onlooker)
    attended: bool = False
    """A reply that calls no tool is then for the user, and not a format error."""
    messages: list[dict[str, Any]] = field(default_factory=list)
    spend: Spend = field(default_factory=Spend)
    summary: str = ""
    steps: int = 0
    commands: int = 0
    failed_commands: int = 0
    format_errors: int = 0

    async def work(self, instruction: str, sandbox: Sandbox) -> Stop:
        """The caller sets the time limit. A provider's failure, or a request that it finds wrong, is raised."""
        self.messages.append({"role": "user", "content": instruction})
        errors_in_a_row = 0
        while not (limit := self._limit_reached()):
            try:
                reply = await self._ask()
            except ContextWindowError:
                return "context window"
            calls = reply.tool_calls
            if self.attended and reply.text.strip() and not calls:
                return "submitted"
            if problem := _problem(reply):
                self._correct(calls, problem)
                if (errors_in_a_row := errors_in_a_row + 1) == MOST_FORMAT_ERRORS:
                    return "format errors"
                continue
            errors_in_a_row = 0
            if await self._act(calls, sandbox):
                return "submitted"
        return limit

    def _limit_reached(self) -> Stop | None:
        if self.limits.cost is not None:
            # A replayed call counts at its first cost, so that a replay stops where the recording did.
            spent = self.spend.first_cost.usd if self.spend.usage.calls else 0
            if spent is None:
                why = f"{self.model.name} has no known price, so a limit on cost cannot be kept"
                Caller().halt(f"{why}: set `prices` under [models.NAME] in the config", wrong_request=True)
            elif spent >= self.limits.cost:
                return "cost limit"
        return "step limit" if self.steps >= self.limits.steps else None

    async def _ask(self) -> Reply:
        system = _SYSTEM + (_ATTENDED if self.attended else _ALONE)
        reply = await self.model.chat(self.messages, system=system, tools=_TOOLS)
        self.steps, self.spend = self.steps + 1, self.spend + reply.call.spend
        if reply.text.strip() or reply.tool_calls:  # Providers refuse an empty message.
            self.messages.append(reply.message)
        if reply.text.strip():
            self.onlooker.said(reply.text.strip())
        return reply

    def _correct(self, calls: Sequence[ToolCall], problem: str) -> None:
        self.format_errors += 1
        text = f"{problem} Nothing was run. Call `bash` with a `command`, or `submit` if the task is done."
        self.messages += [_result(call, text) for call in calls] or [{"role": "user", "content": text}]

    async def _act(self, calls: Sequence[ToolCall], sandbox: Sandbox) -> bool:
        """Whether it submitted. Every call has a result from the start, in case this is cancelled part way."""
        self.messages += (results := [_result(call, "This was not run to its end.") for call in calls])
        for call, result in zip(calls, results, strict=True):
            if call.name == "submit":
                self.summary = str(call.arguments.get("summary") or "") if isinstance(call.arguments, dict) else ""
                self.onlooker.said(self.summary)
                result["content"] = "Submitted."
                return True
            command = call.arguments["command"]
            if objection := self.onlooker.objection(command):
                result["content"] = objection
                break
            self.commands += 1
            # A character takes up to four bytes.
            ran = await sandbox.run(command, self.limits.command_time, max_output=4 * self.limits.output)
            self.failed_commands += not ran
            result["content"] = _observation(ran, self.limits)
            self.onlooker.ran(result["content"])
        return False


def _problem(reply: Reply) -> str | None:
    if reply.finish_reason == "length":  # A command that is cut short may still parse.
        return "Your reply was cut off at its limit of tokens: work in smaller pieces."
    for call in reply.tool_calls:
        if call.name not in ("bash", "submit"):
            return f'There is no tool "{call.name}".'
        command = call.arguments.get("command") if isinstance(call.arguments, dict) else None
        if call.name == "bash" and not (isinstance(command, str) and command.strip()):
            return 'The arguments of `bash` are a JSON object such as {"command": "ls"}.'
    return None if reply.tool_calls else "Your reply called no tool."


def _result(call: ToolCall, text: str) -> dict[str, Any]:
    return {"role": "tool", "tool_call_id": call.id, "content": text}


def _observation(ran: Ran, limits: ShellLimits) -> str:
    text, half = ran.output, limits.output // 2
    if ran.truncated:  # It has been cut once already, so a count of what is cut now would be too low.
        text = f"{text[:half]}\n[… most of the output is left out …]\n{text[half - limits.output :]}"
    else:
        text = clip_middle(text, limits.output)
    ending = f"killed after {limits.command_time:g} s" if ran.timed_out else f"exit code {ran.exit_code}"
    return f"[{ending}]\n{text}".rstrip()
