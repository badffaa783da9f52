"""Gives the result of a model call to the app as an `http.client.HTTPResponse`, which urllib3's responses also wrap.

http.client reads the body from a file that stands in for a socket. So every way to read the response works as usual,
and each piece of a stream reaches the app as soon as it arrives.
"""

import io
from http.client import HTTPMessage, HTTPResponse
from typing import Any

from trialkit.instrument.http.headers import HeaderList, reason_phrase
from trialkit.models.caller import run_blocking
from trialkit.models.exchange import Body


def build_stdlib_response(status: int, headers: HeaderList, body: bytes | Body) -> HTTPResponse:
    """Return a response whose body is unread. `headers` must come from `list_response_headers`."""
    if isinstance(body, bytes):
        socket: Any = _FileSocket(io.BytesIO(body))
        response = HTTPResponse(socket, method="POST")
        response.length = len(body)
        response.chunked = False
    else:
        response = _StreamedResponse(body)
        response.length = None
        response.chunked = True

    # `begin` would set these by parsing text, which would be the slowest step of the capture.
    message = HTTPMessage()
    for name, value in headers:
        message.set_raw(name, value)
    response.headers = response.msg = message
    response.status = status
    response.code = status  # type: ignore[attr-defined]  # urllib reads this older name.
    response.reason = reason_phrase(status)
    response.version = 11
    response.chunk_left = None
    response.will_close = False
    return response


class _FileSocket:
    """All that `HTTPResponse` needs of a socket."""

    def __init__(self, file: io.BytesIO | io.RawIOBase) -> None:
        self._file: Any = file

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self._file)


class _StreamedResponse(HTTPResponse):
    """A response that ends its model call when the app closes it."""

    def __init__(self, body: Body) -> None:
        socket: Any = _FileSocket(_ChunkedFile(body))
        super().__init__(socket, method="POST")
        self._body = body

    def close(self) -> None:
        try:
            if not self.closed:
                run_blocking(self._body.close())
        finally:
            super().close()

    def __del__(self) -> None:
        """Do not close, as other files would. Ending a call can block, and garbage is collected on any thread."""


class _ChunkedFile(io.RawIOBase):
    """The body of a streamed response, in HTTP's chunked encoding."""

    def __init__(self, body: Body) -> None:
        self._body = body
        self._unread = memoryview(b"")
        self._at_end = False
        self._error: Exception | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._unread and not self._at_end:
            chunk = self._read_chunk()
            self._at_end = not chunk  # In the chunked encoding too, an empty chunk marks the end.
            self._unread = memoryview(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        size = min(len(buffer), len(self._unread))
        buffer[:size] = self._unread[:size]
        self._unread = self._unread[size:]
        return size

    def _read_chunk(self) -> bytes:
        # http.client ignores some errors and reads again. A stream that was cut must not then seem to end normally.
        if self._error is not None:
            raise self._error
        try:
            return run_blocking(self._body.read())
        except Exception as error:
            self._error = error
            raise
