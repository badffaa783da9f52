"""What was said and done in a trial."""

from typing import Any, Literal

from msgspec.structs import replace

from trialkit.values.jsonable import to_text
from trialkit.values.record import Record

Role = Literal["system", "user", "assistant"]
Ending = Literal["", "script", "user", "checkpoint", "max_turns"]


class ToolUse(Record):
    """A tool call with what came of it, where that is known."""

    name: str
    arguments: Any = None
    id: str = ""
    result: Any = None
    error: str | None = None


class Message(Record):
    role: Role
    content: str = ""
    tool_calls: tuple[ToolUse, ...] = ()


class Transcript(Record):
    """A conversation. It does not name the agent, so that a judge who reads it cannot favour one."""

    messages: tuple[Message, ...]
    ended: Ending = ""
    """Why `converse` stopped. Empty while it goes on, and for a trial with no conversation."""
    tools_hidden: bool = False
    """No model or tool call was traced, and no reply listed its tool calls: that none is seen proves nothing."""
    why_hidden: str = ""
    """The cause and the fix, if it is a model call that may have hidden tool calls."""

    @property
    def turns(self) -> list["Transcript"]:
        """A transcript for each message of the user, with what followed it."""
        starts = [index for index, message in enumerate(self.messages) if message.role == "user"]
        return [replace(self, messages=self.messages[a:b]) for a, b in zip(starts, [*starts[1:], None], strict=False)]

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
        lines = []
        for message in self.messages:
            for call in message.tool_calls:
                outcome = call.error or call.result
                given = "" if call.arguments is None else to_text(call.arguments)
                lines.append(f"tool: {call.name}({given})" + ("" if outcome is None else f" -> {to_text(outcome)}"))
            if message.content or not message.tool_calls:
                lines.append(f"{message.role}: {message.content}")
        # Indented, so that no text can pass for another speaker's.
        return "\n".join("\n  ".join(line.splitlines()) for line in lines)
