"""Open the streams of messages to an MCP server, which is either on the host or inside a sandbox."""

import asyncio
import shlex
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, TextIO, cast
from urllib.parse import urlsplit

import anyio
import httpx2
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import StdioServerParameters, stdio_client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from trialkit.agents.tools.mcp_servers import McpServer
from trialkit.sandbox.sandbox import Sandbox
from trialkit.sandbox.streams import open_process, reach_address

_Streams = tuple[Any, Any]
"""The streams that the library's client reads messages from and writes them to."""

# Reading has no limit, because a stream of events is silent while the model thinks. Calls have their own limits.
_HTTP_TIMEOUT = httpx2.Timeout(30, read=None)
_MAX_EVENT_BYTES = 64 * 1024 * 1024
_MAX_ERROR_OUTPUT = 4000
_LAST_WORDS_SECONDS = 0.2


class ServerTransport:
    """The way to one server. With a sandbox, the server's command or address is the one inside it."""

    def __init__(self, server: McpServer, sandbox: Sandbox | None) -> None:
        self.error_output = ""
        """The end of what the server's process printed to its standard error. It is set when the streams close."""
        self._server = server
        self._sandbox = sandbox

    @asynccontextmanager
    async def open(self) -> AsyncIterator[_Streams]:
        if self._server.transport != "stdio":
            opening = self._open_url(self._sandbox)
        elif self._sandbox:
            opening = self._start_in_sandbox(self._sandbox)
        else:
            opening = self._start_on_host()
        async with opening as streams:
            yield streams

    @asynccontextmanager
    async def _start_on_host(self) -> AsyncIterator[_Streams]:
        program, *arguments = self._server.command
        parameters = StdioServerParameters(command=program, args=arguments, env=self._server.env)
        with tempfile.TemporaryFile() as errors:
            try:
                async with stdio_client(parameters, errlog=cast(TextIO, errors)) as streams:
                    yield streams
            finally:
                errors.seek(max(errors.tell() - _MAX_ERROR_OUTPUT, 0))
                self.error_output = errors.read().decode(errors="replace")

    @asynccontextmanager
    async def _start_in_sandbox(self, sandbox: Sandbox) -> AsyncIterator[_Streams]:
        from_server, received = anyio.create_memory_object_stream[SessionMessage]()
        to_send, to_server = anyio.create_memory_object_stream[SessionMessage]()
        async with open_process(sandbox, shlex.join(self._server.command)) as process:
            reading = asyncio.create_task(_read_messages(process.reader, from_server))
            writing = asyncio.create_task(_write_messages(to_server, process.writer))
            try:
                with received, to_send:
                    yield received, to_send
            finally:
                reading.cancel()
                writing.cancel()
                if process.reader.at_eof():  # It has exited, and its standard error arrives by a slower way.
                    await asyncio.sleep(_LAST_WORDS_SECONDS)
                self.error_output = process.error_output()

    @asynccontextmanager
    async def _open_url(self, sandbox: Sandbox | None) -> AsyncIterator[_Streams]:
        if sandbox is None:
            async with self._speak_http(None) as streams:
                yield streams
            return
        address = urlsplit(self._server.url)
        port = address.port or (443 if address.scheme == "https" else 80)
        async with (
            reach_address(sandbox, address.hostname or "", port) as socket_path,
            self._speak_http(httpx2.AsyncHTTPTransport(uds=socket_path)) as streams,
        ):
            yield streams

    @asynccontextmanager
    async def _speak_http(self, transport: httpx2.AsyncHTTPTransport | None) -> AsyncIterator[_Streams]:
        url = self._server.url

        def make_client(headers: Any = None, timeout: Any = None, auth: Any = None) -> httpx2.AsyncClient:
            return httpx2.AsyncClient(headers=self._server.headers, timeout=_HTTP_TIMEOUT, transport=transport)

        if self._server.transport == "sse":
            async with sse_client(
                url, httpx_client_factory=make_client, max_sse_event_size=_MAX_EVENT_BYTES
            ) as streams:
                yield streams
            return
        async with (
            make_client() as client,
            streamable_http_client(url, http_client=client, max_sse_event_size=_MAX_EVENT_BYTES) as streams,
        ):
            yield streams


async def _read_messages(reader: asyncio.StreamReader, messages: MemoryObjectSendStream[SessionMessage]) -> None:
    """Pass on each line of a server's output. Closing `messages` tells the client that the server has gone."""
    with messages, suppress(OSError, ValueError, anyio.BrokenResourceError):
        while line := await reader.readline():
            try:
                message = jsonrpc_message_adapter.validate_json(line, by_name=False)
            except ValueError:
                continue  # Many servers print a banner or a log line here, although the protocol forbids it.
            await messages.send(SessionMessage(message))


async def _write_messages(messages: MemoryObjectReceiveStream[SessionMessage], writer: asyncio.StreamWriter) -> None:
    with messages, suppress(OSError):
        async for sent in messages:
            writer.write(sent.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
            await writer.drain()
