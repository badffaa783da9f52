"""The tools of MCP servers, through the official `mcp` library. Importing this module loads that library."""

import asyncio
import re
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError, SessionNotFoundError

from trialkit.agents.tools.mcp_servers import McpServer, McpServerError
from trialkit.agents.tools.mcp_transports import ServerTransport
from trialkit.agents.tools.tool import Tool, ToolResult, tool_span
from trialkit.records.spans import ToolCall
from trialkit.sandbox.sandbox import Sandbox
from trialkit.values.jsonable import to_jsonable, to_text

START_SECONDS = 60
"""How long a server has to start and to list its tools."""

_CLOSE_SECONDS = 10
_MAX_NAME_LENGTH = 64


@asynccontextmanager
async def open_mcp_tools(
    servers: Sequence[McpServer],
    taken_names: Iterable[str],
    *,
    sandbox: Sandbox | None = None,
    call_seconds: float | None = None,
    raise_crashes: bool,
) -> AsyncIterator[list[Tool]]:
    """Connect to the servers, and yield their tools. A server that fails, now or later, raises McpServerError.

    So does a tool that crashes, if `raise_crashes` is set. Otherwise the model is shown it, like any other error.
    """
    connections = [_Connection(server, sandbox, call_seconds, raise_crashes) for server in servers]
    try:
        for connection in connections:
            await connection.wait_until_ready()
        yield _make_tools(connections, taken_names)
    finally:
        await asyncio.gather(*(connection.close() for connection in connections))


class _Connection:
    """A client of one server.

    It is held open by a task of its own, because the library cancels the task that opened it when a transport fails.
    """

    def __init__(
        self, server: McpServer, sandbox: Sandbox | None, call_seconds: float | None, raise_crashes: bool
    ) -> None:
        self.name = server.name
        self.tools: list[types.Tool] = []
        self._transport = ServerTransport(server, sandbox)
        self._call_seconds = call_seconds
        self._raise_crashes = raise_crashes
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        self._failure: BaseException | None = None
        self._holder = asyncio.create_task(self._hold_open())

    async def _hold_open(self) -> None:
        try:
            async with Client(self._transport.open()) as client:
                self.tools = await _list_tools(client)
                self._client.set_result(client)
                await self._closing.wait()
        except Exception as error:
            self._failure = error

    async def wait_until_ready(self) -> None:
        outcomes: list[asyncio.Future[Any]] = [self._client, self._holder]
        await asyncio.wait(outcomes, timeout=START_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        if self._holder.done():
            raise await self._close_with_error("could not be reached")
        if not self._client.done():
            raise await self._close_with_error(f"did not answer within {START_SECONDS} s")
        if not self.tools:
            raise await self._close_with_error("has no tools")

    async def run_tool(self, name: str, call: ToolCall) -> ToolResult:
        with tool_span(name, call) as span:
            text, failed = await self._call(name, call)
            span.set(text)
            if failed:
                span.update(error=to_jsonable(text))
        return ToolResult(f"Error: {text}" if failed else text)

    async def _call(self, name: str, call: ToolCall) -> tuple[str, bool]:
        """Return the tool's answer, and whether that is an error."""
        if self._holder.done():
            raise await self._close_with_error(f"stopped before a call of {name}")
        try:
            result = await self._client.result().call_tool(name, call.arguments, self._call_seconds)
        except (ConnectionClosedError, SessionNotFoundError) as error:
            raise await self._close_with_error(f"stopped during a call of {name}", error) from None
        except RequestTimeoutError:
            return f"no answer came within {self._call_seconds:g} s", True
        except MCPError as error:
            if self._raise_crashes and error.code != types.INVALID_PARAMS:
                raise await self._close_with_error(f"failed in its tool {name}", error) from None
            return error.message, True
        except Exception as error:  # For example, the result does not match the tool's own schema.
            raise await self._close_with_error(f"failed in its tool {name}", error) from None

        text = _result_text(result)
        # The official Python server sends these words, with no reason after them, for an unexpected exception.
        if self._raise_crashes and result.is_error and text == f"Error executing tool {name}":
            raise await self._close_with_error(
                f"crashed in its tool {name} (raise ToolError to tell the model instead)"
            )
        return text, bool(result.is_error)

    async def close(self) -> None:
        self._closing.set()
        if not self._client.done():
            self._holder.cancel()
        await asyncio.wait([self._holder], timeout=_CLOSE_SECONDS)
        self._holder.cancel()

    async def _close_with_error(self, problem: str, cause: BaseException | None = None) -> McpServerError:
        """Close first, since the transport's failure and the server's last output are known only afterwards."""
        await self.close()
        message = f'the MCP server "{self.name}" {problem}'
        cause = self._failure or cause
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        if cause is not None:
            message += f": {str(cause) or type(cause).__name__}"
        output = self._transport.error_output.strip()
        if output:
            message += f". It printed:\n{output}"
        return McpServerError(message)


async def _list_tools(client: Client) -> list[types.Tool]:
    page = await client.list_tools()
    tools = list(page.tools)
    while page.next_cursor:
        page = await client.list_tools(cursor=page.next_cursor)
        tools += page.tools
    return tools


def _make_tools(connections: Sequence[_Connection], taken_names: Iterable[str]) -> list[Tool]:
    """A tool keeps its name if it can. One that shares its name with another is called SERVER__TOOL."""
    used = set(taken_names)
    name_counts = Counter(used)
    for connection in connections:
        name_counts.update(_to_valid_name(listed.name) for listed in connection.tools)

    tools = []
    for connection in connections:
        for listed in connection.tools:
            name = _to_valid_name(listed.name)
            if name_counts[name] > 1:
                name = _to_valid_name(f"{connection.name}__{name}")
            if name in used:
                raise McpServerError(f'two tools would be called "{name}": give their MCP servers different names')
            used.add(name)
            parameters = dict(listed.input_schema)
            parameters.setdefault("properties", {})  # OpenAI rejects an object without this key.
            definition = {"name": name, "description": listed.description or "", "parameters": parameters}
            tools.append(Tool(definition, partial(connection.run_tool, listed.name)))
    return tools


def _to_valid_name(name: str) -> str:
    """MCP allows names that providers do not, such as `files.read`."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:_MAX_NAME_LENGTH]


def _result_text(result: types.CallToolResult) -> str:
    if not result.content and result.structured_content is not None:
        return to_text(result.structured_content)
    return "\n".join(_block_text(block) for block in result.content)


def _block_text(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"[a link to {block.uri}]"
    if isinstance(block, types.EmbeddedResource) and isinstance(block.resource, types.TextResourceContents):
        return block.resource.text
    return f"[{block.type} content, which cannot be shown]"
