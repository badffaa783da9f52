"""`trialkit serve`: the team server. It stores and shows runs, and never runs anyone's code."""

import asyncio
import logging
import re
import socket
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryFile
from typing import Annotated
from urllib.parse import urlencode

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from trialkit.api.exchange import keep
from trialkit.core.errors import UsageError
from trialkit.core.record import Record
from trialkit.core.runs import Run
from trialkit.core.settings import flag
from trialkit.formats.bundles import MAX_BYTES, read_bundle, write_bundle
from trialkit.formats.store_transfer import Parcel, packed
from trialkit.pages.site import Page, Site
from trialkit.sharing.terms import MISSING_HEADER, Receipt, read_token, repository_name
from trialkit.store.database import Store
from trialkit.web import repositories
from trialkit.web.reading import HEADERS, Opener, answer, go_to, read
from trialkit.web.tokens import Doorkeeper

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

_UNPACKS_TO = 16  # Times the largest upload.


class Serving(Record, kw_only=True):
    port: Annotated[int, flag("How", "0 takes any that is free.", ge=0, le=65_535)] = 8322
    host: Annotated[str, flag("How", "The address to listen on. 0.0.0.0 is every one.", min_length=1)] = "127.0.0.1"
    base_path: Annotated[str, flag("How", "Serve under this path, such as /evals.")] = ""
    token_file: Annotated[str | None, flag("How", "Holds the token, in place of TRIALKIT_TOKEN.")] = None
    repo: Annotated[str | None, flag("How", "Serve and take only this repository.")] = None
    max_upload: Annotated[int, flag("How", "The largest bundle, in MB.", ge=1)] = 2000


def _refusal(status: int, message: str) -> web.Response:
    return web.Response(status=status, text=message, headers=HEADERS | ({MISSING_HEADER: "1"} if status == 404 else {}))


class TeamServer:
    def __init__(self, folder: Path, serving: Serving, token: str) -> None:
        self.base = base = f"/{serving.base_path.strip('/')}".rstrip("/")
        if not re.fullmatch(r"(/[\w~-][\w.~-]*)*", base, re.ASCII):
            raise UsageError(f"--base-path {serving.base_path}: write it as /evals or /team/evals")
        self._repos = repositories.Repositories(folder, base, repository_name(serving.repo) if serving.repo else None)
        self._door = Doorkeeper(token, base)
        self._most = serving.max_upload * 10**6
        self._storing = asyncio.Lock()  # One at a time, which also bounds the memory that uploads take.
        self.app = web.Application(middlewares=[self._guard])
        add = self.app.router
        self._open = {self._asset, self._health, self._sign_in, self._sign_out}
        add.add_get(base + "/{asset:app\\.css|app\\.js}", self._asset)
        add.add_get(base + "/{quiet:health|changes}", self._health)
        add.add_get(base + "/sign-in", self._sign_in)
        add.add_post(base + "/sign-in", self._sign_in)
        add.add_post(base + "/sign-out", self._sign_out)
        for path in {base or "/", base + "/"}:
            add.add_get(path, self._home)
        add.add_get(base + "/repos", self._listing)
        add.add_post(base + "/repos/{repo}/runs", self._upload)
        add.add_get(base + "/repos/{repo}{path:(/.*)?}", self._read)

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.match_info.handler in self._open or self._door.admits(request):
            return await handler(request)
        if request.method == "GET" and "text/html" in request.headers.get("Accept", ""):
            return go_to(f"{self.base}/sign-in?{urlencode({'next': request.raw_path})}")
        refusal = _refusal(401, "the token is missing or wrong")
        refusal.headers["WWW-Authenticate"] = "Bearer"
        return refusal

    async def _asset(self, request: web.Request) -> web.Response:
        return await read(self._repos.front, f"/{request.match_info['asset']}", {})

    async def _health(self, request: web.Request) -> web.Response:
        """Also what the pages outside any repository poll for changes."""
        return web.Response(text="ok", headers=HEADERS)

    async def _sign_in(self, request: web.Request) -> web.Response:
        onward, tried = request.query.get("next", ""), request.method == "POST"
        if not re.fullmatch(re.escape(self.base) + r"/repos/[!-\[\]-~]*", onward) or ".." in onward:
            onward = f"{self.base}/"
        if tried and self._door.is_token(request, str((await request.post()).get("token", ""))):
            self._door.sign_in(request, response := go_to(onward))
            return response
        page = Page("server_sign_in.html", "Sign in", {"onward": onward, "wrong": tried})
        response = await answer(self._repos.front, "/sign-in", lambda _: page)
        response.set_status(403 if tried else 200)
        return response

    async def _sign_out(self, request: web.Request) -> web.Response:
        self._door.sign_out(response := go_to(f"{self.base}/sign-in"))
        return response

    async def _home(self, request: web.Request) -> web.Response:
        only = self._repos.only
        return go_to(f"{self.base}/repos/{only}/" if only and self._repos.has(only) else f"{self.base}/repos")

    async def _listing(self, request: web.Request) -> web.Response:
        return await answer(self._repos.front, "/repos", lambda _: self._repos.listing())

    async def _read(self, request: web.Request) -> web.Response:
        name, path, query = request.match_info["repo"], request.match_info["path"] or "/", request.query
        if not self._repos.has(name):
            return _refusal(404, f'nothing has been shared to a repository "{name}"')
        site = partial(self._repos.site, name)
        if found := re.fullmatch(r"/commits/([\w.-]+)/bundle", path):
            return await _bundle(site, lambda opened: repositories.baseline(opened, found[1], query.get("project", "")))
        if run := re.fullmatch(r"/runs/([\w~-]+)/bundle", path):
            return await _bundle(site, lambda opened: opened.run(run[1]))
        if commit := re.fullmatch(r"/commits/([\w.-]+)", path):
            return await answer(site, path, lambda opened: repositories.commit(opened, commit[1]))
        if path == "/commits":
            return await answer(site, path, lambda opened: repositories.commits(opened, query))
        return await read(site, path, query)

    async def _upload(self, request: web.Request) -> web.Response:
        if not self._repos.allows(name := request.match_info["repo"]):
            only = f': it takes only "{self._repos.only}". Give --repo that name' if self._repos.only else ""
            return _refusal(403, f'this server has no place for a repository "{name}"{only}')
        too_large = _refusal(413, f"the bundle is over {self._most // 10**6:,} MB, the server's --max-upload")
        if (request.content_length or 0) > self._most:
            return too_large
        with NamedTemporaryFile(dir=self._repos.folder, prefix=".upload-") as file:
            try:
                async for chunk in request.content.iter_any():
                    if file.tell() + len(chunk) > self._most:
                        return too_large
                    file.write(chunk)
            except (ConnectionError, web.RequestPayloadError):
                return _refusal(400, "the upload is cut short")
            file.flush()
            async with self._storing:
                replacing = request.query.get("grades") == "replace"
                return await asyncio.to_thread(self._store, name, Path(file.name), replacing)

    def _store(self, name: str, bundle: Path, replace_grades: bool) -> web.Response:
        try:
            with read_bundle(bundle, min(self._most * _UNPACKS_TO, MAX_BYTES)) as parcel:
                run, changed = keep(parcel, self._repos.folder / name, overrule=replace_grades)
                with Store(self._repos.folder / name) as store:
                    receipt = Receipt(run.id, changed, _disputed(parcel, store))
        except UsageError as error:
            return _refusal(400, str(error).replace(str(bundle), "the upload"))
        return web.json_response(msgspec.to_builtins(receipt), headers=HEADERS)


