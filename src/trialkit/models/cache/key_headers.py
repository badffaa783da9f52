"""Tells which of a request's headers belong in its cache key.

Gateways choose a model by headers of their own, such as `azureml-model-deployment`. So a header counts unless it is
known not to change the reply: a needless miss costs one call, but a wrong hit gives a wrong result.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import urlsplit

from trialkit.values.jsonable import digest

_API_VERSIONS = ("anthropic-version", "anthropic-beta", "openai-beta")

# The headers that do not change the reply, as regular expressions.
_TRANSPORT = r"accept(-encoding|-charset)?|content-.*|connection|keep-alive|te|transfer-encoding|expect|cache-control"
_CLIENT = (
    r"(.*-)?user-?agent|(http-)?referer|origin|originator|x-(openrouter-)?title|x-app|openai-(organization|project)"
    r"|x-(stainless|codex|openai-internal|claude-code|fern)-.*|x-goog-api-client|anthropic-dangerous-.*"
    r"|helicone-(property-.*|session-.*|user-id)"
)
_CREDENTIALS = (
    r"(.*[-_])?((api|access|subscription|functions|secret|auth)[-_]?key|auth|authorization|token|secret|password"
    r"|signature|cookie)"
)
_TRACING = (
    r"(.*[-_])?((request|correlation|trace|span|session|invocation|run|call)[-_]?id|idempotency-key|timestamp|date"
    r"|nonce)|traceparent|tracestate|baggage|b3|newrelic|(sentry|langsmith)-trace|x-(b3|datadog)-.*"
    r"|x-cloud-trace-context|x-amz-content-sha256|amz-sdk-.*"
)


def headers_in_key(headers: Mapping[str, str], url: str) -> dict[str, str]:
    """Return the headers that count. An unknown header's value may be a secret, so only its digest is returned."""
    counted = {}
    for name, value in headers.items():
        if not value or _is_ignored(name):
            continue
        if name == "host" and value == urlsplit(url).netloc.rpartition("@")[2]:
            continue  # The URL already says this.
        counted[name] = value if name in _API_VERSIONS else digest(value.encode(errors="replace"))
    return counted


@lru_cache(256)
def _is_ignored(name: str) -> bool:
    return any(re.fullmatch(pattern, name) for pattern in (_TRANSPORT, _CLIENT, _CREDENTIALS, _TRACING))
