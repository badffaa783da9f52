"""The cache key of a model call, and the recording that is stored under it.

Any change to what `build_cache_key` returns makes the recordings that users have committed miss.
"""

from typing import Any

import msgspec

from trialkit.models.cache.key_headers import headers_in_key
from trialkit.models.exchange import Request, split_secrets
from trialkit.models.provider_errors import ProviderError
from trialkit.models.wires.wire_format import WireFormat
from trialkit.records.spans import ModelCallInfo
from trialkit.values.json_data import Json
from trialkit.values.record import Record

NAMESPACE = "calls"
"""The cache's folder for model calls."""


class Recording(Record):
    """A provider's reply, as the cache stores it."""

    call: ModelCallInfo
    body: Any = None
    """The reply as JSON, which is easier to review in git than an escaped string."""
    lines: list[str] = []
    """The reply as text instead, if it is a stream or is not strict JSON."""
    stream: bool = False
    is_array: bool = False
    """Whether the stream came as one JSON array. It is kept as a line for each event, like any other stream."""
    rejection: ProviderError | None = None
    """In place of a reply, the provider's rejection of a judge's JSON Schema.

    The judge then asked again without the schema. A replay needs the same rejection to reach that second request.
    """

    @property
    def content(self) -> bytes:
        """The body of a response that is replayed whole. The wire format rebuilds any other from `lines`."""
        if self.is_array:
            events = ",".join(line.removeprefix("data: ") for line in self.lines)
            return f"[{events}]".encode()
        if self.lines:
            return "\n".join(self.lines).encode()
        return msgspec.json.encode(self.body)


def make_recording(wire: WireFormat, call: ModelCallInfo, content: bytes, is_stream: bool) -> Recording:
    """Return the recording of a response whose body is `content`."""
    if is_stream:
        return Recording(call, lines=wire.stream_to_lines(content), stream=True)
    try:
        body = msgspec.json.decode(content)
    except ValueError:
        return Recording(call, lines=content.decode(errors="replace").split("\n"))
    if isinstance(body, list):
        lines = [f"data: {msgspec.json.encode(event).decode()}" for event in body]
        return Recording(call, lines=lines, stream=True, is_array=True)
    return Recording(call, body=body)


def build_cache_key(request: Request) -> Json:
    """Return everything in a request that may change the reply, without its credentials."""
    public_url, _ = split_secrets(request.url)
    key: Json = {"url": public_url, "body": request.wire_format.body_for_cache_key(request.body)}
    headers = headers_in_key(request.headers, request.url)
    if headers:
        key["headers"] = headers
    if b'"properties"' in request.content:  # A quick test for a JSON Schema.
        key["field_order"] = _list_field_orders(request.body)
    return key


def _list_field_orders(data: Any) -> list[str]:
    """Return the order of the fields of each JSON Schema in `data`.

    The order of JSON keys is otherwise ignored. But a model writes a schema's fields in their order, and it matters
    whether it gives its reasons before or after its verdict.
    """
    orders = []
    if isinstance(data, dict):
        if isinstance(data.get("properties"), dict):
            orders.append(", ".join(data["properties"]))
        for name in sorted(data):
            orders.extend(_list_field_orders(data[name]))
    elif isinstance(data, list):
        for item in data:
            orders.extend(_list_field_orders(item))
    return orders