def _disputed(parcel: Parcel, store: Store) -> int:
    """How many of the parcel's manual grades are not in the store that it has been added to."""
    count = _disputed(parcel.base, store) if parcel.base else 0
    for _, sent in parcel.results():
        if sent.given_by_hand and (kept := store.trials.get(sent.trial.id)):
            count += sum(grade not in kept.grades for grade in store.secrets.masked(sent).given_by_hand)
    return count


async def _bundle(open_site: Opener, choose: Callable[[Site], Run]) -> web.Response:
    def work() -> web.Response:
        with open_site() as site:
            try:
                run = choose(site)
            except UsageError as error:
                return _refusal(404, str(error))
            if run.state == "running":
                return _refusal(503, f"run {run.id} is being uploaded")
            file = TemporaryFile()  # noqa: SIM115 (aiohttp closes it once it is sent)
            write_bundle(packed(site.store, run), file, site.store.secrets)
        file.seek(0)
        named = {"Content-Disposition": f'attachment; filename="trialkit-{run.id}.zip"'}
        return web.Response(body=file, content_type="application/zip", headers=HEADERS | named)

    return await asyncio.to_thread(work)


def _is_fit_to_log(record: logging.LogRecord) -> bool:
    """aiohttp quotes a request that it cannot parse, which may hold the token."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


def run_server(folder: Path, serving: Serving, on_ready: Callable[[str], None]) -> None:
    """Serve until interrupted."""
    token = read_token(Path(serving.token_file) if serving.token_file else None)
    server, host, six = TeamServer(folder.absolute(), serving, token), serving.host, ":" in serving.host
    try:
        listener = socket.create_server((host, serving.port), family=socket.AF_INET6 if six else socket.AF_INET)
    except OSError as error:
        raise UsageError(f"port {serving.port} of {host} cannot be used: {error}. Give --port or --host.") from None
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"the folder {folder} cannot be made: {error.strerror}") from None
    logging.getLogger("aiohttp.server").addFilter(_is_fit_to_log)
    address = f"http://{f'[{host}]' if six else host}:{listener.getsockname()[1]}{server.base}/"
    web.run_app(server.app, sock=listener, print=lambda _: on_ready(address), access_log=None, shutdown_timeout=10)
