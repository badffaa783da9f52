"""`tk.simulated_user`: a user played by a model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from trialkit.core.errors import Halted, OutsideError, UsageError
from trialkit.core.transcripts import Transcript
from trialkit.core.values import plain, text_of
from trialkit.scorers.verdicts import resolved
from trialkit.tracing.running import PURPOSE

if TYPE_CHECKING:
    from trialkit.models.client import Model

_END = "[END]"
_SYSTEM = f"""\
You play a person who is writing to an assistant. You are never the assistant. This is who you are and what you want:

{{instructions}}

Write only your next message, as that person would type it. Keep it short, give details when you are asked for them, \
and invent none that are not above. When you have what you came for, or it is clear that you cannot get it, write \
{_END} and nothing else."""
_OPENING = "(The chat has opened. Write your first message.)"


@dataclass(frozen=True)
class SimulatedUser:
    instructions: str
    model: "Model"

    async def speak(self, transcript: Transcript) -> tuple[str, bool]:
        """The next message, which may be empty, and whether the user has finished. Tool calls are not shown to it."""
        messages = [{"role": "user", "content": _OPENING}]
        for turn in transcript.turns:
            messages.append({"role": "assistant", "content": turn.messages[0].content})
            messages.append({"role": "user", "content": turn.reply.strip() or "(The assistant says nothing.)"})
        token = PURPOSE.set("user")
        try:
            reply = await self.model.chat(messages, system=_SYSTEM.format(instructions=self.instructions))
        except Halted:
            raise
        except Exception as error:
            raise OutsideError("user", f"the simulated user failed: {error}") from None
        finally:
            PURPOSE.reset(token)
        text, finished, _ = reply.text.partition(_END)
        text = text.strip() if any(map(str.isalnum, text)) or not finished else ""  # As in **[END]**.
        if reply.finish_reason == "content_filter" or not (text or finished):
            raise OutsideError("user", f"the simulated user gave no message; its reply ended by {reply.finish_reason}")
        if not (text or transcript.turns):
            raise OutsideError("user", "the simulated user left before it had said anything")
        return text, bool(finished)


def simulated_user(instructions: Any, *, model: "str | Model") -> SimulatedUser:
    """A user for `tk.converse`, whom `model` plays from `instructions`: who they are, and what they know and want.

    Its calls are counted apart from the agent's, and its failure is an outside error.
    """
    if not instructions or not (text := text_of(plain(instructions)).strip()):
        raise UsageError("simulated_user needs instructions: who the user is, and what they want")
    return SimulatedUser(text, resolved(model))
