"""Reads the bodies of a captured model call, for the libraries that have no method for it."""

import zlib
from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from trialkit.models.exchange import Body, Response, is_stream

CHUNK_BYTES = 65_536
"""The most that is read from a connection at once."""


def peek_upload(body: Any) -> bytes | bytearray | str | None:
    """Return a request's body if it is in memory, or None for a file or an iterator, which reading would use up."""
    return body if isinstance(body, bytes | bytearray | str) else None


def read_upload(body: Any, encoding: str) -> bytes:
    """Return the bytes of a request's body in any form that http.client or urllib3 accepts. Text gets `encoding`."""
    if body is None:
        return b""
    if hasattr(body, "read"):
        body = body.read()
    if isinstance(body, str):
        return body.encode(encoding)
    try:
        return body if isinstance(body, bytes) else memoryview(body).tobytes()
    except TypeError:
        return b"".join(read_upload(chunk, encoding) for chunk in body)


async def receive_response(status: int, headers: Mapping[str, str], body: Body) -> Response:
    """Return a response in the form that the pipeline expects: a stream is left open, and any other body is read."""
    if is_stream(status, headers):
        return Response(status, headers, body)
    chunks = []
    try:
        while chunk := await body.read():
            chunks.append(chunk)
    finally:
        await body.close()
    return Response(status, headers, b"".join(chunks))


def decompressed(body: Body, headers: Mapping[str, str]) -> Body:
    """Return a response's body without its Content-Encoding. One that is not known is left as it is."""
    decompress = _create_decompressor(headers.get("content-encoding", "").strip().lower())
    return body if decompress is None else _DecompressedBody(body, decompress)


def _create_decompressor(encoding: str) -> Callable[[bytes], bytes] | None:
    if encoding in ("gzip", "x-gzip", "deflate"):
        return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress  # 32 accepts either a gzip or a zlib header.
    if encoding == "zstd":
        import zstandard

        return zstandard.ZstdDecompressor().decompressobj(read_across_frames=True).decompress
    if encoding == "br":
        # A client asks for Brotli only if it has one of these packages.
        for package in ("brotli", "brotlicffi"):
            if find_spec(package):
                decompress: Callable[[bytes], bytes] = import_module(package).Decompressor().process
                return decompress
    return None


class _DecompressedBody:
    def __init__(self, body: Body, decompress: Callable[[bytes], bytes]) -> None:
        self._body = body
        self._decompress = decompress

    async def read(self) -> bytes:
        # A chunk may give no output yet, and returning nothing would look like the end.
        while chunk := await self._body.read():
            if output := self._decompress(chunk):
                return output
        return b""

    async def close(self) -> None:
        await self._body.close()
