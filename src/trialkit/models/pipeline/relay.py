"""Passes a streamed reply on to the app as it arrives, while the pipeline reads along."""

from contextlib import suppress
from typing import Protocol

from trialkit.models.exchange import Body, Response
from trialkit.models.provider_errors import ProviderError
from trialkit.models.streams import StreamReader
from trialkit.values.jsonable import to_jsonable


class StreamedCall(Protocol):
    """What a relay needs of the `ModelCall` whose stream it carries. The methods are described there."""

    ended: bool

    def feed_stream(self, reader: StreamReader, chunk: bytes) -> bytes: ...

    def is_reply_complete(self, reader: StreamReader) -> bool: ...

    async def finish_stream(
        self, response: Response, reader: StreamReader, interruption: ProviderError | None = None
    ) -> None: ...

    def abandon_stream(self, reader: StreamReader, error: BaseException | None) -> None: ...


class StreamRelay:
    """The `Body` that the app reads in place of the provider's.

    The call is finished before the app gets the last event, because SDKs stop reading once they have seen it.
    """

    def __init__(self, call: StreamedCall, response: Response, body: Body, reader: StreamReader) -> None:
        self._call = call
        self._response = response
        self._body = body
        self._reader = reader
        self._at_end = False

    async def read(self) -> bytes:
        """Return the next whole events, or no bytes at the end of the stream."""
        for_app = b""
        try:
            # A chunk may hold no whole event, and returning nothing would look like the end.
            while not for_app and not self._at_end:
                chunk = await self._read_chunk()
                self._at_end = not chunk
                for_app = self._call.feed_stream(self._reader, chunk)
                if self._at_end or self._reader.ended:
                    await self._call.finish_stream(self._response, self._reader)
        except BaseException as error:
            self._call.abandon_stream(self._reader, error)
            raise
        return for_app

    async def _read_chunk(self) -> bytes:
        try:
            return await self._body.read()
        except Exception as error:
            message = to_jsonable(f"the stream was cut: {type(error).__name__}: {error}")
            await self._call.finish_stream(self._response, self._reader, ProviderError("transient", message))
            raise

    async def close(self) -> None:
        try:
            # Many apps stop at the finish reason. Only the token counts are still to come, so they are worth reading.
            if not self._call.ended and self._call.is_reply_complete(self._reader):
                await self._read_remainder()
        finally:
            self._call.abandon_stream(self._reader, None)
            await self._body.close()

    async def _read_remainder(self) -> None:
        with suppress(Exception):  # `read` has recorded the failure, and the app has all that it wanted.
            while not self._call.ended:
                if not await self.read():
                    break
