"""The client of `trialkit serve`."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import IO, NamedTuple, TypeVar
from urllib.parse import quote, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import msgspec

from trialkit.core.errors import UsageError
from trialkit.core.text import clip
from trialkit.sharing.terms import MISSING_HEADER, TOKEN_HEADER, Receipt, Undelivered

T = TypeVar("T")

_TIMEOUT = aiohttp.ClientTimeout(sock_connect=30, sock_read=1800)  # The server answers once it has stored the run.
_LONGEST_PAUSE = 30


class Server(NamedTuple):
    url: str
    repository: str
    token: str
    headers: Mapping[str, str]
    retries: int

    def link(self, path: str) -> str:
        return f"{self.url.rstrip('/')}/repos/{self.repository}{path}"

    def upload(self, bundle: Path, replace_grades: bool = False) -> Receipt:
        async def read(response: aiohttp.ClientResponse) -> Receipt:
            try:
                return msgspec.json.decode(await response.read(), type=Receipt)
            except msgspec.DecodeError:
                raise self._stranger() from None

        return asyncio.run(self._request("/runs?grades=replace" if replace_grades else "/runs", read, bundle))

    def download(self, commit: str, project: str, file: IO[bytes]) -> None:
        """Write a commit's baseline to the file."""

        async def read(response: aiohttp.ClientResponse) -> None:
            if response.content_type != "application/zip":
                raise self._stranger()
            file.seek(0)
            file.truncate()
            async for chunk in response.content.iter_any():
                file.write(chunk)

        asyncio.run(self._request(f"/commits/{quote(commit, safe='')}/bundle?project={quote(project, safe='')}", read))

    def _stranger(self) -> UsageError:
        return UsageError(f"{self.url} did not answer as `trialkit serve` does. Does a gateway need a --header?")

    async def _request(
        self, path: str, read: Callable[[aiohttp.ClientResponse], Awaitable[T]], body: Path | None = None
    ) -> T:
        """Redirects are not followed, so the token goes to no other address."""
        taken = any(name.lower() == "authorization" for name in self.headers)
        token = {TOKEN_HEADER: self.token} if taken else {"Authorization": f"Bearer {self.token}"}
        address = urlsplit(self.url)
        proxy = None if proxy_bypass(address.netloc) else getproxies().get(address.scheme)
        async with aiohttp.ClientSession(headers={**self.headers, **token}, timeout=_TIMEOUT, proxy=proxy) as session:
            for attempt in range(self.retries + 1):
                await asyncio.sleep(attempt and min(2**attempt / 4, _LONGEST_PAUSE))
                try:
                    with body.open("rb") if body else nullcontext() as data:
                        method = "POST" if body else "GET"
                        async with session.request(method, self.link(path), data=data, allow_redirects=False) as answer:
                            if answer.status in (200, 201):
                                return await read(answer)
                            problem = await self._problem(answer)
                except (aiohttp.ClientError, TimeoutError) as error:
                    problem = f"cannot be reached: {str(error) or type(error).__name__}"
        raise Undelivered(f"{self.url} {problem}")

    async def _problem(self, answer: aiohttp.ClientResponse) -> str:
        """What went wrong, if trying again may help. Otherwise it raises."""
        said = (await answer.content.read(2000)).decode(errors="replace") if answer.content_type == "text/plain" else ""
        lacks = MISSING_HEADER in answer.headers
        if answer.status in (404, 405) and not lacks:
            said = "this is not the server's address. Give the one that `trialkit serve` prints, with its base path"
        elif 300 <= answer.status < 400:
            said = f"it redirects to {answer.headers.get('Location')}. Give the server's own address"
        problem = f"answered {answer.status}: {clip(said or answer.reason or '', 500)}"
        if answer.status in (408, 429) or answer.status >= 500:
            return problem
        raise (Undelivered if lacks else UsageError)(f"{self.url} {problem}")
