"""The agent loop: call a model, run the tools that it asks for, and repeat. The shell agent and evals both use it.

What the model reads here is part of the cache key of its calls, so a change of wording makes existing recordings miss.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NoReturn

from trialkit.agents.compaction import compact, mark_rejection_as_handled
from trialkit.agents.tools.tool import Tool
from trialkit.models.caller import Caller
from trialkit.models.client import Model, Reply
from trialkit.models.limits.agent_limits import NO_TOKEN_COUNTS
from trialkit.models.provider_errors import ContextWindowError, RequestError, is_refusal
from trialkit.records.chat_messages import ChatMessage, content_text
from trialkit.records.spans import ToolCall
from trialkit.records.usage import Spend
from trialkit.values.json_data import Json
from trialkit.values.record import Record

StopReason = Literal[
    "submitted", "step limit", "cost limit", "token limit", "format errors", "context window", "refusal"
]

_MAX_CONSECUTIVE_FORMAT_ERRORS = 3


class LoopLimits(Record, omit_defaults=False):
    """When an agent must stop. No call starts once a limit is reached, so the last call can exceed it."""

    steps: int = 40
    """The number of model calls."""
    cost: float | None = None
    """The total cost of those calls, in US dollars."""
    tokens: int | None = None
    """The total of their input and output tokens, cached ones included."""


@dataclass(frozen=True)
class AgentSetup:
    """What a model is told and given."""

    system: str | None
    tools: Sequence[Tool]
    ends_with_text: bool
    """Whether a reply that calls no tool is the answer. Otherwise it is a format error, and a tool ends the work."""
    format_advice: str
    """What the model is told to do after a format error."""

    def find_tool(self, name: str) -> Tool | None:
        return next((tool for tool in self.tools if tool.name == name), None)


class _Stop(Exception):
    """Ends the loop from inside a model call."""

    def __init__(self, reason: StopReason) -> None:
        self.reason = reason


@dataclass(kw_only=True)
class AgentLoop:
    """One conversation with a model. `run` can be called again to continue it after any stop or a cancellation."""

    model: Model
    limits: LoopLimits
    compaction: bool = False
    """Whether to summarize the conversation when it no longer fits the model's context window."""
    messages: list[ChatMessage] = field(default_factory=list)
    spend: Spend = field(default_factory=Spend)
    steps: int = 0
    format_errors: int = 0
    compactions: int = 0
    last_text: str = ""
    """The text of the model's latest reply, or the provider's reason for refusing the request."""
    last_format_error: str = ""

    async def run(self, instruction: str, setup: AgentSetup) -> StopReason:
        """Carry out an instruction, and return why the agent stopped.

        The caller enforces the time limit. A provider's failure, or its rejection of an invalid request, is raised.
        """
        self.messages.append({"role": "user", "content": instruction})
        consecutive_errors = 0
        while consecutive_errors < _MAX_CONSECUTIVE_FORMAT_ERRORS:
            try:
                reply = await self._next_reply(instruction, setup)
            except _Stop as stop:
                return stop.reason

            format_error = _find_format_error(reply, setup)
            if format_error is not None:
                self._report_format_error(reply.tool_calls, format_error, setup)
                consecutive_errors += 1
                continue
            consecutive_errors = 0

            if not reply.tool_calls:
                return "submitted"
            finished = await self._run_tool_calls(reply.tool_calls, setup)
            if finished:
                return "submitted"
        return "format errors"

    def on_text(self, text: str) -> None:
        """Receive what the model wrote for the user. A subclass can show it."""

    async def _next_reply(self, instruction: str, setup: AgentSetup) -> Reply:
        """Get the model's next reply, and add it to the conversation."""
        definitions = [tool.definition for tool in setup.tools]
        while True:
            try:
                reply = await self._call_model(self.messages, setup.system, definitions)
                break
            except ContextWindowError:
                await self._make_room(instruction)

        # Providers reject a history that contains an empty message. One that holds only thinking is not empty.
        if content_text(reply.message["content"]).strip() or reply.tool_calls:
            self.messages.append(reply.message)
        self.last_text = reply.text.strip()
        self.on_text(self.last_text)
        return reply

    async def _make_room(self, instruction: str) -> None:
        if not self.compaction:
            raise _Stop("context window")
        mark_rejection_as_handled()
        compacted = await compact(self.messages, instruction, self._call_model)
        if compacted is None:
            raise _Stop("context window")
        self.messages = compacted
        self.compactions += 1

    async def _call_model(
        self, messages: list[ChatMessage], system: str | None = None, tools: Sequence[Json] = ()
    ) -> Reply:
        """Make one call, within the limits. A refusal is left out of the conversation, so that it can be continued."""
        self._check_limits()
        try:
            reply = await self.model.chat(messages, system=system, tools=tools)
        except RequestError as error:
            if is_refusal(str(error)):
                mark_rejection_as_handled()
                self._stop_at_refusal(str(error))
            raise
        self.steps += 1
        self.spend += reply.call.spend
        if reply.finish_reason == "content_filter":
            self._stop_at_refusal(reply.text.strip())
        return reply

    def _stop_at_refusal(self, explanation: str) -> NoReturn:
        self.last_text = explanation
        self.on_text(explanation)
        raise _Stop("refusal")

    def _check_limits(self) -> None:
        if self.limits.cost is not None:
            # A replayed call counts at its original cost, so that a replay stops where the recording did.
            spent = self.spend.first_cost.usd if self.spend.usage.calls else 0
            if spent is None:
                problem = f"{self.model.name} has no known price, so a limit on cost cannot be kept"
                Caller().halt(f"{problem}: set `prices` under [models.NAME] in the config", is_usage_error=True)
            if spent >= self.limits.cost:
                raise _Stop("cost limit")
        if self.limits.tokens is not None:
            if self.spend.uncounted_calls:
                Caller().halt(f"{self.model.name} {NO_TOKEN_COUNTS}", is_usage_error=True)
            if self.spend.usage.input_tokens + self.spend.usage.output_tokens >= self.limits.tokens:
                raise _Stop("token limit")
        if self.steps >= self.limits.steps:
            raise _Stop("step limit")

    def _report_format_error(self, calls: Sequence[ToolCall], problem: str, setup: AgentSetup) -> None:
        self.format_errors += 1
        self.last_format_error = problem
        text = f"{problem} Nothing was run. {setup.format_advice}"
        if calls:
            self.messages.extend(_result_message(call, text) for call in calls)
        else:
            self.messages.append({"role": "user", "content": text})

    async def _run_tool_calls(self, calls: Sequence[ToolCall], setup: AgentSetup) -> bool:
        """Run the calls in order, and return whether one of them finished the work."""
        # Every call gets a placeholder result first, so that the history stays valid if this is cancelled midway.
        messages = [_result_message(call, "This was not run to its end.") for call in calls]
        self.messages.extend(messages)
        for call, message in zip(calls, messages, strict=True):
            tool = setup.find_tool(call.name)
            assert tool is not None
            result = await tool.run(call)
            message["content"] = result.text or "(no output)"  # Some providers reject an empty result.
            if result.then != "continue":
                return result.then == "finish"
        return False


def _find_format_error(reply: Reply, setup: AgentSetup) -> str | None:
    """Return what the model should be told if its reply cannot be acted on, or None if it can."""
    if reply.finish_reason == "length":  # A call that was cut short may still parse, but must not run.
        return "Your reply was cut off at its limit of tokens: work in smaller pieces."
    is_answer = setup.ends_with_text and reply.text.strip()
    if not reply.tool_calls and not is_answer:
        return "Your reply was empty." if setup.ends_with_text else "Your reply called no tool."
    for call in reply.tool_calls:
        tool = setup.find_tool(call.name)
        if tool is None:
            return f'There is no tool "{call.name}".'
        problem = tool.check_arguments(call.arguments)
        if problem is not None:
            return problem
    return None


def _result_message(call: ToolCall, text: str) -> ChatMessage:
    return {"role": "tool", "tool_call_id": call.id, "content": text}
