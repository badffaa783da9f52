"""An HTTP request to a model and its response, independent of any HTTP library.

`tk.model`, the capture of an app's own calls and the gateway all hand their calls to the pipeline in this form.
"""

import re
from collections.abc import Awaitable, Callable, Mapping
from functools import lru_cache
from typing import Protocol
from urllib.parse import parse_qsl, urlencode, urlsplit

import msgspec

from trialkit.models.wires.registry import WIRE_FORMATS
from trialkit.models.wires.wire_format import WireFormat
from trialkit.values.json_data import Json, try_parse_json
from trialkit.values.record import Record

REFUSED = 424
"""The HTTP status that an app gets when trialkit itself refuses a call."""
NO_MORE_TRIES = {"x-should-retry": "false"}
"""Response headers that stop the openai and anthropic SDKs from retrying. Their retries would multiply ours."""
GATEWAY_TOKENS: set[str] = set()
"""The tokens of this process's open gateways. A call that carries one is counted by its gateway, and not captured."""

_SECRET_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key", "x-amz-security-token")
_SECRET_PARAMETER_SUFFIXES = ("key", "token", "secret", "password", "signature", "credential", "sig", "auth")
_SIGNING_PARAMETERS = ("x-amz-algorithm", "x-amz-date", "x-amz-expires", "x-amz-signedheaders")
"""The rest of the signature in a presigned AWS URL. They are not secret, but vary between runs."""
_AWS_SIGNATURE = re.compile(r"AWS4-\S+ Credential=(?P<key_id>[^/]*)")


class Request(Record):
    """A request to a model."""

    wire_format: WireFormat
    url: str
    headers: Mapping[str, str]
    """Look a header up by its name in lower case."""
    content: bytes
    """The body as it is sent."""
    body: Json
    """The body, parsed."""

    @property
    def model(self) -> str:
        return self.wire_format.read_model(self.url, self.body)

    @property
    def secrets(self) -> tuple[str, ...]:
        """The credentials in the headers and the URL."""
        secrets = []
        for name in _SECRET_HEADERS:
            value = self.headers.get(name)
            if not value:
                continue
            # A signature is new in each request and good for no other, so masking each would only slow the run.
            signature = _AWS_SIGNATURE.match(value)
            if signature:
                secrets.append(signature["key_id"])
            else:
                secrets.append(value.rpartition(" ")[2])  # Without a scheme such as "Bearer".
        _, url_secrets = split_secrets(self.url)
        return (*secrets, *url_secrets)

    @property
    def is_signed(self) -> bool:
        """Whether a signature covers the body, which must then be sent exactly as it is."""
        return self.headers.get("authorization", "").startswith("AWS4-") or "X-Amz-Signature=" in self.url


class Body(Protocol):
    """The body of a streamed response."""

    async def read(self) -> bytes:
        """Return the next chunk, decompressed, as soon as it arrives. At the end, return empty bytes."""

    async def close(self) -> None: ...


class Response(Record):
    """A provider's response."""

    status: int
    headers: Mapping[str, str]
    """Look a header up by its name in lower case."""
    body: bytes | Body
    """The whole body, unless `is_stream` is true of the response."""


Send = Callable[[bytes], Awaitable[Response]]
"""Posts the given content with a request's URL and headers. It is called once for each attempt."""


class Unreachable(Exception):
    """The connection failed, and the call may be retried. A `Send` or a `Body` raises this."""


def is_stream(status: int, headers: Mapping[str, str]) -> bool:
    """Return whether a response is a successful one that arrives as a stream of events."""
    if status >= 300:
        return False
    content_type = headers.get("content-type", "")
    return any(wire.stream_content_type in content_type for wire in WIRE_FORMATS)


def build_error_body(reason: str) -> bytes:
    """Return the body of an error response that every provider's clients can read."""
    message = f"trialkit: {reason}"
    # Amazon's clients look for the message at the top level, and the others inside "error".
    return msgspec.json.encode({"type": "error", "message": message, "error": {"type": "trialkit", "message": message}})


def parse_model_request(wire: WireFormat, url: str, headers: Mapping[str, str], content: bytes) -> Request | None:
    """Return the request, or None if its body shows that it is not a model call."""
    body = try_parse_json(content)
    if not isinstance(body, dict) or not wire.is_model_call(body):
        return None
    return Request(wire, url, headers, content, body)


@lru_cache(256)
def split_secrets(url: str) -> tuple[str, tuple[str, ...]]:
    """Return a URL without its password and keys, and the secrets that were removed."""
    parts = urlsplit(url)
    public_parameters = []
    secret_values = []
    for name, value in parse_qsl(parts.query, keep_blank_values=True):
        if name.lower().endswith(_SECRET_PARAMETER_SUFFIXES):
            secret_values.append(value)
        elif name.lower() not in _SIGNING_PARAMETERS:
            public_parameters.append((name, value))

    # The URL is part of a cache key, so a query with no secret keeps its exact spelling.
    query = urlencode(public_parameters) if secret_values else parts.query
    host = parts.netloc.rpartition("@")[2]
    public_url = parts._replace(netloc=host, query=query).geturl()
    secrets = tuple(secret for secret in (parts.password, *secret_values) if secret)
    return public_url, secrets
