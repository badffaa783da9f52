"""`tk.converse`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from msgspec.structs import replace

from trialkit.agents import sessions
from trialkit.agents.calling import Lane
from trialkit.agents.replies import said
from trialkit.agents.scripts import Checkpoint, Step, read_script
from trialkit.agents.sessions import Agent, Session
from trialkit.agents.users import SimulatedUser
from trialkit.core.errors import UsageError
from trialkit.core.outputs import Check
from trialkit.core.span_transcripts import transcript_of
from trialkit.core.transcripts import Ending, Message, Transcript
from trialkit.models.wires.shapes import Json
from trialkit.tracing.awaiting import must_be_awaited
from trialkit.tracing.queries import Spans
from trialkit.tracing.running import JOURNALS, STEP
from trialkit.tracing.spans import OpenSpan

SIMULATED_TURNS = 10


@must_be_awaited
async def converse(agent: Any, *, user: Any, max_turns: int | None = None) -> Transcript:
    """Hold one conversation with `agent`, which is anything that `tk.agent` takes.

    `user` is text, a `tk.simulated_user`, or a list of these with checks between them. A failed check fails the trial.
    The agent is sent at most `max_turns` messages: by default, the scripted ones and 10 of a simulated user's.
    """
    described, steps = sessions.agent(agent), read_script(user)
    scripted = sum(isinstance(step, str) for step in steps)
    if max_turns is not None and (type(max_turns) is not int or max_turns < max(scripted, 1)):
        raise UsageError(f"max_turns is {max_turns!r}; this script needs a whole number from {max(scripted, 1)} up")
    identity = {"agent": described.name, "version": described.version, "runtime": described.runtime}
    with OpenSpan(described.name, "conversation", attributes=identity) as span:
        talk = _Talk(described, span, max_turns or scripted + SIMULATED_TURNS)
        async with talk.session() as session:
            ended = await talk.follow(steps, session)
        span.set(ended=ended)
    if talk.unnoted:
        raise AssertionError("; ".join(f"check failed: {check.name}: {check.reason}" for check in talk.unnoted))
    return replace(talk.transcript(), ended=ended)


class _Talk:
    def __init__(self, agent: Agent, span: OpenSpan, max_turns: int) -> None:
        self._agent, self._span, self._turns_left = agent, span, max_turns
        self._step = STEP.get() if span.id else None
        self._lane = Lane()
        self._history: list[Json] = []
        self._messages: list[Message] = []
        self._lists_tools = False
        self.unnoted: list[Check] = []
        """Failures with no trial to note them in."""

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Session]:
        session = None
        try:
            session = await self._lane.call(self._agent.open, self._history)
            yield session
        except BaseException:
            with suppress(Exception):  # The first error is the one to report.
                await self._close(session)
            raise
        else:
            await self._close(session)
        finally:
            self._lane.close()

    async def _close(self, session: Session | None) -> None:
        if close := getattr(session, "close", None):
            await self._lane.call(close)

    async def follow(self, steps: list[Step], session: Session) -> Ending:
        ended: Ending = "script"
        for step in steps:
            if isinstance(step, str):
                await self._turn(step, session)
            elif isinstance(step, SimulatedUser):
                ended = await self._simulate(step, session)
            elif not await self._check(step):
                return "checkpoint"
        return ended

    async def _simulate(self, user: SimulatedUser, session: Session) -> Ending:
        while True:
            # It is asked after the last turn too, or a talk that just fits would look cut off.
            text, finished = await user.speak(Transcript(tuple(self._messages)))
            if text and not self._turns_left:
                return "max_turns"
            if text:
                await self._turn(text, session)
            if finished:
                return "user"

    async def _turn(self, text: str, session: Session) -> None:
        self._turns_left -= 1
        with OpenSpan("user", "message") as span:
            span.set(text)
        with OpenSpan("assistant", "message") as span:
            reply = said(await self._lane.call(session.send, text))
            span.set(reply.text, **{} if reply.tool_calls is None else {"tool_calls": reply.tool_calls})
        self._history += [{"role": "user", "content": text}, *reply.history]
        self._messages += [Message("user", text), Message("assistant", reply.text, tuple(reply.tool_calls or ()))]
        self._lists_tools |= reply.tool_calls is not None

    async def _check(self, checkpoint: Checkpoint) -> bool:
        checks, goes_on = await checkpoint.run(self.transcript(), self._lane)
        if self._step:
            self._step.checks += checks
            for journal in JOURNALS.get():
                journal += [("check", "", check, {}) for check in checks]
        else:
            self.unnoted += [check for check in checks if not check.passed]
        return goes_on

    def transcript(self) -> Transcript:
        """In a trial it comes from the spans, as `trial.transcript` does, and so has the traced tool calls."""
        if not self._step:
            return Transcript(tuple(self._messages), tools_hidden=not self._lists_tools)
        spans = self._step.running.spans
        root = spans[self._span.id]
        inside = Spans(list(spans.values())).descendants(root)
        return transcript_of([root, *(span for span in inside if span.purpose == root.purpose)])
