"""`tk.mcp_server`: says how to reach an MCP server. The `mcp` library is not loaded until one is connected."""

import os
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import PurePath
from typing import Literal
from urllib.parse import urlsplit

from trialkit.errors import UsageError
from trialkit.system.command_lines import split_command
from trialkit.system.installation import install_command

Transport = Literal["stdio", "sse", "streamable-http"]


class McpServerError(Exception):
    """An MCP server could not be reached, stopped answering, or has a tool that crashed."""


class McpServer:
    """How to reach an MCP server. It holds no connection, so trials can share it.

    It is not a dataclass, because it may hold secrets, and a dataclass in a matrix is stored with all its fields.
    """

    def __init__(
        self,
        name: str,
        transport: Transport,
        command: tuple[str, ...] = (),
        *,
        url: str = "",
        env: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self.__name__ = name  # Its label in a matrix.
        self.transport = transport
        self.command = command
        self.url = url
        self.env = {variable: str(value) for variable, value in (env or {}).items()}
        self.headers = dict(headers or {})

    def __repr__(self) -> str:
        return f"mcp_server({self.name!r})"


def mcp_server(
    target: str | Sequence[str | os.PathLike[str]],
    *,
    name: str | None = None,
    env: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
    transport: Literal["sse", "streamable-http"] | None = None,
) -> McpServer:
    """Describe an MCP server whose tools a `tk.tool_agent` can use: a command that speaks stdio, or a URL.

    `env` is for a command. `headers` and `transport` are for a URL, which is taken for SSE if its path ends in `/sse`.
    """
    require_mcp_library("tk.mcp_server")
    if isinstance(target, str) and target.lower().startswith(("http://", "https://")):
        if env:
            raise UsageError("env= is for an MCP server that is a command. A URL takes headers=")
        if transport not in (None, "sse", "streamable-http"):
            raise UsageError(
                f'the transport of an MCP server at a URL is "sse" or "streamable-http", not {transport!r}'
            )
        address = urlsplit(target)
        if transport is None:
            transport = "sse" if address.path.rstrip("/").endswith("/sse") else "streamable-http"
        return McpServer(name or address.hostname or "mcp", transport, url=target, headers=headers)

    if headers or transport:
        raise UsageError("headers= and transport= are for an MCP server at an http:// or https:// URL")
    if not isinstance(target, str | list | tuple):
        raise UsageError(f'an MCP server is a URL, or a command such as ["python", "server.py"], not {target!r:.80}')
    words = split_command(target) if isinstance(target, str) else target
    command = tuple(str(word) for word in words)
    if not command:
        raise UsageError("the MCP server's command is empty")
    return McpServer(name or _name_after(command), "stdio", command, env=env)


def require_mcp_library(needed_by: str) -> None:
    if find_spec("mcp") is None:
        raise UsageError(f"{needed_by} needs the mcp library: {install_command('mcp')}")


def _name_after(command: Sequence[str]) -> str:
    """Name a server after its script, or else its program. Any other argument might be a secret."""
    scripts = [word for word in command if word.endswith((".py", ".js", ".mjs", ".ts"))]
    return PurePath(scripts[0] if scripts else command[0]).stem
