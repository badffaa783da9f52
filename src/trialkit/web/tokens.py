"""Who may use the team server."""

import hmac
from collections import defaultdict
from hashlib import sha256
from math import ceil

from aiohttp import web

from trialkit.sharing.terms import TOKEN_HEADER
from trialkit.tracing.clock import now

_COOKIE = "trialkit-session"
_LASTS = 30 * 86_400
_WINDOW, _MOST_GUESSES, _MOST_OF_ALL = 60, 10, 1000
"""Seconds, and the wrong tokens in them from one client and from all."""


def _hashed(text: str) -> bytes:
    return sha256(text.encode(errors="replace")).digest()


class _Guesses:
    """Only distinct ones count, so a job or a tab that keeps sending an old token shuts nobody out."""

    def __init__(self) -> None:
        self._ends = 0.0
        self._made: defaultdict[bytes, set[bytes]] = defaultdict(set)

    def is_right(self, request: web.Request, given: str, right: str) -> bool:
        """Past the limit the right one is refused too, or the refusal would tell as much as an answer."""
        if (moment := now()) >= self._ends:
            self._ends, self._made = moment + _WINDOW, defaultdict(set)
        # A proxy adds its client last. A client that writes the header itself still meets the limit on all.
        forwarded = ",".join(request.headers.getall("X-Forwarded-For", [])).rpartition(",")[2].strip()
        client = _hashed(f"{request.remote} {forwarded}")
        if len(self._made.get(client, ())) >= _MOST_GUESSES or sum(map(len, self._made.values())) >= _MOST_OF_ALL:
            wait = str(ceil(self._ends - moment))
            raise web.HTTPTooManyRequests(
                text=f"too many wrong tokens were tried: wait {wait} s", headers={"Retry-After": wait}
            )
        # By digests, so that the time taken tells neither the content nor the length.
        if not (same := hmac.compare_digest(_hashed(given), _hashed(right))):
            self._made[client].add(_hashed(given))
        return same


class Doorkeeper:
    """The token may do all. A cookie may only read, so another site's page can change nothing with it."""

    def __init__(self, token: str, base: str) -> None:
        self._token = token
        self._path = base or "/"
        self._guesses = _Guesses()

    def is_token(self, request: web.Request, given: str) -> bool:
        return bool(given) and self._guesses.is_right(request, given.strip(), self._token)

    def admits(self, request: web.Request) -> bool:
        scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
        if self.is_token(request, request.headers.get(TOKEN_HEADER) or (bearer if scheme.lower() == "bearer" else "")):
            return True
        until = (cookie := request.cookies.get(_COOKIE, "")).partition(".")[0]
        if not cookie or request.method not in ("GET", "HEAD"):
            return False
        # Anyone can sign a cookie with a token that they guess.
        return self._guesses.is_right(request, cookie, self._cookie(until)) and int(until) > now()

    def sign_in(self, request: web.Request, response: web.Response) -> None:
        secure = request.secure or request.headers.get("X-Forwarded-Proto", "").startswith("https")
        value = self._cookie(str(int(now()) + _LASTS))
        response.set_cookie(
            _COOKIE, value, max_age=_LASTS, path=self._path, httponly=True, samesite="Lax", secure=secure
        )

    def sign_out(self, response: web.Response) -> None:
        response.del_cookie(_COOKIE, path=self._path)

    def _cookie(self, until: str) -> str:
        """Signed with the token, so a new token signs everyone out."""
        return f"{until}.{hmac.new(self._token.encode(), until.encode(errors='replace'), sha256).hexdigest()}"
