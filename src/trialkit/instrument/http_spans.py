"""The span of an HTTP request that is not taken as a model call."""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from trialkit.models.exchange import split_secrets
from trialkit.tracing.spans import OpenSpan


@contextmanager
def http_span(method: str, url: str) -> Iterator[OpenSpan]:
    """It lasts until the response's headers come, and is given their `status`."""
    try:
        url = split_secrets(url)[0]
        host = urlsplit(url).hostname or ""
    except ValueError:  # The app's library has its own words for this.
        url = host = ""
    with OpenSpan(f"{method} {host}", "http", attributes={"method": method, "url": url}) as opened:
        yield opened
