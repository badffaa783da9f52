"""Reads a provider's reply, and decides whether it is a success or a failure."""

from msgspec.structs import replace

from trialkit.models.exchange import Request, Response
from trialkit.models.provider_errors import ProviderError, classify_error
from trialkit.models.streams import StreamReader, read_whole_reply
from trialkit.models.wires.wire_format import ParsedReply
from trialkit.values.json_data import try_parse_json

_MAX_ERROR_BYTES = 2000


def classify_body(request: Request, response: Response, content: bytes) -> tuple[ParsedReply, ProviderError | None]:
    """Return the reply in a response that was not streamed, and the failure if it is not a good one."""
    body = try_parse_json(content)
    if response.status >= 300:
        details = body or content[:_MAX_ERROR_BYTES].decode(errors="replace")
        return ParsedReply(), classify_error(response.status, response.headers, details)

    reply = read_whole_reply(request.wire_format, body)
    if reply.usage is None:
        reply = replace(reply, usage=request.wire_format.read_usage_headers(response.headers))
    if reply.error:  # Some providers report an error with status 200.
        return reply, classify_error(response.status, response.headers, reply.error)
    if not reply.finish_reason:
        return reply, ProviderError("unretryable", f"the reply is not in this API's format: {content[:200]!r}")
    return reply, None


def classify_stream(
    request: Request, response: Response, reader: StreamReader, interruption: ProviderError | None
) -> tuple[ParsedReply, ProviderError | None]:
    """Return the reply in a stream that has ended, and the failure if it is not a good one.

    `interruption` is the transport error that ended the stream, if one did. A stream's HTTP status is always good.
    """
    reply = reader.read_reply(request.body)
    if reply.error:
        return reply, classify_error(response.status, response.headers, reply.error)
    if interruption is not None:
        return reply, interruption
    if not reply.finish_reason:
        return reply, ProviderError("transient", "the stream ended before the reply did")
    return reply, None
