"""A trial's conversation as scorers see it: the messages, and the tool calls with their results."""

from itertools import pairwise
from typing import Any, Literal

from msgspec.structs import replace

from trialkit.values.jsonable import to_text
from trialkit.values.record import Record

Role = Literal["system", "user", "assistant"]
Ending = Literal["", "script", "user", "checkpoint", "max_turns"]


class ToolUse(Record):
    """A tool call, with its result or error if that is known."""

    name: str
    arguments: Any = None
    id: str = ""
    result: Any = None
    error: str | None = None


class Message(Record):
    """One message of a transcript, with the tool calls that were made to produce it."""

    role: Role
    content: str = ""
    tool_calls: tuple[ToolUse, ...] = ()


class Transcript(Record):
    """A conversation. It does not name the agent, so that a judge who reads it cannot favour one."""

    messages: tuple[Message, ...]
    ended: Ending = ""
    """Why `converse` stopped. Empty while it is still running, and for a trial with no conversation."""
    tools_hidden: bool = False
    """Whether the agent may have called tools that trialkit could not see. If so, `tool_calls` may be incomplete."""
    why_hidden: str = ""
    """If a model call is the reason for `tools_hidden`: which call, and how to make its tool calls visible."""

    @property
    def turns(self) -> list["Transcript"]:
        """A transcript for each message of the user, with what followed it."""
        starts = [index for index, message in enumerate(self.messages) if message.role == "user"]
        bounds = pairwise([*starts, len(self.messages)])
        return [replace(self, messages=self.messages[start:end]) for start, end in bounds]

    @property
    def reply(self) -> str:
        """The last thing that the agent said since the user last spoke."""
        for message in reversed(self.messages):
            if message.role == "user":
                break
            if message.role == "assistant" and message.content:
                return message.content
        return ""

    @property
    def tool_calls(self) -> list[ToolUse]:
        return [call for message in self.messages for call in message.tool_calls]

    def __str__(self) -> str:
        entries: list[str] = []
        for message in self.messages:
            entries.extend(_format_tool_use(call) for call in message.tool_calls)
            if message.content or not message.tool_calls:
                entries.append(f"{message.role}: {message.content}")
        return "\n".join(_indent_later_lines(entry) for entry in entries)


def _format_tool_use(call: ToolUse) -> str:
    arguments = "" if call.arguments is None else to_text(call.arguments)
    text = f"tool: {call.name}({arguments})"
    outcome = call.error or call.result
    if outcome is not None:
        text += f" -> {to_text(outcome)}"
    return text


def _indent_later_lines(entry: str) -> str:
    """Without the indent, a line such as "user: ..." inside a message would look like another speaker's."""
    return "\n  ".join(entry.splitlines())
