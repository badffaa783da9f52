"""Talk from the host to a process or a TCP server inside a sandbox, such as a task's MCP server.

Both go through a unix socket in the folder that the option `gateway` mounts, so the sandbox needs no network.
"""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from shlex import quote
from typing import Any

from trialkit.errors import OutsideError
from trialkit.sandbox.output import OutputBuffer
from trialkit.sandbox.sandbox import Sandbox
from trialkit.sandbox.scratch import scratch_dir
from trialkit.sandbox.tree import MB

CONNECT_SECONDS = 10
"""How long a server in the sandbox has to accept a connection. It may still be starting."""

_MAX_LINE_BYTES = 64 * MB
_ACCEPT_SECONDS = 1


class Connection:
    """A stream of bytes to and from the inside of a sandbox."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, errors: OutputBuffer) -> None:
        self.reader = reader
        self.writer = writer
        self._errors = errors

    def error_output(self) -> str:
        """Return what the process at the other end has printed to its standard error so far."""
        return self._errors.text()


@asynccontextmanager
async def open_process(sandbox: Sandbox, command: str) -> AsyncIterator[Connection]:
    """Start a shell command, and yield the connection to its standard input and output. It is killed afterwards."""
    arguments = f'"$(command -v bash || echo /bin/sh)" {quote(command)}'
    async with _connect(sandbox, "run", arguments, f"`{command}` could not be started") as connection:
        yield connection


@asynccontextmanager
async def reach_address(sandbox: Sandbox, host: str, port: int) -> AsyncIterator[str]:
    """Yield the path of a unix socket on the host. Its connections go to `host` and `port` as the sandbox sees them."""
    await require_server(sandbox, host, port)
    forwardings: list[asyncio.Task[None]] = []

    def on_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        forwardings.append(asyncio.create_task(_forward(sandbox, host, port, reader, writer)))

    with tempfile.TemporaryDirectory(dir=scratch_dir()) as folder:
        socket_path = f"{folder}/socket"
        server = await asyncio.start_unix_server(on_connection, socket_path)
        try:
            yield socket_path
        finally:
            server.close()
            await _cancel(*forwardings)


async def require_server(sandbox: Sandbox, host: str, port: int, seconds: float = CONNECT_SECONDS) -> None:
    """Raise OutsideError unless a connection from inside the sandbox to `host` and `port` is accepted in time."""
    async with _dial(sandbox, host, port, seconds):
        pass


@asynccontextmanager
async def _dial(sandbox: Sandbox, host: str, port: int, seconds: float = CONNECT_SECONDS) -> AsyncIterator[Connection]:
    arguments = f"{quote(host)} {port:d} {seconds}"
    async with _connect(sandbox, "dial", arguments, f"{host}:{port} cannot be reached from the sandbox") as connection:
        yield connection


async def _forward(
    sandbox: Sandbox, host: str, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Forward one connection. If that fails, it is closed, which its client reports."""
    try:
        with suppress(OutsideError):
            async with _dial(sandbox, host, port) as inside:
                await asyncio.gather(_copy(reader, inside.writer), _copy(inside.reader, writer))
    finally:
        writer.close()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while chunk := await reader.read(65536):
            writer.write(chunk)
            await writer.drain()
    with suppress(OSError):
        writer.write_eof()


@asynccontextmanager
async def _connect(sandbox: Sandbox, action: str, arguments: str, problem: str) -> AsyncIterator[Connection]:
    """Run one of the relay's actions, and yield the connection that it makes. `problem` starts the error otherwise."""
    host_socket, sandbox_socket = sandbox.socket_paths()
    errors = OutputBuffer(4000)
    connected: asyncio.Future[Connection] = asyncio.get_running_loop().create_future()

    def on_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if connected.done():
            writer.close()
        else:
            connected.set_result(Connection(reader, writer, errors))

    server = await asyncio.start_unix_server(on_connection, host_socket, limit=_MAX_LINE_BYTES)
    Path(host_socket).chmod(0o666)  # The sandbox's user may be anybody.
    relay_arguments = f"{action} {quote(sandbox.command_path(sandbox_socket))} {arguments}"
    relay = asyncio.create_task(sandbox.run_relay(relay_arguments, errors))
    try:
        events: list[asyncio.Future[Any]] = [connected, relay]
        await asyncio.wait(events, return_when=asyncio.FIRST_COMPLETED)
        if not connected.done():
            relay.result()  # This raises if the sandbox itself failed.
            # A short command can end before its connection has been accepted.
            await asyncio.wait([connected], timeout=_ACCEPT_SECONDS)
        if not connected.done():
            raise OutsideError("sandbox", f"{problem}: {errors.text().strip()}")
        yield connected.result()
    finally:
        server.close()
        Path(host_socket).unlink(missing_ok=True)
        if connected.done():
            connected.result().writer.close()
        await _cancel(relay)


async def _cancel(*tasks: asyncio.Task[object]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
