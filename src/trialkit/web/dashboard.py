"""The local dashboard that `trialkit view` serves.

Besides the read-only pages, it has the actions that are allowed only on the project's own machine: starting,
stopping and resuming runs, grading trials, and browsing the cache.
"""

import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from aiohttp import web

from trialkit.api.cache import ProjectCache
from trialkit.errors import UsageError
from trialkit.pages.links import ServerLinks
from trialkit.pages.site import Page, Site
from trialkit.project.config import Config
from trialkit.project.declared_evals import list_declared_evals
from trialkit.project.reviewer import resolve_reviewer
from trialkit.store.database import Store
from trialkit.web.adding_cases import add_case, show_add_case_form
from trialkit.web.grading import handle_add_score, handle_grade
from trialkit.web.launching import Launcher
from trialkit.web.responses import handle_get, run_view
from trialkit.web.same_origin import require_same_origin

Form = Mapping[str, str]
FormView = Callable[[Site, Form], Page | web.Response]

_DEFAULT_PORT = 8321
_ANY_FREE_PORT = 0


class Dashboard:
    """The dashboard's aiohttp application and its request handlers."""

    def __init__(self, config: Config, reviewer: str | None = None) -> None:
        self._config = config
        self._reviewer = resolve_reviewer(reviewer, config.root)
        launcher = Launcher(config)
        self.app = web.Application(middlewares=[require_same_origin])
        routes: list[tuple[str, str, FormView]] = [
            ("GET", "/start", launcher.show_start_form),
            ("GET", "/try", launcher.show_try_form),
            ("GET", "/launch", launcher.show_launch),
            ("GET", "/cache", self._show_cache),
            ("POST", "/start", launcher.start_run),
            ("POST", "/try", launcher.try_input),
            ("POST", "/stop", launcher.stop_run),
            ("POST", "/resume", launcher.resume_run),
            ("GET", "/add-case", show_add_case_form),
            ("POST", "/add-case", partial(add_case, config)),
        ]
        for method, path, view in routes:
            self.app.router.add_route(method, path, partial(self._handle_form, view))
        self.app.router.add_post("/grade", partial(handle_grade, self._open_site))
        self.app.router.add_post("/add-score", partial(handle_add_score, self._open_site))
        self.app.router.add_get("/{path:.*}", self._handle_page)

    @contextmanager
    def _open_site(self) -> Iterator[Site]:
        with Store(self._config.store) as store:
            site = Site(store, ServerLinks(), root=self._config.root, editable=True)
            site.reviewer = self._reviewer
            site.list_declared_evals = partial(list_declared_evals, self._config)
            yield site

    async def _handle_page(self, request: web.Request) -> web.Response:
        return await handle_get(self._open_site, request.path, request.query)

    async def _handle_form(self, view: FormView, request: web.Request) -> web.Response:
        """Call `view` with the text fields of a POST's body or of a GET's query string."""
        fields = await request.post() if request.method == "POST" else request.query
        # Browsers send the line breaks in a text area as CRLF.
        form = {name: value.replace("\r\n", "\n") for name, value in fields.items() if isinstance(value, str)}
        return await run_view(self._open_site, request.path, lambda site: view(site, form))

    def _show_cache(self, site: Site, form: Form) -> Page:
        """Show one cache entry, the entries of one namespace, or the list of namespaces."""
        config_file = str(self._config.file) if self._config.file else None
        cache = ProjectCache(config_file)
        namespace = form.get("namespace")
        key = form.get("key")
        if key:
            entries = cache.show(key, namespace)
        elif namespace:
            entries = cache.entries(namespace)
        else:
            entries = []
        context = {
            "namespaces": cache.namespaces(),
            "files": cache.files(),
            "namespace": namespace,
            "entries": entries,
            "show_values": bool(key),
        }
        return Page("cache.html", "Cache", context)


def serve_dashboard(
    config: Config, port: int | None, on_ready: Callable[[str], None], reviewer: str | None = None
) -> None:
    """Serve the dashboard until interrupted. `on_ready` is called with its URL."""
    listener = _listen(port)
    _, bound_port = listener.getsockname()
    url = f"http://127.0.0.1:{bound_port}/"
    # aiohttp calls `print` with its banner once it accepts connections.
    web.run_app(Dashboard(config, reviewer).app, sock=listener, print=lambda _: on_ready(url), shutdown_timeout=1)


def _listen(port: int | None) -> socket.socket:
    """Listen on loopback. If no port is given, use the default port or, if that is taken, any free one."""
    candidates = [_DEFAULT_PORT, _ANY_FREE_PORT] if port is None else [port]
    for candidate in candidates:
        try:
            return socket.create_server(("127.0.0.1", candidate))
        except (OSError, OverflowError) as error:
            last_error = error
    raise UsageError(f"port {port} cannot be used: {last_error}. Give another with --port.")
