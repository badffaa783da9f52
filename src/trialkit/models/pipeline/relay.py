"""A stream on its way to the app."""

from contextlib import suppress
from typing import TYPE_CHECKING

from trialkit.models.events import Events
from trialkit.models.exchange import Body, Response
from trialkit.models.provider_errors import ProviderError
from trialkit.values.jsonable import to_jsonable

if TYPE_CHECKING:
    from trialkit.models.pipeline.model_call import ModelCall


class Relay:
    """The call ends with its last event, before the app gets that, since SDKs stop reading there."""

    def __init__(self, passage: "ModelCall", response: Response, body: Body, events: Events) -> None:
        self._passage, self._response, self._body, self._events = passage, response, body, events
        self._at_end = False

    async def read(self) -> bytes:
        passed = b""
        try:
            while not passed and not self._at_end:
                self._at_end = not (piece := await self._next())
                passed = self._passage.take(self._events, piece)
                if self._at_end or self._events.ended:
                    await self._passage.finish(self._response, self._events)
        except BaseException as error:
            self._passage.leave(self._events, error)
            raise
        return passed

    async def _next(self) -> bytes:
        try:
            return await self._body.read()
        except Exception as error:
            cut = ProviderError("passing", to_jsonable(f"the stream was cut: {type(error).__name__}: {error}"))
            await self._passage.finish(self._response, self._events, cut)
            raise

    async def close(self) -> None:
        passage = self._passage
        try:
            if not passage.ended and passage.read(self._events).finish_reason:
                with suppress(Exception):  # Only the token counts are still to come.
                    while not passage.ended and await self.read():
                        pass
        finally:
            passage.leave(self._events, None)
            await self._body.close()
