"""The team server's uploads and downloads of run bundles."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import msgspec
from aiohttp import web

from trialkit.api.importing import add_to_store
from trialkit.errors import UsageError
from trialkit.formats.bundles.layout import MAX_BUNDLE_BYTES
from trialkit.formats.bundles.reader import read_bundle
from trialkit.formats.bundles.writer import write_bundle
from trialkit.formats.portable_run import PortableRun
from trialkit.pages.site import Site
from trialkit.sharing.protocol import MISSING_HEADER, UploadReceipt
from trialkit.store.database import Store
from trialkit.web.repositories import Repositories
from trialkit.web.responses import SECURITY_HEADERS, SiteOpener

_MEGABYTE = 10**6
_MAX_EXPANSION = 16  # A bundle may decompress to this many times the upload limit.


def error_response(status: int, message: str) -> web.Response:
    """Return a plain-text error for the client to print."""
    headers = dict(SECURITY_HEADERS)
    if status == 404:
        headers[MISSING_HEADER] = "1"
    return web.Response(status=status, text=message, headers=headers)


class UploadHandler:
    """Receives bundles and adds their runs to a repository's store."""

    def __init__(self, repositories: Repositories, max_megabytes: int) -> None:
        self._repositories = repositories
        self._max_megabytes = max_megabytes
        self._max_bytes = max_megabytes * _MEGABYTE
        # Bundles are stored one at a time, which also bounds the memory that uploads use.
        self._store_lock = asyncio.Lock()

    async def handle(self, request: web.Request) -> web.Response:
        name = request.match_info["repo"]
        if not self._repositories.is_allowed(name):
            message = f'this server does not accept the repository "{name}"'
            if self._repositories.restricted_to:
                message += f': it takes only "{self._repositories.restricted_to}". Give --repo that name'
            return error_response(403, message)

        too_large = error_response(413, f"the bundle is over {self._max_megabytes:,} MB, the server's --max-upload")
        if (request.content_length or 0) > self._max_bytes:
            return too_large

        # Windows could not open a NamedTemporaryFile a second time, to read the bundle.
        with (
            TemporaryDirectory(dir=self._repositories.folder, prefix=".upload-") as folder,
            Path(folder, "bundle").open("wb") as file,
        ):
            try:
                async for chunk in request.content.iter_any():
                    # A chunked request has no Content-Length, so the limit is checked here too.
                    if file.tell() + len(chunk) > self._max_bytes:
                        return too_large
                    file.write(chunk)
            except (ConnectionError, web.RequestPayloadError):
                return error_response(400, "the upload is incomplete")
            file.flush()

            replace_grades = request.query.get("grades") == "replace"
            async with self._store_lock:
                return await asyncio.to_thread(self._store_bundle, name, Path(file.name), replace_grades)

    def _store_bundle(self, repository: str, bundle: Path, replace_grades: bool) -> web.Response:
        store_folder = self._repositories.folder / repository
        max_decompressed_bytes = min(self._max_bytes * _MAX_EXPANSION, MAX_BUNDLE_BYTES)
        try:
            with read_bundle(bundle, max_decompressed_bytes) as upload:
                run, changed = add_to_store(upload, store_folder, overrule=replace_grades)
                with Store(store_folder) as store:
                    receipt = UploadReceipt(run.id, changed, _count_ignored_grades(upload, store))
        except UsageError as error:
            # The temporary file's path means nothing to the client.
            return error_response(400, str(error).replace(str(bundle), "the upload"))
        return web.json_response(msgspec.to_builtins(receipt), headers=SECURITY_HEADERS)


def _count_ignored_grades(upload: PortableRun, store: Store) -> int:
    """Count the upload's manual grades that are not in the store, after the upload has been added to it."""
    count = _count_ignored_grades(upload.base, store) if upload.base else 0
    for _, uploaded in upload.read_results():
        if not uploaded.manual_grades:
            continue
        stored = store.trials.get(uploaded.trial.id)
        if stored:
            # Stored grades have their secrets masked, so the uploaded ones are masked before they are compared.
            manual_grades = store.secrets.mask_records(list(uploaded.manual_grades))
            count += sum(grade not in stored.grades for grade in manual_grades)
    return count


async def send_bundle(open_site: SiteOpener, find_run: Callable[[Site], PortableRun]) -> web.Response:
    """Respond with the bundle of the run that `find_run` returns."""

    def respond() -> web.Response:
        with open_site() as site:
            try:
                portable = find_run(site)
            except UsageError as error:
                return error_response(404, str(error))
            run = portable.run
            # Packing marks a run that is still running as interrupted.
            if run.state == "interrupted" and site.store.runs.is_claimed(run.id):
                return error_response(503, f"run {run.id} is being uploaded")
            file = TemporaryFile()  # noqa: SIM115 (aiohttp closes it once it is sent)
            write_bundle(portable, file, site.store.secrets)
        file.seek(0)
        headers = SECURITY_HEADERS | {"Content-Disposition": f'attachment; filename="trialkit-{run.id}.zip"'}
        return web.Response(body=file, content_type="application/zip", headers=headers)

    return await asyncio.to_thread(respond)
