"""`tk.tool_agent`: the agent loop for evals. It is a model whose tools are Python functions or MCP servers."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from typing import Any

from trialkit.agents.conversation import converse
from trialkit.agents.invoker import Invoker
from trialkit.agents.loop import AgentLoop, AgentSetup, LoopLimits, StopReason
from trialkit.agents.tools.functions import FunctionTool
from trialkit.agents.tools.mcp_servers import McpServer
from trialkit.agents.tools.tool import Tool, ToolResult
from trialkit.errors import UsageError, WrongAnswer
from trialkit.models import client
from trialkit.models.client import Model
from trialkit.models.limits.agent_limits import AgentLimits
from trialkit.records.spans import ToolCall
from trialkit.tracing.awaiting import must_be_awaited
from trialkit.values.json_data import Json
from trialkit.values.text import pluralize, truncate

_FORMAT_ADVICE = "Call a tool as its schema describes, or reply with your answer."


class AgentStopped(WrongAnswer):
    """A `tk.tool_agent` stopped without an answer, for the `reason` that it gives. Uncaught, this fails the trial."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True, repr=False)
class ToolAgent:
    """A model and its tools. Each conversation has its own messages and connections, so trials can share one agent."""

    name: str
    _model: Model
    _functions: tuple[FunctionTool, ...]
    _servers: tuple[McpServer, ...]
    _system: str | None
    _limits: LoopLimits
    _compaction: bool

    @property
    def __name__(self) -> str:
        """The agent's label when it is a value in an eval's matrix."""
        return self.name

    def __repr__(self) -> str:
        return f"tool_agent({self.name!r})"

    @must_be_awaited
    async def run(self, prompt: str) -> str:
        """Start a new conversation with `prompt`, and return the model's answer. Raises AgentStopped if it has none."""
        if not isinstance(prompt, str):
            raise UsageError(f"an agent's prompt is text, not {prompt!r:.80}. For several turns, use tk.converse")
        transcript = await converse(self, user=prompt)
        return transcript.reply

    async def start(self) -> "_Session":
        """Open a session for `tk.converse`, which starts the MCP servers."""
        async with AsyncExitStack() as cleanup:
            invoker = Invoker()
            cleanup.callback(invoker.close)
            tools = [function.bind(invoker) for function in self._functions]
            if self._servers:
                from trialkit.agents.tools.mcp_tools import open_mcp_tools

                names = [tool.name for tool in tools]
                tools += await cleanup.enter_async_context(open_mcp_tools(self._servers, names, raise_crashes=True))
            loop = AgentLoop(model=self._model, limits=self._limits, compaction=self._compaction)
            return _Session(loop, self._system, tools, cleanup.pop_all())


class _Session:
    """One conversation. The limit on steps applies to each turn, and those on tokens and cost to all turns together."""

    def __init__(self, loop: AgentLoop, system: str | None, tools: list[Tool], cleanup: AsyncExitStack) -> None:
        self._loop = loop
        self._cleanup = cleanup
        self._calls: list[Json] = []  # Those of the current turn. Outside a trial, there are no spans to show them.
        noted_tools = [self._note_calls(tool) for tool in tools]
        self._setup = AgentSetup(system, noted_tools, ends_with_text=True, format_advice=_FORMAT_ADVICE)

    async def send(self, message: str) -> Json:
        self._loop.steps = 0
        self._calls = []
        reason = await self._loop.run(message, self._setup)
        if reason != "submitted":
            raise AgentStopped(_explain_stop(reason, self._loop), reason)
        return {"content": self._loop.last_text, "tool_calls": self._calls}

    async def close(self) -> None:
        await self._cleanup.aclose()

    def _note_calls(self, tool: Tool) -> Tool:
        async def run(call: ToolCall) -> ToolResult:
            result = await tool.run(call)
            self._calls.append({"id": call.id, "name": call.name, "arguments": call.arguments, "result": result.text})
            return result

        return replace(tool, run=run)


def tool_agent(
    model: str | Model,
    tools: Iterable[Callable[..., Any] | McpServer] = (),
    *,
    system: str | None = None,
    name: str | None = None,
    max_steps: int = 40,
    max_tokens: int | None = None,
    max_cost: float | None = None,
    compaction: bool = False,
) -> ToolAgent:
    """Make an agent that lets a model call tools until it answers. Call its `run(prompt)`, or give it to `tk.converse`.

    A tool is a function, sync or async, or a `tk.mcp_server`. `max_steps` limits the model calls in a turn.
    `max_tokens` and `max_cost` limit the input and output tokens, and the dollars, of a whole conversation. With
    `compaction`, the model summarizes a conversation that no longer fits its context window.
    """
    if max_steps is None:
        raise UsageError("max_steps is a whole number: an agent with no limit might never stop")
    AgentLimits(max_steps, max_cost, max_tokens)  # This validates the limits.
    if isinstance(tools, str | dict) or not isinstance(tools, Iterable):
        raise UsageError(f"tools is a list of functions and tk.mcp_server(...), not {tools!r:.80}")

    functions = []
    servers = []
    for tool in tools:
        if isinstance(tool, McpServer):
            servers.append(tool)
        elif callable(tool):
            functions.append(FunctionTool(tool))
        else:
            raise UsageError(f"a tool is a function, or tk.mcp_server(COMMAND or URL), not {tool!r:.80}")
    for tool_name, count in Counter(function.name for function in functions).items():
        if count > 1:
            raise UsageError(f'{count} tools are called "{tool_name}": give each function a name of its own')

    chosen = client.model(model)
    limits = LoopLimits(steps=max_steps, cost=max_cost, tokens=max_tokens)
    return ToolAgent(name or chosen.name, chosen, tuple(functions), tuple(servers), system, limits, compaction)


def _explain_stop(reason: StopReason, loop: AgentLoop) -> str:
    limits = loop.limits
    explanations = {
        "step limit": f"it made {pluralize(limits.steps, 'model call')}, which is its max_steps",
        "token limit": f"it used up its max_tokens of {limits.tokens}",
        "cost limit": f"it used up its max_cost of ${limits.cost}",
        "context window": "the conversation does not fit the model",
        "format errors": f"the model was last told: {loop.last_format_error}",
        "refusal": truncate(loop.last_text, 300) or "the model refused, or a content filter stopped it",
    }
    return f"the agent stopped without an answer ({reason}): {explanations[reason]}"
