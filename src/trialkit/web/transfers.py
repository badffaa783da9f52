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
from trialkit.records.reviews import is_disputed
from trialkit.sharing.protocol import MISSING_HEADER, UploadReceipt
from trialkit.store.database import Store
from trialkit.web.grading import get_write_lock
from trialkit.web.repositories import Repositories
from trialkit.web.repository_names import find_repository_with_run, record_origin, resolve_name
from trialkit.web.responses import SECURITY_HEADERS, SiteOpener

_MEGABYTE = 10**6
_MAX_EXPANSION = 16  # A bundle may decompress to this many times the upload limit.


def error_response(status: int, message: str) -> web.Response:
    """Return a plain-text error for the client to print."""
    headers = dict(SECURITY_HEADERS)
    if status == 404:
        # This lets the client tell a run that is missing from a wrong server address, which also gives a 404.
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
        origin = request.query.get("origin", "")
        if self._repositories.is_allowed(name):
            name = resolve_name(self._repositories, name, origin)
        known_name = await self._find_known_run(request, name)
        if not self._repositories.is_allowed(known_name or name):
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
                if known_name:
                    return await asyncio.to_thread(self._store_bundle, known_name, Path(file.name), replace_grades)
                # Another origin may have taken the name while this upload was arriving.
                name = resolve_name(self._repositories, request.match_info["repo"], origin)
                response = await asyncio.to_thread(self._store_bundle, name, Path(file.name), replace_grades)
                if response.status == 200:
                    record_origin(self._repositories, name, origin)
                return response

    async def _find_known_run(self, request: web.Request, preferred: str) -> str | None:
        """A client that is unsure of a run's repository sends its id, to reach the copy that the server has."""
        run_id = request.query.get("run")
        if not run_id:
            return None
        return await asyncio.to_thread(find_repository_with_run, self._repositories, preferred, run_id)

    def _store_bundle(self, repository: str, bundle: Path, replace_grades: bool) -> web.Response:
        store_folder = self._repositories.folder / repository
        max_decompressed_bytes = min(self._max_bytes * _MAX_EXPANSION, MAX_BUNDLE_BYTES)
        try:
            with read_bundle(bundle, max_decompressed_bytes) as upload:
                with get_write_lock(store_folder):
                    run, changed = add_to_store(upload, store_folder, overrule=replace_grades)
                with Store(store_folder) as store:
                    receipt = UploadReceipt(run.id, changed, _count_disputed_grades(upload, store), repository)
        except UsageError as error:
            # The temporary file's path means nothing to the client.
            return error_response(400, str(error).replace(str(bundle), "the upload"))
        return web.json_response(msgspec.to_builtins(receipt), headers=SECURITY_HEADERS)


def _count_disputed_grades(upload: PortableRun, store: Store) -> int:
    """Count the upload's manual grades on which reviewers disagree, after the upload has been added to the store."""
    count = _count_disputed_grades(upload.base, store) if upload.base else 0
    for _, uploaded in upload.read_results():
        measures = {grade.measure for grade in uploaded.manual_grades}
        stored = store.trials.get(uploaded.trial.id) if measures else None
        if stored:
            count += sum(is_disputed(grade.reviews) for grade in stored.manual_grades if grade.measure in measures)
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
            # An upload holds its run's lock until every trial is stored. Until then, the run reads as "interrupted".
            if run.state == "interrupted" and site.store.runs.is_claimed(run.id):
                return error_response(503, f"run {run.id} is being uploaded")
            file = TemporaryFile()  # noqa: SIM115 (aiohttp closes it once it is sent)
            write_bundle(portable, file, site.store.secrets)
        file.seek(0)
        headers = SECURITY_HEADERS | {"Content-Disposition": f'attachment; filename="trialkit-{run.id}.zip"'}
        return web.Response(body=file, content_type="application/zip", headers=headers)

    return await asyncio.to_thread(respond)
