"""The team server that `trialkit serve` runs. It stores and shows uploaded runs, and never executes anyone's code."""

import logging
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated
from urllib.parse import urlencode

from aiohttp import web
from aiohttp.http import HttpProcessingError
from msgspec.structs import replace

from trialkit.errors import UsageError
from trialkit.formats.portable_run import PortableRun
from trialkit.formats.store_transfer import read_from_store
from trialkit.pages.site import Page, Site
from trialkit.project.reviewer import parse_reviewer
from trialkit.records.flags import flag
from trialkit.records.repositories import Repository
from trialkit.sharing.protocol import normalize_repository_name
from trialkit.sharing.tokens import read_token
from trialkit.values.record import Record
from trialkit.web.auth import Authenticator
from trialkit.web.commits import build_commit_list_page, build_commit_page, find_baseline
from trialkit.web.grading import handle_add_score, handle_grade
from trialkit.web.repositories import Repositories
from trialkit.web.repository_names import resolve_name
from trialkit.web.responses import SECURITY_HEADERS, Handler, handle_get, redirect, run_view
from trialkit.web.transfers import UploadHandler, error_response, send_bundle


class ServerOptions(Record, kw_only=True):
    """The flags of `trialkit serve`."""

    port: Annotated[int, flag("How", "0 takes any that is free.", ge=0, le=65_535)] = 8322
    host: Annotated[str, flag("How", "The address to listen on. 0.0.0.0 is every one.", min_length=1)] = "127.0.0.1"
    base_path: Annotated[str, flag("How", "Serve under this path, such as /evals.")] = ""
    token_file: Annotated[str | None, flag("How", "Holds the token, in place of TRIALKIT_TOKEN.")] = None
    repo: Annotated[str | None, flag("How", "Serve and take only this repository.")] = None
    max_upload: Annotated[int, flag("How", "The largest bundle, in MB.", ge=1)] = 2000


