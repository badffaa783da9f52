"""Who may use the team server."""

import hmac
from hashlib import sha256

from aiohttp import web

from trialkit.sharing.terms import TOKEN_HEADER
from trialkit.tracing.clock import now

_COOKIE = "trialkit-session"
_LASTS = 30 * 86_400


def _same(given: str, right: str) -> bool:
    """By digests, so that the time taken tells neither the content nor the length."""
    return hmac.compare_digest(*(sha256(each.encode(errors="replace")).digest() for each in (given, right)))


class Doorkeeper:
    """The token may do all. A cookie may only read, so another site's page can change nothing with it."""

    def __init__(self, token: str, base: str) -> None:
        self._token = token
        self._path = base or "/"

    def is_token(self, given: str) -> bool:
        return _same(given.strip(), self._token)

    def admits(self, request: web.Request) -> bool:
        scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
        if self.is_token(request.headers.get(TOKEN_HEADER) or (bearer if scheme.lower() == "bearer" else "")):
            return True
        until = (cookie := request.cookies.get(_COOKIE, "")).partition(".")[0]
        return request.method in ("GET", "HEAD") and _same(cookie, self._cookie(until)) and int(until) > now()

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
