"""Classify a provider's error response: whose fault it is, whether to retry, and how long to wait."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

from trialkit.tracing.clock import now
from trialkit.values.json_data import Json
from trialkit.values.jsonable import to_text
from trialkit.values.record import Record
from trialkit.values.text import truncate

MAX_WAIT = 300.0
"""If a provider asks us to wait for more seconds than this, the run stops instead."""

# A recording of a rejected request holds one of these names, so renaming one would make such recordings unreadable.
ErrorKind = Literal[
    "throttled",  # A rate limit. The call is retried, and other calls slow down.
    "transient",  # A temporary fault, such as a 503 or a lost connection. The call is retried.
    "unretryable",  # A fault that a retry would not mend, such as a reply that cannot be read.
    "invalid request",  # The provider rejected the request itself, as with an unknown parameter.
    "too long",  # The request does not fit the model's context window.
    "fatal",  # No call can succeed, as with a bad key or no credit. The run stops.
]

_ACCOUNT_PROBLEM = re.compile(
    r"insufficient_quota|billing_hard_limit|billing_not_active|billing_error|credit balance is too low"
    r"|specified (workspace )?API usage limits|PerDay|API key not valid|API_KEY_INVALID"
    r"|spend_limit_reached|organization_on_hold"  # Anthropic
    r"|openrouter_(guardrail_budget|workspace_budget|key_limit)|(?i:(budget|key) limit exceeded)"  # OpenRouter
    r"|security token included in the request is|signature we calculated does not match"  # Bedrock
    r"|Too many tokens per day|Invalid API Key format|make sure your API Key is valid|Bearer Token has expired"
    r"|BILLING_DISABLED|SERVICE_DISABLED|PUP_LIMITED_DISABLED"  # Vertex AI
)
_QUOTA_EXCEEDED = re.compile(r"exceeded your current quota|quota (is |has been )?(exhausted|exceeded)", re.IGNORECASE)
_TOO_LONG = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input) is too long|input token count.{0,40}exceeds"
    r"|request too large|too many input tokens",
    re.IGNORECASE,
)
# OpenAI's and Azure's codes for a request that a content filter blocked. The words of their messages vary.
_FILTER_CODE = re.compile(
    r"content_filter|(bio|cyber)_policy|(content|image_content|misalignment)_policy_violation",
)
_BLOCKED_CONTENT = re.compile(
    rf"\(code ({_FILTER_CODE.pattern})\)"
    r"|content management policy|ResponsibleAIPolicyViolation"  # Azure
    r"|violating our usage polic|rejected as a result of our safety system|flagged for possible"  # OpenAI
    r"|blocked by content filtering policy"  # Anthropic
    r"|input was flagged",  # OpenRouter
    re.IGNORECASE,
)
_MENTIONS_SCHEMA = re.compile(r"json.schema|response.format|output.format|structured.output", re.IGNORECASE)
_RETRY_IN = re.compile(r"(?:retry|try again) in ((?:\d+(?:\.\d+)?(?:ms|s|m|h))+)\b")
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?)(ms|s|m|h)")
_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_STATUS_BY_ERROR_TYPE = {
    "rate_limit": 429,
    "insufficient_quota": 429,
    "invalid_": 400,
    "context_length": 400,
    "image": 400,
    "_policy": 400,
    "content_filter": 400,
    "data_residency": 400,
    "authentication": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
}
"""For an error inside a reply, by a part of its code or type."""


class RequestError(Exception):
    """The provider rejected a request as invalid, so sending it again would not help."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class ContextWindowError(RequestError):
    """The request is longer than the model's context window."""


class ProviderError(Record):
    """Why one attempt at a model call failed."""

    kind: ErrorKind
    message: str
    status: int = 0
    wait: float | None = None
    """The seconds that the provider asked us to wait before a retry."""

    @property
    def is_retryable(self) -> bool:
        return self.kind in ("throttled", "transient")

    @property
    def is_providers_fault(self) -> bool:
        """Whether the failure says nothing about the app or its request."""
        return self.kind in ("throttled", "transient", "unretryable")


