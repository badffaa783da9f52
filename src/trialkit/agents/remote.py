"""Send one turn to an agent in another process, over HTTP or to a command. JSON goes in, and JSON or text comes out."""

import asyncio
import os
import tempfile
from contextlib import ExitStack
from typing import Any
from urllib.parse import urlsplit

import msgspec

from trialkit.errors import UsageError
from trialkit.models.exchange import Unreachable
from trialkit.sandbox.output import OutputBuffer
from trialkit.sandbox.pipes import collect_output
from trialkit.sandbox.process import kill_process_group
from trialkit.tracing.logs import add_log
from trialkit.tracing.state import current_step
from trialkit.values.json_data import Json, try_parse_json
from trialkit.values.text import truncate

_MAX_REPLY_MIB = 16
_MAX_REPLY_BYTES = _MAX_REPLY_MIB * 2**20
_MAX_STDERR_BYTES = 20_000


class AgentError(Exception):
    """A remote agent failed. The agent is the system under test, so this is not an OutsideError."""


def redact_url(url: str) -> str:
    """Return a URL's host and path. The credentials and the query are left out, because they may hold a secret."""
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2]
    return f"{host}{parts.path}"


async def post_turn(url: str, headers: dict[str, str], turn: Json) -> Any:
    """POST a turn to an agent's URL, and return its reply."""
    from trialkit.models import transport

    address = redact_url(url)
    headers = {"content-type": "application/json"} | {name.lower(): value for name, value in headers.items()}
    try:
        response = await transport.post(url, headers, msgspec.json.encode(turn))
    except Unreachable as error:
        reason = str(error).replace(url, address)
        raise AgentError(f"{address} did not answer: {reason}") from None

    body = response.body
    if not isinstance(body, bytes):
        await body.close()
        raise AgentError(f"{address} answered with a stream; read it in a function, and give that as the agent")
    if not 200 <= response.status < 300:
        excerpt = truncate(body[:2000].decode(errors="replace"), 300)
        raise AgentError(f"{address} answered {response.status}: {excerpt}")
    if len(body) > _MAX_REPLY_BYTES:
        raise AgentError(f"{address} answered with over {_MAX_REPLY_MIB} MiB")
    return _decode_reply(body.decode(errors="replace"))


async def run_turn_command(argv: list[str], turn: Json) -> Any:
    """Run a command with the turn as its input, and return its reply. Any process that it leaves behind is killed."""
    stdout = OutputBuffer(_MAX_REPLY_BYTES)
    stderr = OutputBuffer(_MAX_STDERR_BYTES)
    with ExitStack() as cleanup:
        # The input is a file, because writing to a pipe would block if the program never reads it.
        stdin = cleanup.enter_context(tempfile.TemporaryFile())
        stdin.write(msgspec.json.encode(turn) + b"\n")
        stdin.seek(0)
        stdout_fd = _open_output_pipe(stdout, cleanup)
        stderr_fd = _open_output_pipe(stderr, cleanup)
        try:
            process = await asyncio.create_subprocess_exec(
                *argv, stdin=stdin, stdout=stdout_fd, stderr=stderr_fd, start_new_session=True
            )
        except OSError as error:
            raise UsageError(
                f'the agent\'s command "{argv[0]}" cannot be run: {error.strerror}. '
                "A URL starts with http:// or https://, and a model is given as tk.model(name)"
            ) from None
        try:
            await process.wait()
        finally:
            kill_process_group(process.pid)
            await process.wait()

    error_text = stderr.text()
    step = current_step()
    if step and error_text:
        add_log(step.trial_state, "stderr", error_text)
    if process.returncode != 0:
        raise AgentError(f"{argv[0]} exited with {process.returncode}: {error_text.strip()[-500:]}")
    if stdout.dropped_bytes:
        raise AgentError(f"{argv[0]} printed over {_MAX_REPLY_MIB} MiB")
    return _decode_reply(stdout.text())


def _open_output_pipe(output: OutputBuffer, cleanup: ExitStack) -> int:
    """Return the write end of a pipe whose content goes to `output` until `cleanup` closes."""
    read_fd, write_fd = os.pipe()
    os.set_blocking(read_fd, False)
    cleanup.callback(os.close, read_fd)
    cleanup.callback(os.close, write_fd)
    cleanup.enter_context(collect_output(read_fd, output))
    return write_fd


def _decode_reply(text: str) -> Any:
    """Parse JSON that is an object, a string or a list of messages. Anything else, even `42` or `[1, 2]`, is text."""
    text = text.removeprefix("\ufeff").strip()
    data = try_parse_json(text)
    if isinstance(data, dict | str):
        return data
    if isinstance(data, list) and data and all(isinstance(item, dict) for item in data):
        return data
    return text
