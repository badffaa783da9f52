"""Authentication for the team server: the shared token, session cookies, and a rate limit on wrong guesses."""

import hmac
import secrets
from collections import defaultdict
from hashlib import sha256
from math import ceil
from pathlib import Path
from urllib.parse import quote, unquote

from aiohttp import web

from trialkit.sharing.protocol import TOKEN_HEADER
from trialkit.tracing.clock import now
from trialkit.web.same_origin import is_from_own_page

_COOKIE_NAME = "trialkit-session"
_REVIEWER_COOKIE_NAME = "trialkit-reviewer"
_SESSION_SECONDS = 30 * 86_400

_RATE_LIMIT_WINDOW_SECONDS = 60
_MAX_FAILURES_PER_CLIENT = 10
_MAX_FAILURES_TOTAL = 1000


class Authenticator:
    """Decides whether a request may use the server.

    The token allows everything. A session cookie allows reading, and submitting the forms of the server's own pages.
    `signed_out_folder` has a file for each cookie that was signed out, so that a restart does not revive it.
    """

    def __init__(self, token: str, base_path: str, signed_out_folder: Path) -> None:
        self._token = token
        self._cookie_path = base_path or "/"
        self._signed_out_folder = signed_out_folder
        self._checker = _RateLimitedChecker()

    def is_authorized(self, request: web.Request, is_form: bool = False) -> bool:
        """Raise HTTP 403 if a signed-in browser submits a form from anywhere but this server's pages (CSRF)."""
        if self.check_token(request, _token_in_headers(request)):
            return True
        only_reads = request.method in ("GET", "HEAD")
        if not (only_reads or is_form) or self._find_session(request) is None:
            return False
        if not only_reads and not is_from_own_page(request):
            raise web.HTTPForbidden(text="this server accepts forms only from its own pages")
        return True

    def _find_session(self, request: web.Request) -> str | None:
        """Return the `EXPIRES.ID` of the request's cookie, if the cookie is genuine and still valid."""
        cookie = request.cookies.get(_COOKIE_NAME, "")
        if not cookie:
            return None
        session, _, _ = cookie.rpartition(".")
        # Cookies are rate limited too, because anyone can sign one with a guessed token.
        if not self._checker.check(request, cookie, self._sign_cookie(session)):
            return None
        if _has_expired(session) or (self._signed_out_folder / session).exists():
            return None
        return session

    def check_token(self, request: web.Request, candidate: str) -> bool:
        """Return whether `candidate` is the token. Raise HTTP 429 after too many wrong guesses."""
        if not candidate:
            return False
        return self._checker.check(request, candidate.strip(), self._token)

    def sign_in(self, request: web.Request, response: web.Response) -> None:
        """Set a session cookie on the response."""
        expires = int(now()) + _SESSION_SECONDS
        session = f"{expires}.{secrets.token_hex(16)}"
        self._set_cookie(request, response, _COOKIE_NAME, self._sign_cookie(session))

    def sign_out(self, request: web.Request, response: web.Response) -> None:
        """End the request's session, so that no copy of its cookie works either."""
        session = self._find_session(request)
        if session is None:
            return
        self._signed_out_folder.mkdir(parents=True, exist_ok=True)
        for file in self._signed_out_folder.glob("[0-9]*"):
            if _has_expired(file.name):
                file.unlink()
        (self._signed_out_folder / session).touch()
        response.del_cookie(_COOKIE_NAME, path=self._cookie_path)
        response.del_cookie(_REVIEWER_COOKIE_NAME, path=self._cookie_path)

    def get_reviewer(self, request: web.Request) -> str:
        """Return the name that the visitor gave, or "". The whole team has one token, so it is taken on trust."""
        return unquote(request.cookies.get(_REVIEWER_COOKIE_NAME, ""))

    def set_reviewer(self, request: web.Request, response: web.Response, name: str) -> None:
        self._set_cookie(request, response, _REVIEWER_COOKIE_NAME, quote(name, safe=""))

    def _set_cookie(self, request: web.Request, response: web.Response, name: str, value: str) -> None:
        is_https = request.secure or request.headers.get("X-Forwarded-Proto", "").startswith("https")
        response.set_cookie(
            name,
            value,
            max_age=_SESSION_SECONDS,
            path=self._cookie_path,
            httponly=True,
            samesite="Lax",
            secure=is_https,
        )

    def _sign_cookie(self, session: str) -> str:
        """Return `SESSION.SIGNATURE`. The token is the signing key, so changing the token signs everyone out."""
        signature = hmac.new(self._token.encode(), session.encode(errors="replace"), sha256).hexdigest()
        return f"{session}.{signature}"


def _has_expired(session: str) -> bool:
    expires, _, _ = session.partition(".")
    return int(expires) <= now()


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
