"""One HTTP exchange with a provider, as every entrance hands it to the pipeline."""

from collections.abc import Awaitable, Callable, Mapping
from functools import lru_cache
from typing import Protocol
from urllib.parse import parse_qsl, urlencode, urlsplit

import msgspec

from trialkit.models.wires import anthropic, chat, embeddings, responses
from trialkit.models.wires.shapes import Json, Wire, loads
from trialkit.values.record import Record

_WIRES: tuple[Wire, ...] = (chat, responses, anthropic, embeddings)
_SECRET_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
_SECRET_WORDS = ("key", "token", "secret", "password", "signature", "credential", "sig", "auth")

REFUSED = 424
"""The status of a call that trialkit itself does not let through."""
NO_MORE_TRIES = {"x-should-retry": "false"}
"""The openai and anthropic SDKs obey this. Their retries would multiply ours."""
GATEWAY_TOKENS: set[str] = set()
"""Those of this process's open gateways. A call that bears one is counted there, and so is not captured."""


class Request(Record):
    wire: Wire
    url: str
    headers: Mapping[str, str]
    """Found by their names in lower case."""
    content: bytes
    body: Json

    @property
    def model(self) -> str:
        return str(self.body.get("model") or "")

    @property
    def secrets(self) -> tuple[str, ...]:
        sent = (self.headers.get(name) for name in _SECRET_HEADERS)
        return (*(value.rpartition(" ")[2] for value in sent if value), *split_secrets(self.url)[1])


class Body(Protocol):
    async def read(self) -> bytes:
        """The next piece, decompressed, as soon as it arrives. Empty at the end."""

    async def close(self) -> None: ...


class Response(Record):
    status: int
    headers: Mapping[str, str]
    """Found by their names in lower case."""
    body: bytes | Body
    """Whole, unless it is a stream of events with a good status."""


Send = Callable[[bytes], Awaitable[Response]]
"""Posts this content with the request's URL and headers. It may be called more than once."""


class Unreachable(Exception):
    """What a `send` or a `Body` raises for a failed connection that the pipeline should try again."""


def is_stream(status: int, headers: Mapping[str, str]) -> bool:
    return status < 300 and "event-stream" in headers.get("content-type", "")


def refusal_body(why: str) -> bytes:
    """An error that the clients of every format can read."""
    return msgspec.json.encode({"type": "error", "error": {"type": "trialkit", "message": f"trialkit: {why}"}})


def wire_at(method: str, path: str) -> Wire | None:
    path = path.rstrip("/")
    return next((wire for wire in _WIRES if path.endswith(wire.PATH)), None) if method == "POST" else None


def model_request(wire: Wire, url: str, headers: Mapping[str, str], content: bytes) -> Request | None:
    """None if this only has the path of a model call, as a chat service's `/messages` does."""
    body = loads(content)
    if not isinstance(body, dict):
        return None
    if wire is chat:  # Azure and llama.cpp need no model.
        fits = "messages" in body
    elif wire is responses:
        fits = ("model" in body or "prompt" in body) and bool(body.keys() & {"input", "prompt", "previous_response_id"})
    else:
        fits = "model" in body and wire.FIELDS[0] in body
    return Request(wire, url, headers, content, body) if fits else None


@lru_cache(256)
def split_secrets(url: str) -> tuple[str, tuple[str, ...]]:
    """The URL without a password or a key, and what was taken out."""
    parts = urlsplit(url)
    pairs = parse_qsl(parts.query, keep_blank_values=True)
    secret = [pair for pair in pairs if pair[0].lower().endswith(_SECRET_WORDS)]
    query = urlencode([pair for pair in pairs if pair not in secret]) if secret else parts.query
    public = parts._replace(netloc=parts.netloc.rpartition("@")[2], query=query).geturl()
    return public, tuple(filter(None, [parts.password, *(value for _, value in secret)]))
