"""Converts HTTP headers between the libraries' forms and the pipeline's."""

from collections.abc import Iterable, Mapping
from http import HTTPStatus
from typing import Any

from trialkit.models.exchange import Response

HeaderList = list[tuple[str, str]]
"""Headers in their order. A name may repeat, as Set-Cookie does."""

_BODY_ENCODING_HEADERS = ("content-encoding", "content-length", "transfer-encoding")
"""These describe a body as it was sent, so they are wrong for one that has been decoded or changed."""

_REASON_PHRASES = {status.value: status.phrase for status in HTTPStatus}


def headers_to_dict(headers: Iterable[tuple[Any, Any]]) -> dict[str, str]:
    """Return headers as text, by their names in lower case. Some libraries also allow bytes and numbers."""
    return {_to_text(name).lower(): _to_text(value) for name, value in headers}


def without_body_encoding(headers: Iterable[tuple[Any, Any]]) -> HeaderList:
    return [(name, value) for name, value in headers if _to_text(name).lower() not in _BODY_ENCODING_HEADERS]


def list_response_headers(
    response: Response, received_headers: HeaderList | None, extra_headers: Mapping[str, str]
) -> HeaderList:
    """Return the headers that the app gets with a model call's response, whose body is no longer compressed.

    `received_headers` are those that the server sent, or None if the response did not come from a server.
    """
    headers = without_body_encoding(response.headers.items() if received_headers is None else received_headers)
    headers = [(name, value) for name, value in headers if name.lower() not in extra_headers]
    headers.extend(extra_headers.items())
    if isinstance(response.body, bytes):
        headers.append(("Content-Length", str(len(response.body))))
    else:
        headers.append(("Transfer-Encoding", "chunked"))
    return headers


def reason_phrase(status: int) -> str:
    """Return the words that follow a status code, such as "Not Found"."""
    return _REASON_PHRASES.get(status, "Unknown")


def _to_text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
