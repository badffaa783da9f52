"""Fill in the host's variables in the HTTP headers of a task's MCP servers."""

import os
import re

from trialkit.errors import UsageError
from trialkit.tasks.task import McpServer, Task

_HOST_VARIABLE = re.compile(r"\$\{(?P<name>[^}:]+)(?::-(?P<default>[^}]*))?\}")


def resolve_headers(task: Task, server: McpServer) -> dict[str, str]:
    """Return the headers with each `${NAME}` or `${NAME:-default}` replaced. Raise UsageError if one is not set."""
    place = f'{task.path}: the MCP server "{server.name}"'

    def read_variable(reference: re.Match[str]) -> str:
        value = os.environ.get(reference["name"], reference["default"])
        if value is None:
            raise UsageError(f"{place} needs the variable {reference['name']}, which is not set")
        return value

    headers = {}
    for name, template in server.headers.items():
        headers[name] = _HOST_VARIABLE.sub(read_variable, template)
        if "\n" in headers[name] or "\r" in headers[name]:
            raise UsageError(f"{place} has a line break in the value of its header {name}")
    return headers
