"""One turn of an agent in another process: JSON goes in, and JSON or text comes out."""

import asyncio
import os
import tempfile
from contextlib import ExitStack
from typing import Any
from urllib.parse import urlsplit

import msgspec

from trialkit.core.errors import UsageError
from trialkit.core.text import clip
from trialkit.models.exchange import Unreachable
from trialkit.models.wires.shapes import Json, loads
from trialkit.sandbox.backend import Printed
from trialkit.sandbox.pipes import pouring
from trialkit.sandbox.process import kill_group
from trialkit.tracing.logs import add_log
from trialkit.tracing.running import open_step

MAX_REPLY = 16 * 2**20
_MOST_ERRORS = 20_000


class AgentError(Exception):
    """The agent is the system under test, so its failure is not an outside one."""


def address(url: str) -> str:
    """Without the parts that may hold a secret."""
    parts = urlsplit(url)
    return f"{parts.netloc.rpartition('@')[2]}{parts.path}"


async def post(url: str, headers: dict[str, str], turn: Json) -> Any:
    from trialkit.models import transport

    headers = {"content-type": "application/json"} | {name.lower(): value for name, value in headers.items()}
    try:
        response = await transport.post(url, headers, msgspec.json.encode(turn))
    except Unreachable as error:
        raise AgentError(f"{address(url)} did not answer: {str(error).replace(url, address(url))}") from None
    if not isinstance(body := response.body, bytes):
        await body.close()
        raise AgentError(f"{address(url)} answered with a stream; read it in a function, and give that as the agent")
    if not 200 <= response.status < 300:
        raise AgentError(
            f"{address(url)} answered {response.status}: {clip(body[:2000].decode(errors='replace'), 300)}"
        )
    if len(body) > MAX_REPLY:
        raise AgentError(f"{address(url)} answered with over {MAX_REPLY >> 20} MiB")
    return _decoded(body.decode(errors="replace"))


async def run(line: list[str], turn: Json) -> Any:
    """The command runs once for each turn, and its process group ends with it."""
    output, errors = Printed(MAX_REPLY), Printed(_MOST_ERRORS)
    with ExitStack() as stack:
        given = stack.enter_context(tempfile.TemporaryFile())  # A pipe would stall on a program that never reads it.
        given.write(msgspec.json.encode(turn) + b"\n")
        given.seek(0)
        stdout, stderr = _pipe(stack, output), _pipe(stack, errors)
        try:
            process = await asyncio.create_subprocess_exec(
                *line, stdin=given, stdout=stdout, stderr=stderr, start_new_session=True
            )
        except OSError as error:
            raise UsageError(
                f'the agent\'s command "{line[0]}" cannot be run: {error.strerror}. '
                "A URL starts with http:// or https://, and a model is given as tk.model(name)"
            ) from None
        try:
            await process.wait()
        finally:
            kill_group(process.pid)
            await process.wait()
    if (step := open_step()) and errors.text():
        add_log(step.running, "stderr", errors.text())
    if process.returncode:
        raise AgentError(f"{line[0]} exited with {process.returncode}: {errors.text().strip()[-500:]}")
    if output.dropped:
        raise AgentError(f"{line[0]} printed over {MAX_REPLY >> 20} MiB")
    return _decoded(output.text())


def _pipe(stack: ExitStack, printed: Printed) -> int:
    ours, theirs = os.pipe()
    os.set_blocking(ours, False)
    stack.callback(os.close, ours)
    stack.callback(os.close, theirs)
    stack.enter_context(pouring(ours, printed))
    return theirs


def _decoded(text: str) -> Any:
    """A reply of `42` or `[1, 2]` is text."""
    data = loads(text := text.removeprefix("\ufeff").strip())
    messages = isinstance(data, list) and data and all(isinstance(item, dict) for item in data)
    return data if messages or isinstance(data, dict | str) else text
