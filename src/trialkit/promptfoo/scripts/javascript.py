"""Calls a config's JavaScript, all of it in one long-lived `node` process."""

import asyncio
import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from trialkit.promptfoo.context import LoadContext
from trialkit.promptfoo.positions import Position
from trialkit.promptfoo.scripts.process import ScriptProcess, read_answer

MAX_BLOCKED_SECONDS = 60
"""How long JavaScript may run without awaiting anything. While it does, no other call can run."""


def require_node(position: Position, context: LoadContext) -> None:
    """Note a problem if Node is not installed. Call this for each piece of JavaScript while the config is read."""
    if not _is_node_on(context.env.get("PATH")):
        message = 'this is JavaScript, and "node" is not on the PATH. Install Node.js 20 or later from nodejs.org'
        context.problems.add(position, message)


async def call_inline(body: str, arguments: dict[str, Any], folder: Path, returns_last: bool = False) -> Any:
    """Run the body of a function whose parameters are the keys of `arguments`. `undefined` is returned as None.

    With `returns_last`, the last of several statements is an expression, and its value is returned.
    """
    function = {"body": body, "parameters": list(arguments), "returnsLast": returns_last, "folder": str(folder)}
    # `context` is large, and most code never reads it.
    may_read_all = "arguments" in body or "eval" in body
    values = [value if may_read_all or name in body else None for name, value in arguments.items()]
    return await _call({**function, "arguments": values})


@dataclass(frozen=True)
class JavaScriptFunction:
    """A function or a class that a CommonJS or ES module exports."""

    file: Path
    name: str
    """Empty for the module's default export."""

    async def call(self, *arguments: Any) -> Any:
        return await _call({"file": str(self.file), "name": self.name, "arguments": arguments})

    async def call_method(self, options: Any, method: str, *arguments: Any) -> Any:
        """Call a method of `new Class(options)`. Calls with the same options share one instance."""
        return await _call(
            {"file": str(self.file), "name": self.name, "options": options, "method": method, "arguments": arguments}
        )


async def _call(request: dict[str, Any]) -> Any:
    return read_answer(await asyncio.wrap_future(_node_process().submit(request)))


@cache
def _is_node_on(search_path: str | None) -> bool:
    return shutil.which("node", path=search_path) is not None


@cache
def _node_process() -> ScriptProcess:
    host = Path(__file__).with_name("node_host.cjs")
    return ScriptProcess(["node", str(host), str(MAX_BLOCKED_SECONDS)], "JavaScript needs Node.js 20 or later.")
