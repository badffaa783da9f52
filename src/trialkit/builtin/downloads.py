"""Downloads a benchmark's files into the user's cache folder, which all projects share."""

import asyncio
import os
import sys
from contextlib import suppress
from pathlib import Path

import aiohttp
from filelock import FileLock
from platformdirs import user_cache_path

from trialkit.builtin.sources import Source
from trialkit.disk.files import write_atomically
from trialkit.errors import UsageError
from trialkit.system.certificates import ssl_setting
from trialkit.tracing.bridge import wait
from trialkit.values.retrying import Attempt, calculate_backoff, retry
from trialkit.values.text import pluralize

MAX_FILE_BYTES = 16 * 2**20

_DEFAULT_HOST = "https://raw.githubusercontent.com"
_MAX_ATTEMPTS = 3
_MAX_CONNECTIONS = 6
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=15, sock_read=60)


class _DownloadFailed(Exception):
    """A file could not be fetched. The message gives its URL and the reason."""


def download_once(benchmark: str, source: Source) -> dict[str, bytes]:
    """Return the content of each file. Only those that are not in the cache folder, or are damaged, are fetched."""
    folder = user_cache_path("trialkit", appauthor=False) / "data" / benchmark
    files = _read_intact_files(folder, source)
    if len(files) == len(source.sha256):
        return files

    offline_advice = (
        f"Without network access, set TRIALKIT_DATA_DIR to a folder that holds {benchmark}/{next(iter(source.sha256))}"
    )
    if len(source.sha256) > 1:
        offline_advice += " and the benchmark's other files"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            # Another process may have fetched them while this one waited for the lock.
            files = _read_intact_files(folder, source)
            missing = [file for file in source.sha256 if file not in files]
            if missing:
                print(f"Downloading {pluralize(len(missing), 'file')} to {folder}", file=sys.stderr)
                wait(_download_all(source, missing, folder))
    except _DownloadFailed as error:
        raise UsageError(f"the data could not be downloaded: {error}. {offline_advice}.") from None
    except OSError as error:
        raise UsageError(f"the data could not be saved in {folder}: {error}. {offline_advice}.") from None
    return {file: (folder / file).read_bytes() for file in source.sha256}


def _read_intact_files(folder: Path, source: Source) -> dict[str, bytes]:
    files = {}
    for file in source.sha256:
        with suppress(OSError):
            content = (folder / file).read_bytes()
            if source.is_published_content(file, content):
                files[file] = content
    return files


async def _download_all(source: Source, files: list[str], folder: Path) -> None:
    """The first failure cancels the other downloads. The files that have arrived by then are kept."""
    connector = aiohttp.TCPConnector(limit=_MAX_CONNECTIONS, ssl=ssl_setting())
    # With `trust_env`, aiohttp uses the proxy that the environment names.
    async with aiohttp.ClientSession(connector=connector, timeout=_TIMEOUT, trust_env=True) as session:
        try:
            async with asyncio.TaskGroup() as group:
                for file in files:
                    group.create_task(_download(session, source, file, folder))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None


async def _download(session: aiohttp.ClientSession, source: Source, file: str, folder: Path) -> None:
    host = os.environ.get("TRIALKIT_DATA_URL") or _DEFAULT_HOST
    url = f"{host.rstrip('/')}/{source.locate(file)}"

    async def attempt(number: int) -> Attempt[bytes | _DownloadFailed]:
        try:
            return Attempt(await _fetch(session, url))
        except aiohttp.ClientResponseError as error:
            failure = _DownloadFailed(f"{url} gave HTTP status {error.status}")
            may_recover = error.status == 429 or error.status >= 500
            return Attempt(failure, calculate_backoff(number) if may_recover else None)
        except (aiohttp.ClientError, OSError) as error:
            failure = _DownloadFailed(f"{url}: {type(error).__name__}: {error}")
            return Attempt(failure, calculate_backoff(number))

    result = await retry(attempt, _MAX_ATTEMPTS)
    if isinstance(result, _DownloadFailed):
        raise result
    if not source.is_published_content(file, result):
        raise _DownloadFailed(f"{url} gave a file whose SHA-256 digest is not {source.sha256[file]}")
    write_atomically(folder / file, result)


async def _fetch(session: aiohttp.ClientSession, url: str) -> bytes:
    content = bytearray()
    async with session.get(url, raise_for_status=True) as response:
        async for chunk in response.content.iter_any():
            content += chunk
            if len(content) > MAX_FILE_BYTES:
                raise _DownloadFailed(f"{url} gave over {MAX_FILE_BYTES // 2**20} MiB, so it is not the published file")
    return bytes(content)
