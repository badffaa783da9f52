"""Sending encoded traces to an OTLP/HTTP endpoint."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import msgspec

from trialkit.errors import UsageError
from trialkit.system.certificates import ssl_setting
from trialkit.values.retrying import MAX_BACKOFF_SECONDS, Attempt, calculate_backoff, retry
from trialkit.values.text import escape_control_codes, pluralize, truncate

if TYPE_CHECKING:
    from aiohttp import ClientSession

JSON_CONTENT_TYPE = "application/json"
PROTOBUF_CONTENT_TYPE = "application/x-protobuf"

MAX_ATTEMPTS = 4
_TIMEOUT_SECONDS = 30
_RETRYABLE_STATUSES = (429, 502, 503, 504)


async def send_requests(url: str, bodies: Iterable[bytes], headers: Mapping[str, str]) -> None:
    """Post each body in turn. A URL with no path gets OTLP's default, `/v1/traces`. Raises UsageError.

    The bodies are JSON. They are sent as protobuf, unless `headers` has JSON's content type.
    """
    import aiohttp

    from trialkit.formats.otlp.protobuf import convert_request

    all_headers = {"content-type": PROTOBUF_CONTENT_TYPE} | {name.lower(): value for name, value in headers.items()}
    if not all_headers["content-type"].startswith(JSON_CONTENT_TYPE):
        bodies = map(convert_request, bodies)

    # The URL may contain an API key, so error messages name only its host.
    host = "the endpoint"
    try:
        parts = urlsplit(url)
        host = parts.netloc.rpartition("@")[2]
        if not parts.path.strip("/"):
            parts = parts._replace(path="/v1/traces")
        timeout = aiohttp.ClientTimeout(_TIMEOUT_SECONDS)
        connector = aiohttp.TCPConnector(ssl=ssl_setting())
        async with aiohttp.ClientSession(connector=connector, headers=all_headers, timeout=timeout) as session:
            for body in bodies:
                status, content = await _post_with_retries(session, parts.geturl(), body)
                rejection = _describe_rejection(status, content)
                if rejection is not None:
                    raise UsageError(
                        f"{host} did not accept the traces: {truncate(escape_control_codes(rejection), 300)}"
                    )
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise UsageError(f"cannot send traces to {host}: {cause}") from None


async def _post_with_retries(session: "ClientSession", url: str, body: bytes) -> tuple[int, bytes]:
    """Post one body, and return the status and the content of the last response."""

    async def post(number: int) -> Attempt[tuple[int, bytes]]:
        async with session.post(url, data=body, allow_redirects=False) as response:
            content = await response.read()
        retry_in = None
        if response.status in _RETRYABLE_STATUSES:
            retry_in = _choose_retry_delay(response.headers.get("Retry-After", ""), number)
        return Attempt((response.status, content), retry_in)

    return await retry(post, MAX_ATTEMPTS)


def _choose_retry_delay(retry_after: str, attempt: int) -> float:
    """Return the seconds that the server asked us to wait, or else back off exponentially from half a second."""
    if retry_after.isdecimal():
        return min(int(retry_after), MAX_BACKOFF_SECONDS)
    return calculate_backoff(attempt)


def _describe_rejection(status: int, content: bytes) -> str | None:
    """Return why the endpoint rejected a request, or None if it accepted every span."""
    if not 200 <= status < 300:
        return f"status {status}. {_read_error_message(content)}"

    # A successful response can still report that some spans were rejected.
    try:
        rejected, message = _read_partial_success(content)
    except (ValueError, LookupError, TypeError):
        return None
    if rejected == 0:
        return None
    return f"it refused {pluralize(rejected, 'span')}. {message}"


def _read_partial_success(content: bytes) -> tuple[int, str]:
    """Some servers answer in JSON whatever the request was in, so the content decides how it is read."""
    from trialkit.formats.otlp.protobuf import read_partial_success

    if not content.startswith(b"{"):
        return read_partial_success(content)
    partial_success = msgspec.json.decode(content)["partialSuccess"]
    return int(partial_success["rejectedSpans"]), partial_success.get("errorMessage", "")


def _read_error_message(content: bytes) -> str:
    """Return the text of an error response. In protobuf, the message is text between a few unprintable bytes."""
    text = content.decode(errors="ignore")
    return "".join(character if character.isprintable() else " " for character in text).strip()
