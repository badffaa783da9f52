"""Keeps the bodies of an ordinary HTTP call in its span: the request's as the input, and the response's as the output.

A response's body belongs to the app, which may stream it. So it is never consumed here. The hooks in `response_hooks`
copy what the app reads, and a library's module can offer what it already holds.
"""

import codecs
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from trialkit.masking.fields import mask_secret_fields
from trialkit.masking.secrets import Secrets
from trialkit.tracing.spans import OpenSpan
from trialkit.tracing.state import current_step

MAX_BODY_BYTES = 16 * 1024

_NOT_TEXT = "[not UTF-8 text]"

# Both are keyed by the library's response object.
_recorders: WeakKeyDictionary[Any, "BodyRecorder"] = WeakKeyDictionary()
_offered_bodies: WeakKeyDictionary[Any, tuple[bytes, bool]] = WeakKeyDictionary()


def keeps_bodies() -> bool:
    step = current_step()
    return step is not None and step.trial_state.settings.http_bodies


def offer_body(response: Any, start: bytes, is_whole: bool) -> None:
    """Give the start of a new response's body, so that its span has that much even if the app never reads it."""
    _offered_bodies[response] = (start[: MAX_BODY_BYTES + 1], is_whole)


def find_recorder(response: Any) -> "BodyRecorder | None":
    """Return the recorder that still wants a response's body, if there is one."""
    recorder = _recorders.get(response)
    return None if recorder is None or recorder.is_done else recorder


class BodyRecorder:
    """Records the bodies of one call. The credentials in the request's URL and headers are masked in both."""

    def __init__(self, span: OpenSpan, url: str, headers: Mapping[str, str]) -> None:
        self._span = span
        self._secrets = Secrets({})
        self._secrets.add_request(url, headers)
        self._received = bytearray()
        self._published_size = 0
        self.is_done = False

    def record_request(self, body: Any) -> None:
        """`body` is bytes or text. Anything else, such as a file that is being uploaded, is left out."""
        if isinstance(body, str):
            body = body[: MAX_BODY_BYTES + 1].encode(errors="backslashreplace")
        if isinstance(body, bytes | bytearray) and body:
            self._span.update(input=self._to_text(body, is_whole=True))

    def watch_response(self, response: Any) -> None:
        try:
            _recorders[response] = self
        except TypeError:  # It cannot be referred to weakly, so no hook can find its recorder.
            return
        offered = _offered_bodies.pop(response, None)
        if offered is not None:
            self._publish(*offered)

    def add_chunk(self, chunk: bytes, is_last: bool = False) -> None:
        """Record the next part of the response's body."""
        if self.is_done:
            return
        self._received += chunk[: MAX_BODY_BYTES + 1]
        is_whole = is_last or len(self._received) > MAX_BODY_BYTES
        # The app may stop reading at any time, so the span is updated along the way. Waiting until the size has
        # doubled keeps that cheap for an app that reads a byte at a time.
        if is_whole or len(self._received) >= 2 * self._published_size:
            self._publish(self._received, is_whole)

    def _publish(self, body: bytes | bytearray, is_whole: bool) -> None:
        self._published_size = len(body)
        self.is_done = is_whole
        if body:
            self._span.update(output=self._to_text(body, is_whole))

    def _to_text(self, body: bytes | bytearray, is_whole: bool) -> str:
        is_cut = len(body) > MAX_BODY_BYTES or not is_whole
        try:
            # An incremental decoder accepts a cut in the middle of a character.
            text = codecs.getincrementaldecoder("utf-8")().decode(body[:MAX_BODY_BYTES], final=not is_cut)
        except UnicodeDecodeError:
            return _NOT_TEXT
        if "\0" in text:
            return _NOT_TEXT
        text = mask_secret_fields(text)
        if is_cut:
            text += "…"  # `Secrets` masks the start of a secret that comes just before this mark.
        return self._secrets.mask(text)
