"""`tk.simulated_user`: a model that plays the user's side of a conversation."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from trialkit.errors import Halted, OutsideError, UsageError
from trialkit.records.transcripts import Transcript
from trialkit.scorers.verdicts import resolve_model
from trialkit.tracing.state import CURRENT_PURPOSE
from trialkit.values.jsonable import to_jsonable, to_text

if TYPE_CHECKING:
    from trialkit.models.client import Model

_END_MARKER = "[END]"
_SYSTEM_PROMPT = f"""\
You play a person who is writing to an assistant. You are never the assistant. This is who you are and what you want:

{{instructions}}

Write only your next message, as that person would type it. Keep it short, give details when you are asked for them, \
and invent none that are not above. When you have what you came for, or it is clear that you cannot get it, write \
{_END_MARKER} and nothing else."""
_OPENING_PROMPT = "(The chat has opened. Write your first message.)"


class UserMessage(NamedTuple):
    """A simulated user's next message."""

    text: str
    """Empty if the user leaves without saying anything more."""
    finished: bool
    """Whether the user ends the conversation after this message."""


@dataclass(frozen=True)
class SimulatedUser:
    """A user whose messages a model writes. Create one with `tk.simulated_user`."""

    instructions: str
    model: "Model"

    async def next_message(self, transcript: Transcript) -> UserMessage:
        """Ask the model what the user says next. Any failure is an OutsideError, because the agent is not at fault."""
        system_prompt = _SYSTEM_PROMPT.format(instructions=self.instructions)
        messages = _from_user_perspective(transcript)
        token = CURRENT_PURPOSE.set("user")
        try:
            reply = await self.model.chat(messages, system=system_prompt)
        except Halted:
            raise
        except Exception as error:
            raise OutsideError("user", f"the simulated user failed: {error}") from None
        finally:
            CURRENT_PURPOSE.reset(token)

        message = _parse_message(reply.text)
        is_blank = not message.text and not message.finished
        if is_blank or reply.finish_reason == "content_filter":
            raise OutsideError("user", f"the simulated user gave no message; its reply ended by {reply.finish_reason}")
        if not message.text and not transcript.turns:
            raise OutsideError("user", "the simulated user left before it had said anything")
        return message


def _from_user_perspective(transcript: Transcript) -> list[dict[str, str]]:
    """Return the conversation with its roles swapped, and without the tool calls, which a real user would not see."""
    messages = [{"role": "user", "content": _OPENING_PROMPT}]
    for turn in transcript.turns:
        messages.append({"role": "assistant", "content": turn.messages[0].content})
        messages.append({"role": "user", "content": turn.reply.strip() or "(The assistant says nothing.)"})
    return messages


def _parse_message(reply: str) -> UserMessage:
    text, marker, _ = reply.partition(_END_MARKER)
    finished = bool(marker)
    if finished and not any(character.isalnum() for character in text):
        text = ""  # Only decoration comes before the marker, as in **[END]**.
    return UserMessage(text.strip(), finished)


def simulated_user(instructions: Any, *, model: "str | Model") -> SimulatedUser:
    """A user for `tk.converse`, whom `model` plays from `instructions`: who they are, and what they know and want.

    Its calls are counted apart from the agent's, and its failure is an outside error.
    """
    text = to_text(to_jsonable(instructions)).strip() if instructions else ""
    if not text:
        raise UsageError("simulated_user needs instructions: who the user is, and what they want")
    return SimulatedUser(text, resolve_model(model))
