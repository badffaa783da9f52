"""Records a request that does not go through the model-call pipeline as a span."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from trialkit.instrument.http.bodies import BodyRecorder, keeps_bodies
from trialkit.instrument.http.unread_calls import start_unread_call
from trialkit.models.exchange import split_secrets
from trialkit.tracing.spans import OpenSpan


@dataclass
class Observation:
    """What the code that sends a request reports about the response."""

    status: int = 0
    response: Any = None
    """The library's response object, if its body is to be recorded as the app reads it."""


@contextmanager
def observe_request(method: str, url: str, headers: Mapping[str, str], body: Any) -> Iterator[Observation]:
    """Record the request that the block sends. The block sets `status` once the response's headers have arrived.

    A request that looks like a model call gets a model span, and any other an HTTP span. Raises UnreadCallRefused,
    before the block runs, for a model call that must not be sent.
    """
    observation = Observation()
    unread_call = start_unread_call(method, url, headers.values(), body)
    if unread_call is None:
        # The span is not made the current one, because the app's own code may run inside the block, as it does
        # between http.client's `request` and `getresponse`.
        span = _create_http_span(method, url).start()
        recorder = BodyRecorder(span, url, headers) if keeps_bodies() else None
        if recorder:
            recorder.record_request(body)
        try:
            yield observation
        except BaseException as error:
            span.end(error)
            raise
        span.set(status=observation.status)
        span.end()
        if recorder and observation.response is not None:
            recorder.watch_response(observation.response)
    else:
        with unread_call.sending():
            yield observation
        unread_call.end(observation.status)


def _create_http_span(method: str, url: str) -> OpenSpan:
    try:
        public_url, _ = split_secrets(url)
        host = urlsplit(public_url).hostname or ""
    except ValueError:  # The app's library reports a bad URL itself.
        public_url = ""
        host = ""
    return OpenSpan(f"{method} {host}", "http", attributes={"method": method, "url": public_url})
