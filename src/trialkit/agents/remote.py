"""Send one turn to an agent in another process, over HTTP or to a command. JSON goes in, and JSON or text comes out."""

from typing import Any
from urllib.parse import urlsplit

import msgspec

from trialkit.agents.command_process import run_command
from trialkit.agents.streamed_replies import StreamedReply, UnreadableStream
from trialkit.models.exchange import Body, Unreachable
from trialkit.sandbox.output import OutputBuffer
from trialkit.tracing import traceparent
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
    if traceparent.HEADER in headers:
        traceparent.prepare_request(headers[traceparent.HEADER])
    else:
        headers[traceparent.HEADER] = traceparent.issue_traceparent()
    try:
        response = await transport.post(url, headers, msgspec.json.encode(turn))
    except Unreachable as error:
        reason = str(error).replace(url, address)
        raise AgentError(f"{address} did not answer: {reason}") from None

    body = response.body
    if not isinstance(body, bytes):
        try:
            return await _read_streamed_reply(body)
        except UnreadableStream as error:
            raise AgentError(f"{address} {error}") from None
        except Unreachable as error:
            raise AgentError(f"{address} broke off its stream: {str(error).replace(url, address)}") from None
        finally:
            await body.close()
    if not 200 <= response.status < 300:
        excerpt = truncate(body[:2000].decode(errors="replace"), 300)
        raise AgentError(f"{address} answered {response.status}: {excerpt}")
    if len(body) > _MAX_REPLY_BYTES:
        raise AgentError(f"{address} answered with over {_MAX_REPLY_MIB} MiB")
    return _decode_reply(body.decode(errors="replace"))


async def _read_streamed_reply(body: Body) -> Any:
    stream = StreamedReply()
    size = 0
    while not stream.has_end_marker and (chunk := await body.read()):
        size += len(chunk)
        if size > _MAX_REPLY_BYTES:
            raise UnreadableStream(f"answered with over {_MAX_REPLY_MIB} MiB")
        stream.feed(chunk)
    reply = stream.assemble()

    step = current_step()
    if step and stream.ignored_types:
        types = truncate(", ".join(sorted(stream.ignored_types)), 300)
        add_log(step.trial_state, "log", f"[these events of the agent's stream are not part of its reply: {types}]")
    return reply


async def run_turn_command(argv: list[str], turn: Json) -> Any:
    """Run a command with the turn as its input, and return its reply. Any process that it leaves behind is killed."""
    stdout = OutputBuffer(_MAX_REPLY_BYTES)
    stderr = OutputBuffer(_MAX_STDERR_BYTES)
    exit_code = await run_command(argv, msgspec.json.encode(turn) + b"\n", stdout, stderr)

    error_text = stderr.text()
    step = current_step()
    if step and error_text:
        add_log(step.trial_state, "stderr", error_text)
    if exit_code != 0:
        raise AgentError(f"{argv[0]} exited with {exit_code}: {error_text.strip()[-500:]}")
    if stdout.dropped_bytes:
        raise AgentError(f"{argv[0]} printed over {_MAX_REPLY_MIB} MiB")
    return _decode_reply(stdout.text())


def _decode_reply(text: str) -> Any:
    """Parse JSON that is an object, a string or a list of messages. Anything else, even `42` or `[1, 2]`, is text."""
    text = text.removeprefix("\ufeff").strip()
    data = try_parse_json(text)
    if isinstance(data, dict | str):
        return data
    if isinstance(data, list) and data and all(isinstance(item, dict) for item in data):
        return data
    return text