class TeamServer:
    """The team server's aiohttp application and its request handlers."""

    def __init__(self, folder: Path, options: ServerOptions, token: str) -> None:
        self.base_path = _normalize_base_path(options.base_path)
        restricted_to = normalize_repository_name(options.repo) if options.repo else None
        self._repositories = Repositories(folder, self.base_path, restricted_to)
        self._authenticator = Authenticator(token, self.base_path, folder / ".signed-out")
        self._uploads = UploadHandler(self._repositories, options.max_upload)
        self._public_handlers = {self._serve_asset, self._report_health, self._sign_in, self._sign_out}
        self._form_handlers = {self._set_reviewer, self._submit_form}
        self.app = web.Application(middlewares=[self._require_authorization])
        self._add_routes()

    def _add_routes(self) -> None:
        router = self.app.router
        base = self.base_path
        router.add_get(base + r"/{asset:app\.css|app\.js}", self._serve_asset)
        # Pages outside any repository poll /changes too, and nothing ever changes for them.
        router.add_get(base + "/{endpoint:health|changes}", self._report_health)
        router.add_get(base + "/sign-in", self._sign_in)
        router.add_post(base + "/sign-in", self._sign_in)
        router.add_post(base + "/sign-out", self._sign_out)
        router.add_post(base + "/reviewer", self._set_reviewer)
        router.add_post(base + "/repos/{repo}/{form:grade|add-score}", self._submit_form)
        router.add_get(base + "/", self._redirect_home)
        if base:
            router.add_get(base, self._redirect_home)
        router.add_get(base + "/repos", self._list_repositories)
        router.add_post(base + "/repos/{repo}/runs", self._uploads.handle)
        router.add_get(base + "/repos/{repo}{path:(/.*)?}", self._serve_repository)

    @web.middleware
    async def _require_authorization(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        route_handler = request.match_info.handler
        is_form = route_handler in self._form_handlers
        if route_handler in self._public_handlers or self._authenticator.is_authorized(request, is_form):
            return await handler(request)

        is_browser = request.method == "GET" and "text/html" in request.headers.get("Accept", "")
        if is_browser:
            query = urlencode({"next": request.raw_path})
            return redirect(f"{self.base_path}/sign-in?{query}")

        response = error_response(401, "the token is missing or wrong")
        response.headers["WWW-Authenticate"] = "Bearer"
        return response

    async def _serve_asset(self, request: web.Request) -> web.Response:
        return await handle_get(self._repositories.open_top_level_site, f"/{request.match_info['asset']}", {})

    async def _report_health(self, request: web.Request) -> web.Response:
        return web.Response(text="ok", headers=SECURITY_HEADERS)

    async def _sign_in(self, request: web.Request) -> web.Response:
        """Show the sign-in form, or check the token that was submitted with it."""
        next_url = self._safe_next_url(request.query.get("next", ""))
        submitted = request.method == "POST"
        if submitted:
            form = await request.post()
            if self._authenticator.check_token(request, str(form.get("token", ""))):
                response = redirect(next_url)
                self._authenticator.sign_in(request, response)
                with suppress(UsageError):  # The name is optional here. The review page asks for it again.
                    self._authenticator.set_reviewer(request, response, parse_reviewer(str(form.get("reviewer", ""))))
                return response

        page = Page("server_sign_in.html", "Sign in", {"next_url": next_url, "wrong_token": submitted})
        response = await run_view(self._repositories.open_top_level_site, "/sign-in", lambda _: page)
        response.set_status(403 if submitted else 200)
        return response

    def _safe_next_url(self, url: str) -> str:
        """Return `url` if it is a repository's page here, or else the home page. This prevents an open redirect."""
        # The character class is printable ASCII except the backslash, which browsers read as a slash.
        repository_page = re.escape(self.base_path) + r"/repos/[!-\[\]-~]*"
        if re.fullmatch(repository_page, url) and ".." not in url:
            return url
        return f"{self.base_path}/"

    async def _sign_out(self, request: web.Request) -> web.Response:
        response = redirect(f"{self.base_path}/sign-in")
        self._authenticator.sign_out(request, response)
        return response

    async def _set_reviewer(self, request: web.Request) -> web.Response:
        """Remember the name that the visitor grades under, and return to their page."""
        form = await request.post()
        try:
            name = parse_reviewer(str(form.get("reviewer", "")))
        except UsageError as error:
            return error_response(400, str(error))
        response = redirect(self._safe_next_url(request.query.get("next", "")))
        self._authenticator.set_reviewer(request, response, name)
        return response

    async def _submit_form(self, request: web.Request) -> web.Response:
        name = request.match_info["repo"]
        if not self._repositories.exists(name):
            return error_response(404, f'nothing has been shared to a repository "{name}"')
        open_site = partial(self._repositories.open_site, name, self._authenticator.get_reviewer(request))
        handle = handle_grade if request.match_info["form"] == "grade" else handle_add_score
        return await handle(open_site, request)

    async def _redirect_home(self, request: web.Request) -> web.Response:
        name = self._repositories.restricted_to
        if name and self._repositories.exists(name):
            return redirect(f"{self.base_path}/repos/{name}/")
        return redirect(f"{self.base_path}/repos")

    async def _list_repositories(self, request: web.Request) -> web.Response:
        repositories = self._repositories
        return await run_view(repositories.open_top_level_site, "/repos", lambda _: repositories.build_list_page())

    async def _serve_repository(self, request: web.Request) -> web.Response:
        """Handle a GET of any path under `/repos/NAME`."""
        name = request.match_info["repo"]
        path = request.match_info["path"] or "/"
        query = request.query
        if self._repositories.exists(name):
            name = resolve_name(self._repositories, name, query.get("origin", ""))
        if not self._repositories.exists(name):
            return error_response(404, f'nothing has been shared to a repository "{name}"')
        open_site = partial(self._repositories.open_site, name, self._authenticator.get_reviewer(request))

        if match := re.fullmatch(r"/commits/([\w.-]+)/bundle", path):
            project = query.get("project", "")
            return await send_bundle(open_site, partial(find_baseline, commit_prefix=match[1], project=project))
        if match := re.fullmatch(r"/runs/([\w~-]+)/bundle", path):
            run_id = match[1]
            return await send_bundle(open_site, partial(_read_run_for_download, run_id))
        if match := re.fullmatch(r"/commits/([\w.-]+)", path):
            return await run_view(open_site, path, partial(build_commit_page, commit_prefix=match[1]))
        if path == "/commits":
            return await run_view(open_site, path, partial(build_commit_list_page, query=query))
        return await handle_get(open_site, path, query)


def _read_run_for_download(run_id: str, site: Site) -> PortableRun:
    """The bundle names this repository, so that the run comes back here when it is shared again."""
    portable = read_from_store(site.store, site.get_run(run_id))
    return portable._replace(run=replace(portable.run, repository=Repository(site.name)))


def _normalize_base_path(text: str) -> str:
    """Return the path with a leading slash and no trailing slash. The root is the empty string."""
    base_path = f"/{text.strip('/')}".rstrip("/")
    if not re.fullmatch(r"(/[\w~-][\w.~-]*)*", base_path, re.ASCII):
        raise UsageError(f"--base-path {text}: write it as /evals or /team/evals")
    return base_path


def _is_safe_to_log(record: logging.LogRecord) -> bool:
    """Filter out aiohttp's reports of malformed requests. They quote the request, which may contain the token."""
    if not record.exc_info:
        return True
    _, error, _ = record.exc_info
    return not isinstance(error, HttpProcessingError)


def run_server(folder: Path, options: ServerOptions, on_ready: Callable[[str], None]) -> None:
    """Serve the repositories in `folder` until interrupted. `on_ready` is called with the server's URL."""
    token = read_token(Path(options.token_file) if options.token_file else None)
    server = TeamServer(folder.absolute(), options, token)

    is_ipv6 = ":" in options.host
    family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
    try:
        listener = socket.create_server((options.host, options.port), family=family)
    except OSError as error:
        raise UsageError(
            f"port {options.port} of {options.host} cannot be used: {error}. Give --port or --host."
        ) from None
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"the folder {folder} cannot be created: {error.strerror}") from None

    logging.getLogger("aiohttp.server").addFilter(_is_safe_to_log)
    host = f"[{options.host}]" if is_ipv6 else options.host
    port = listener.getsockname()[1]
    url = f"http://{host}:{port}{server.base_path}/"
    # aiohttp calls `print` with its banner once it accepts connections.
    web.run_app(server.app, sock=listener, print=lambda _: on_ready(url), access_log=None, shutdown_timeout=10)
