"""Authentication for the team server: the shared token, session cookies, and a rate limit on wrong guesses."""

import hmac
from collections import defaultdict
from hashlib import sha256
from math import ceil

from aiohttp import web

from trialkit.sharing.protocol import TOKEN_HEADER
from trialkit.tracing.clock import now

_COOKIE_NAME = "trialkit-session"
_SESSION_SECONDS = 30 * 86_400

_RATE_LIMIT_WINDOW_SECONDS = 60
_MAX_FAILURES_PER_CLIENT = 10
_MAX_FAILURES_TOTAL = 1000


class Authenticator:
    """Decides whether a request may use the server.

    The token allows everything. A session cookie allows only reading, so another website cannot use a signed-in
    browser to change anything.
    """

    def __init__(self, token: str, base_path: str) -> None:
        self._token = token
        self._cookie_path = base_path or "/"
        self._checker = _RateLimitedChecker()

    def is_authorized(self, request: web.Request) -> bool:
        if self.check_token(request, _token_in_headers(request)):
            return True

        cookie = request.cookies.get(_COOKIE_NAME, "")
        if not cookie or request.method not in ("GET", "HEAD"):
            return False
        expires, _, _ = cookie.partition(".")
        # Cookies are rate limited too, because anyone can sign one with a guessed token.
        if not self._checker.check(request, cookie, self._sign_cookie(expires)):
            return False
        return int(expires) > now()

    def check_token(self, request: web.Request, candidate: str) -> bool:
        """Return whether `candidate` is the token. Raise HTTP 429 after too many wrong guesses."""
        if not candidate:
            return False
        return self._checker.check(request, candidate.strip(), self._token)

    def sign_in(self, request: web.Request, response: web.Response) -> None:
        """Set a session cookie on the response."""
        is_https = request.secure or request.headers.get("X-Forwarded-Proto", "").startswith("https")
        expires = int(now()) + _SESSION_SECONDS
        response.set_cookie(
            _COOKIE_NAME,
            self._sign_cookie(str(expires)),
            max_age=_SESSION_SECONDS,
            path=self._cookie_path,
            httponly=True,
            samesite="Lax",
            secure=is_https,
        )

    def sign_out(self, response: web.Response) -> None:
        response.del_cookie(_COOKIE_NAME, path=self._cookie_path)

    def _sign_cookie(self, expires: str) -> str:
        """Return `EXPIRES.SIGNATURE`. The token is the signing key, so changing the token signs everyone out."""
        signature = hmac.new(self._token.encode(), expires.encode(errors="replace"), sha256).hexdigest()
        return f"{expires}.{signature}"


class _RateLimitedChecker:
    """Compares secrets, and limits the wrong guesses in each time window.

    Only distinct guesses count, so a CI job or a browser tab that keeps sending an old token locks nobody out.
    """

    def __init__(self) -> None:
        self._window_end = 0.0
        self._failures_by_client: defaultdict[bytes, set[bytes]] = defaultdict(set)

    def check(self, request: web.Request, candidate: str, expected: str) -> bool:
        client = _identify_client(request)
        # Over the limit even the right secret is refused. Otherwise a refusal would reveal that a guess was wrong.
        self._enforce_limit(client)
        # Digests are compared, so that the time taken reveals neither the secret's content nor its length.
        matches = hmac.compare_digest(_digest(candidate), _digest(expected))
        if not matches:
            self._failures_by_client[client].add(_digest(candidate))
        return matches

    def _enforce_limit(self, client: bytes) -> None:
        current_time = now()
        if current_time >= self._window_end:
            self._window_end = current_time + _RATE_LIMIT_WINDOW_SECONDS
            self._failures_by_client.clear()

        client_failures = len(self._failures_by_client.get(client, ()))
        total_failures = sum(len(guesses) for guesses in self._failures_by_client.values())
        if client_failures >= _MAX_FAILURES_PER_CLIENT or total_failures >= _MAX_FAILURES_TOTAL:
            seconds = ceil(self._window_end - current_time)
            raise web.HTTPTooManyRequests(
                text=f"too many wrong tokens were tried: wait {seconds} s", headers={"Retry-After": str(seconds)}
            )


def _token_in_headers(request: web.Request) -> str:
    if token := request.headers.get(TOKEN_HEADER):
        return token
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    return credentials if scheme.lower() == "bearer" else ""


def _identify_client(request: web.Request) -> bytes:
    # A proxy appends its own client's address last. A client that forges the header still hits the total limit.
    forwarded_for = ",".join(request.headers.getall("X-Forwarded-For", []))
    last_address = forwarded_for.split(",")[-1].strip()
    return _digest(f"{request.remote} {last_address}")


def _digest(text: str) -> bytes:
    return sha256(text.encode(errors="replace")).digest()
