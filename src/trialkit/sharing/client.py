"""The HTTP client for the team server that `trialkit serve` runs."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO, NamedTuple, TypeVar
from urllib.parse import quote, urlencode, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import msgspec

from trialkit.errors import UsageError
from trialkit.sharing.errors import TransferError
from trialkit.sharing.protocol import MISSING_HEADER, TOKEN_HEADER, UploadReceipt
from trialkit.system.certificates import ssl_setting
from trialkit.values.retrying import Attempt, calculate_backoff, retry
from trialkit.values.text import truncate

T = TypeVar("T")

# The read timeout is long because the server responds only after it has stored the whole run.
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=30, sock_read=1800)


class ServerClient(NamedTuple):
    """Uploads runs to one repository on a team server, and downloads baselines from it."""

    url: str
    repository: str
    token: str
    headers: Mapping[str, str]
    """Extra headers for every request, such as those that a gateway requires."""
    retries: int
    origin: str = ""
    """The path of git's origin, if `repository` is only the default name. The server then picks the repository."""

    def url_for(self, path: str) -> str:
        """Return the full URL of a path within the repository."""
        return f"{self.url.rstrip('/')}/repos/{self.repository}{path}"

    def upload(self, bundle: Path, replace_grades: bool = False, follow_run: str = "") -> UploadReceipt:
        """Upload a bundle. If any repository has the run whose id is `follow_run`, the bundle goes to that one."""

        async def read_receipt(response: aiohttp.ClientResponse) -> UploadReceipt:
            try:
                return msgspec.json.decode(await response.read(), type=UploadReceipt)
            except msgspec.DecodeError:
                raise self._unexpected_response_error() from None

        query = {"grades": "replace" if replace_grades else "", "origin": self.origin, "run": follow_run}
        path = "/runs?" + urlencode({name: value for name, value in query.items() if value})
        return asyncio.run(self._request(path, read_receipt, body=bundle))

    def download(self, commit: str, project: str, file: IO[bytes]) -> None:
        """Write the bundle of a commit's baseline run to `file`."""
        query = urlencode({"project": project, "origin": self.origin})
        self._download_bundle(f"/commits/{quote(commit, safe='')}/bundle?{query}", file)

    def download_run(self, run_id: str, file: IO[bytes]) -> None:
        self._download_bundle(f"/runs/{quote(run_id, safe='')}/bundle", file)

    def _download_bundle(self, path: str, file: IO[bytes]) -> None:
        async def save_bundle(response: aiohttp.ClientResponse) -> None:
            if response.content_type != "application/zip":
                raise self._unexpected_response_error()
            # An earlier attempt may have written part of the bundle.
            file.seek(0)
            file.truncate()
            async for chunk in response.content.iter_any():
                file.write(chunk)

        asyncio.run(self._request(path, save_bundle))

    async def _request(
        self, path: str, read_response: Callable[[aiohttp.ClientResponse], Awaitable[T]], body: Path | None = None
    ) -> T:
        """POST the file `body`, or GET if there is none. Temporary failures are retried with exponential backoff."""
        method = "POST" if body else "GET"
        url = self.url_for(path)
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=ssl_setting()),
            headers=self._request_headers(),
            timeout=_TIMEOUT,
            proxy=self._find_proxy(),
        )

        async def send(number: int) -> Attempt[T | TransferError]:
            try:
                with ExitStack() as stack:
                    data = stack.enter_context(body.open("rb")) if body else None
                    # Redirects are not followed, so that the token is never sent to another address.
                    async with session.request(method, url, data=data, allow_redirects=False) as response:
                        if response.status in (200, 201):
                            return Attempt(await read_response(response))
                        problem = await _describe_failure(response)
                        self._raise_if_permanent(response, problem)
            except (aiohttp.ClientError, TimeoutError) as error:
                problem = f"cannot be reached: {str(error) or type(error).__name__}"
            return Attempt(TransferError(f"{self.url} {problem}"), retry_in=calculate_backoff(number))

        async with session:
            result = await retry(send, max_attempts=self.retries + 1)
        if isinstance(result, TransferError):
            raise result
        return result

    def _request_headers(self) -> dict[str, str]:
        headers = dict(self.headers)
        gateway_uses_authorization = any(name.lower() == "authorization" for name in headers)
        if gateway_uses_authorization:
            headers[TOKEN_HEADER] = self.token
        else:
            headers["Authorization"] = f"Bearer {self.token}"
        return headers

    def _find_proxy(self) -> str | None:
        address = urlsplit(self.url)
        if proxy_bypass(address.netloc):
            return None
        return getproxies().get(address.scheme)

    def _raise_if_permanent(self, response: aiohttp.ClientResponse, problem: str) -> None:
        """Raise unless the status shows that trying again may help."""
        if response.status in (408, 429) or response.status >= 500:
            return
        if MISSING_HEADER in response.headers:
            raise TransferError(f"{self.url} {problem}")
        raise UsageError(f"{self.url} {problem}")

    def _unexpected_response_error(self) -> UsageError:
        return UsageError(f"{self.url} did not answer as `trialkit serve` does. Does a gateway need a --header?")


async def _describe_failure(response: aiohttp.ClientResponse) -> str:
    """Describe an error response, in words that follow the server's URL in a message."""
    detail = ""
    if response.content_type == "text/plain":
        start_of_body = await response.content.read(2000)
        detail = start_of_body.decode(errors="replace")

    if response.status in (404, 405) and MISSING_HEADER not in response.headers:
        detail = "this is not the server's address. Give the one that `trialkit serve` prints, with its base path"
    elif 300 <= response.status < 400:
        detail = f"it redirects to {response.headers.get('Location')}. Give the server's own address"

    detail = detail or response.reason or ""
    return f"answered {response.status}: {truncate(detail, 500)}"
