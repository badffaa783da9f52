"""Why a provider did not answer, and so whose fault it is and what to do next."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

from trialkit.tracing.clock import now
from trialkit.values.jsonable import to_text
from trialkit.values.record import Record
from trialkit.values.text import truncate

MAX_WAIT = 300.0
Kind = Literal["throttled", "passing", "broken", "wrong", "too long", "fatal"]

_QUOTA = re.compile(
    r"insufficient_quota|billing_hard_limit|billing_not_active|billing_error|credit balance is too low"
    r"|specified (workspace )?API usage limits|PerDay|API key not valid|API_KEY_INVALID"
)
_SPENT = re.compile(r"exceeded your current quota|quota (is |has been )?(exhausted|exceeded)", re.IGNORECASE)
_TOO_LONG = re.compile(
    r"context[ _](length|window|size|limit)|prompt is too long|input token count.{0,40}exceeds|request too large",
    re.IGNORECASE,
)
_STATUS_OF = {"rate_limit": 429, "invalid_": 400, "context_length": 400, "authentication": 401}
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


class RequestError(Exception):
    """The provider refused a request that is wrong in itself, so sending it again would not help."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class ContextWindowError(RequestError):
    """The request is longer than the model takes."""


class ProviderError(Record):
    kind: Kind
    """`passing` may go away by itself, `broken` is a reply that cannot be read, and `fatal` stops the run."""
    message: str
    status: int = 0
    wait: float | None = None


def refusal(status: int, headers: Mapping[str, str], body: Any) -> ProviderError:
    """`body` is parsed JSON or text. A good status means that the error came inside the reply."""
    error = body[0] if isinstance(body, list) and body else body
    error = error.get("error") or error if isinstance(error, dict) else error
    details = error if isinstance(error, dict) else {}
    whole, said = to_text(error)[:20_000], truncate(to_text(details.get("message") or error), 500)
    message = f"HTTP {status}: {said}" if status >= 300 else f"an error inside the reply: {said}"
    status = status if status >= 300 else _inner_status(details)
    wait = _stated_wait(headers, whole)
    return ProviderError(_kind(status, whole, wait, headers.get("x-should-retry")), message, status, wait)


def may_reject_schema(refused: ProviderError) -> bool:
    """Whether the request might be accepted without its JSON Schema. Some servers do not say what they object to."""
    if refused.kind != "wrong":
        return False
    names_schema = re.search(r"(?i)json.schema|response.format|output.format|structured.output", refused.message)
    return refused.status in (400, 422) or names_schema is not None


def _inner_status(error: dict[str, Any]) -> int:
    if isinstance(code := error.get("code"), int) and 400 <= code < 600:
        return code
    return next((status for word, status in _STATUS_OF.items() if word in f"{code} {error.get('type')}"), 500)


def _kind(status: int, text: str, wait: float | None, should_retry: str | None) -> Kind:
    if status in (401, 402) or (status in (400, 403, 429) and _QUOTA.search(text)):
        return "fatal"
    if (status in (400, 413, 422) and _TOO_LONG.search(text)) or (status == 429 and "Request too large" in text):
        return "too long"
    if status < 500 and status not in (408, 409, 429):
        return "wrong"
    # Gemini words its limit for one minute as OpenAI words an empty account, but says when to come back.
    if (wait or 0) > MAX_WAIT or (
        status == 429 and wait is None and "minute" not in text.lower() and _SPENT.search(text)
    ):
        return "fatal"
    if should_retry == "false":
        return "broken"
    return "throttled" if status in (429, 529) else "passing"


def _stated_wait(headers: Mapping[str, str], text: str) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) * unit):
                return max(seconds, 0)
    if date := headers.get("retry-after"):
        from email.utils import mktime_tz, parsedate_tz

        with suppress(ValueError, OverflowError):
            if parsed := parsedate_tz(date):
                return max(mktime_tz(parsed) - now(), 0)
    said = re.search(r"(?:retry|try again) in ((?:\d+(?:\.\d+)?(?:ms|s|m|h))+)\b", text)
    return _duration(said[1]) if said else None


def _duration(text: str) -> float:
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(r"(\d+(?:\.\d+)?)(ms|s|m|h)", text))


def stated_pause(headers: Mapping[str, str]) -> float:
    """Seconds until there is room, where a good reply says that it took the last of a minute's requests or tokens."""
    empty = [what for what in ("requests", "tokens") if headers.get(f"x-ratelimit-remaining-{what}") == "0"]
    resets = (_duration(headers.get(f"x-ratelimit-reset-{what}", "")) for what in empty)
    return max((seconds for seconds in resets if seconds <= 60), default=0.0)
