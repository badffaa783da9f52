"""`tk.converse`: run a multi-turn conversation between an agent and a scripted or simulated user."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from msgspec.structs import replace

from trialkit.agents import adapters
from trialkit.agents.adapters import Agent, Session
from trialkit.agents.invoker import Invoker
from trialkit.agents.replies import parse_reply
from trialkit.agents.scripts import Checkpoint, ScriptStep, parse_script
from trialkit.agents.users import SimulatedUser
from trialkit.errors import UsageError
from trialkit.records.outputs import Check
from trialkit.records.span_transcripts import build_transcript
from trialkit.records.transcripts import Ending, Message, Transcript
from trialkit.tracing.awaiting import must_be_awaited
from trialkit.tracing.manual_calls import count_manual_calls
from trialkit.tracing.queries import Spans
from trialkit.tracing.spans import OpenSpan
from trialkit.tracing.state import CURRENT_STEP, EFFECT_LOGS
from trialkit.values.json_data import Json

DEFAULT_SIMULATED_TURNS = 10


@must_be_awaited
async def converse(agent: Any, *, user: Any, max_turns: int | None = None) -> Transcript:
    """Hold one conversation with `agent`, which is anything that `tk.agent` takes.

    `user` is text, a `tk.simulated_user`, or a list of these with checks between them. A failed check fails the trial.
    The agent is sent at most `max_turns` messages: by default, the scripted ones and 10 of a simulated user's.
    """
    adapted = adapters.agent(agent)
    script = parse_script(user)
    turn_limit = _turn_limit(script, max_turns)
    attributes = {"agent": adapted.name, "version": adapted.version, "runtime": adapted.runtime}
    with OpenSpan(adapted.name, "conversation", attributes=attributes) as span:
        conversation = _Conversation(adapted, span, turn_limit)
        async with conversation.open_session() as session:
            ending = await conversation.run_script(script, session)
            if adapted.runtime == "sandbox" and not adapted.version:  # A program's version is read in the sandbox.
                span.set(version=getattr(session, "version", ""))
        span.set(ended=ending)

    if conversation.unrecorded_failures:
        messages = [f"check failed: {check.name}: {check.reason}" for check in conversation.unrecorded_failures]
        raise AssertionError("; ".join(messages))
    return replace(conversation.transcript(), ended=ending)


def _turn_limit(script: list[ScriptStep], max_turns: int | None) -> int:
    scripted_turns = sum(isinstance(step, str) for step in script)
    if max_turns is None:
        return scripted_turns + DEFAULT_SIMULATED_TURNS
    minimum = max(scripted_turns, 1)
    if type(max_turns) is not int or max_turns < minimum:
        raise UsageError(f"max_turns is {max_turns!r}; this script needs a whole number from {minimum} up")
    return max_turns


class _Conversation:
    """The state of one conversation. It works both inside a trial and outside one, as in a plain pytest test."""

    def __init__(self, agent: Agent, span: OpenSpan, max_turns: int) -> None:
        self.unrecorded_failures: list[Check] = []
        """The checks that failed outside a trial, where there is nowhere to record them."""
        self._agent = agent
        self._span = span
        self._turns_left = max_turns
        self._trial_step = CURRENT_STEP.get() if span.id else None
        self._invoker = Invoker()
        self._history: list[Json] = []  # The earlier messages, in the form in which the agent receives them.
        self._messages: list[Message] = []  # The same conversation, in the form that a transcript holds.
        self._agent_reports_tools = False

    @asynccontextmanager
    async def open_session(self) -> AsyncIterator[Session]:
        session = None
        try:
            session = await self._invoker.call(self._agent.open, self._history)
            yield session
        except BaseException:
            with suppress(Exception):  # The first error is the one to report.
                await self._close_session(session)
            raise
        else:
            await self._close_session(session)
        finally:
            self._invoker.close()

    async def _close_session(self, session: Session | None) -> None:
        close = getattr(session, "close", None)
        if close:
            await self._invoker.call(close)

    async def run_script(self, script: list[ScriptStep], session: Session) -> Ending:
        """Run each step of the script, and return what ended the conversation."""
        ending: Ending = "script"
        for step in script:
            if isinstance(step, str):
                await self._send(step, session)
            elif isinstance(step, SimulatedUser):
                ending = await self._run_simulated_user(step, session)
            else:
                should_continue = await self._run_checkpoint(step)
                if not should_continue:
                    return "checkpoint"
        return ending

    async def _run_simulated_user(self, user: SimulatedUser, session: Session) -> Ending:
        while True:
            # The user is also asked after the last allowed turn. Otherwise a conversation that finishes exactly at the
            # limit would be reported as cut off.
            message = await user.next_message(Transcript(tuple(self._messages)))
            if message.text:
                if self._turns_left == 0:
                    return "max_turns"
                await self._send(message.text, session)
            if message.finished:
                return "user"

    async def _send(self, text: str, session: Session) -> None:
        """Run one turn: send the user's message, and record the agent's reply."""
        self._turns_left -= 1
        with OpenSpan("user", "message") as span:
            span.set(text)
        with OpenSpan("assistant", "message") as span:
            reply = parse_reply(await self._invoker.call(session.send, text))
            span.set(reply.text)
            if reply.tool_calls is not None:
                span.set(tool_calls=reply.tool_calls)
                self._agent_reports_tools = True

        self._history.append({"role": "user", "content": text})
        self._history.extend(reply.history)
        self._messages.append(Message("user", text))
        self._messages.append(Message("assistant", reply.text, tuple(reply.tool_calls or ())))

    async def _run_checkpoint(self, checkpoint: Checkpoint) -> bool:
        """Run a check and record its results. Return whether the conversation should continue."""
        transcript = self.transcript()
        self._announce_checkpoint(checkpoint.name_after(transcript))
        try:
            result = await checkpoint.run(transcript, self._invoker)
        finally:
            self._announce_checkpoint("")
        if self._trial_step:
            self._trial_step.checks += result.checks
            for journal in EFFECT_LOGS.get():
                journal.extend(("check", "", check, {}) for check in result.checks)
        else:
            self.unrecorded_failures += [check for check in result.checks if not check.passed]
        return result.should_continue

    def _announce_checkpoint(self, name: str) -> None:
        """Tell the live view which check is running."""
        if self._trial_step:
            self._trial_step.checkpoint = name

    def transcript(self) -> Transcript:
        """Return the conversation so far.

        In a trial it is built from the spans, as `trial.transcript` is, and so includes the traced tool calls.
        """
        if not self._trial_step:
            return Transcript(tuple(self._messages), tools_hidden=not self._agent_reports_tools)
        count_manual_calls(self._trial_step.trial_state, ended_only=True)
        spans = self._trial_step.trial_state.spans
        root = spans[self._span.id]
        descendants = Spans(list(spans.values())).descendants(root)
        # The spans of checks and of the simulated user have another purpose, and are not part of the conversation.
        agent_spans = [span for span in descendants if span.purpose == root.purpose]
        return build_transcript([root, *agent_spans])
