"""Find a task's MCP server that stopped while an agent program used it. The program itself just carries on."""

import re
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import urlsplit

from trialkit.agents.program_setup import ServerConfig
from trialkit.errors import OutsideError
from trialkit.records.spans import Span
from trialkit.sandbox.sandbox import Sandbox
from trialkit.sandbox.streams import CONNECT_SECONDS, require_server

_RECONNECT_SECONDS = 1
# These are the results that each program gives its model in place of a tool's answer.
_CLAUDE_CODE_FAILURE = re.compile(r"Connection closed$|ECONNRESET: |ECONNREFUSED: ", re.MULTILINE)
_CODEX_FAILURE = re.compile(r"tool call failed for `(?P<server>[^`/]+)/[^`]*`\s+Caused by:\s+Transport (closed|send)")


async def require_listening(sandbox: Sandbox, server: ServerConfig, seconds: float = CONNECT_SECONDS) -> None:
    """Raise OutsideError if nothing accepts connections at the server's URL. A program starts any other by itself."""
    if server.transport == "stdio":
        return
    try:
        url = urlsplit(server.url or "")
        default_port = 443 if url.scheme == "https" else 80
        await require_server(sandbox, url.hostname or "", url.port or default_port, seconds)
    except (OutsideError, ValueError) as error:
        raise OutsideError("task", f'the task\'s MCP server "{server.name}" is not available: {error}') from None


async def find_lost_server(sandbox: Sandbox, servers: Sequence[ServerConfig], spans: Iterable[Span]) -> str | None:
    """Return the name of a server that a tool call lost, or that no longer listens. `spans` has the model calls."""
    if not servers:
        return None
    for tool_name, text in _list_tool_results(spans):
        for server in servers:
            if _reports_lost_connection(server, tool_name, text):
                return server.name
    for server in servers:
        try:
            await require_listening(sandbox, server, _RECONNECT_SECONDS)
        except OutsideError:
            return server.name
    return None


def _reports_lost_connection(server: ServerConfig, tool_name: str, text: str) -> bool:
    name_in_claude_code = re.sub(r"[^a-zA-Z0-9_-]", "_", server.name)
    if tool_name.startswith(f"mcp__{name_in_claude_code}__") and _CLAUDE_CODE_FAILURE.match(text):
        return True
    return any(failure["server"] == server.name for failure in _CODEX_FAILURE.finditer(text))


def _list_tool_results(spans: Iterable[Span]) -> Iterator[tuple[str, str]]:
    """Yield the tool's name and its result, once for each call, although every request repeats the earlier ones."""
    unanswered: dict[str, str] = {}
    for span in spans:
        if span.call is None:
            continue
        messages = span.input if isinstance(span.input, list) else []
        for message in messages:
            if isinstance(message, dict) and message.get("tool_call_id") in unanswered:
                yield unanswered.pop(message["tool_call_id"]), message["content"]
        unanswered |= {call.id: call.name for call in span.call.tool_calls}