def classify_error(status: int, headers: Mapping[str, str], body: Any) -> ProviderError:
    """Classify an error, given as parsed JSON or text. A successful `status` means that it came inside the reply."""
    error = _unwrap_error(body)
    fields = error if isinstance(error, dict) else {}
    summary = truncate(to_text(fields.get("message") or fields.get("Message") or error), 500)
    if _FILTER_CODE.fullmatch(str(fields.get("code"))) and not is_refusal(summary):
        summary += f" (code {fields['code']})"
    if status >= 300:
        message = f"HTTP {status}: {summary}"
    else:
        message = f"an error inside the reply: {summary}"
        status = _infer_status(fields)

    text = to_text(error)[:20_000]
    wait = _requested_wait(headers, text)
    kind = _error_kind(status, text, wait, may_retry=headers.get("x-should-retry") != "false")
    return ProviderError(kind, message, status, wait)


def is_refusal(message: str) -> bool:
    """Return whether the message of a rejected request says that a content filter blocked it."""
    return _BLOCKED_CONTENT.search(message) is not None


def may_reject_schema(error: ProviderError) -> bool:
    """Return whether the request might be accepted without its JSON Schema."""
    if error.kind != "invalid request":
        return False
    # Some servers do not say what they object to, so any 400 or 422 could be about the schema.
    return error.status in (400, 422) or _MENTIONS_SCHEMA.search(error.message) is not None


def seconds_until_reset(headers: Mapping[str, str]) -> float:
    """Return how long to pause if a successful reply says that this minute's requests or tokens are used up."""
    pause = 0.0
    for limit in ("requests", "tokens"):
        if headers.get(f"x-ratelimit-remaining-{limit}") != "0":
            continue
        seconds = _parse_duration(headers.get(f"x-ratelimit-reset-{limit}", ""))
        if seconds <= 60:
            pause = max(pause, seconds)
    return pause


def _unwrap_error(body: Any) -> Any:
    """Return the error in a body. Most providers put it under "error", and Gemini also wraps the body in a list."""
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict) and body.get("error"):
        return body["error"]
    return body


def _infer_status(error: Json) -> int:
    """Return the HTTP status that corresponds to an error inside a successful response."""
    code = error.get("code")
    if isinstance(code, int) and 400 <= code < 600:
        return code
    labels = f"{code} {error.get('type')}"
    for error_type, status in _STATUS_BY_ERROR_TYPE.items():
        if error_type in labels:
            return status
    return 500


def _error_kind(status: int, text: str, wait: float | None, *, may_retry: bool) -> ErrorKind:
    if status == 402 and (wait is not None or "in_flight_budget" in text):
        status = 429  # OpenRouter is waiting for the cost of recent calls to settle, which is a kind of rate limit.
    if status in (401, 402):
        return "fatal"
    if status == 403 and "Signature expired" in text:
        # The AWS signature of the app's request expired while it waited for a rate limit. Only the app can sign again.
        return "unretryable"
    if status in (400, 403, 429) and _ACCOUNT_PROBLEM.search(text):
        return "fatal"
    if status in (400, 413, 422) and _TOO_LONG.search(text):
        return "too long"
    if status == 429 and "Request too large" in text:  # It alone exceeds the tokens allowed in a minute.
        return "too long"
    if status < 500 and status not in (408, 409, 429):
        return "invalid request"
    if wait is not None and wait > MAX_WAIT:
        return "fatal"
    if status == 429 and _is_quota_used_up(text, wait):
        return "fatal"
    if not may_retry:
        return "unretryable"
    if status in (429, 529):
        return "throttled"
    return "transient"


def _is_quota_used_up(text: str, wait: float | None) -> bool:
    # Gemini describes its per-minute limit in the words that OpenAI uses for an empty account, but says when to retry.
    is_temporary = wait is not None or "minute" in text.lower()
    return not is_temporary and _QUOTA_EXCEEDED.search(text) is not None


def _requested_wait(headers: Mapping[str, str], text: str) -> float | None:
    """Return the seconds to wait according to the headers or the error's text, or None if neither says."""
    for name, seconds_per_unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            seconds = float(headers[name]) * seconds_per_unit
            if math.isfinite(seconds):
                return max(seconds, 0)

    date = headers.get("retry-after")  # This header may also hold an HTTP date.
    if date:
        from email.utils import mktime_tz, parsedate_tz

        with suppress(ValueError, OverflowError):
            parsed = parsedate_tz(date)
            if parsed:
                return max(mktime_tz(parsed) - now(), 0)

    match = _RETRY_IN.search(text)
    return _parse_duration(match[1]) if match else None


def _parse_duration(text: str) -> float:
    """Return the seconds in a duration such as "1m30s" or "250ms"."""
    return sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in _DURATION_PART.findall(text))
