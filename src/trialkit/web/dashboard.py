"""`trialkit view`: the pages, and the actions that only the project's own machine may take."""

import socket
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import msgspec
from aiohttp import web

from trialkit.api.cache import ProjectCache
from trialkit.api.grades import Mark, grade
from trialkit.api.launches import Launch, stop
from trialkit.core.errors import UsageError
from trialkit.core.runs import EvalInfo, Run
from trialkit.core.values import text_of
from trialkit.pages.site import Page, ServedLinks, Site, whole_number
from trialkit.project.config import Config
from trialkit.store.browsing import stored_briefs
from trialkit.store.database import Store
from trialkit.web.reading import answer, go_to, read

Form = Mapping[str, str]

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_FLAGS = ("project", "tag", "limit", "repeats", "cache", "budget", "base", "label")


@web.middleware
async def _own_pages_only(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    """Another site's page may neither read ours by rebinding its name to loopback, nor send us a form."""
    name = request.host.removeprefix("[").rpartition("]" if "]" in request.host else ":")[0] or request.host
    if name not in _LOOPBACK:
        raise web.HTTPForbidden(text="The dashboard answers only to localhost.")
    followed_link = request.method == "GET" and request.headers.get("Sec-Fetch-Dest") == "document"
    from_elsewhere = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and not followed_link
    if from_elsewhere or request.headers.get("Origin", f"http://{request.host}") != f"http://{request.host}":
        raise web.HTTPForbidden(text="The dashboard answers only its own pages.")
    return await handler(request)


class Dashboard:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._launches: list[Launch] = []
        self.app = web.Application(middlewares=[_own_pages_only])
        views = {"GET /start": self._start_form, "GET /try": self._try_form, "GET /launch": self._launched}
        views |= {"GET /cache": self._cache, "POST /start": self._start, "POST /try": self._try}
        views |= {"POST /stop": self._stop, "POST /resume": self._resume, "POST /grade": self._grade}
        for route, view in views.items():
            method, path = route.split()
            self.app.router.add_route(method, path, partial(self._handle, view))
        self.app.router.add_get("/{path:.*}", self._read)

    @contextmanager
    def _site(self) -> Iterator[Site]:
        with Store(self._config.store) as store:
            yield Site(store, ServedLinks(), root=self._config.root, editable=True)

    async def _read(self, request: web.Request) -> web.Response:
        return await read(self._site, request.path, request.query)

    async def _handle(self, view: Callable[[Site, Form], Page | web.Response], request: web.Request) -> web.Response:
        given = await request.post() if request.method == "POST" else request.query
        form = {key: value.replace("\r\n", "\n") for key, value in given.items() if isinstance(value, str)}
        return await answer(self._site, request.path, lambda site: view(site, form))

    def _start_form(self, site: Site, form: Form) -> Page:
        names = dict.fromkeys(info.name for run in site.recent for info in run.evals)
        return Page(
            "start.html", "New run", {"names": names, "projects": self._config.projects, "eval": form.get("eval")}
        )

    def _start(self, site: Site, form: Form) -> web.Response:
        flags: list[tuple[str, str | None]] = [
            (f"--{name}", form[name].strip()) for name in _FLAGS if form.get(name, "").strip()
        ]
        flags += [("--set", line.strip()) for line in form.get("set", "").splitlines() if line.strip()]
        flags += [("--temporary", None)] * ("temporary" in form)
        return self._launch(site, flags, form.get("eval", ""))

    def _try_form(self, site: Site, form: Form) -> Page:
        if "trial" in form:
            found = site.trial(form["trial"])
            run, info, case = found.run, found.run.evals[found.place.eval], found.case()
        else:
            run, info = self._last_of(site, form.get("eval", ""))
            case = site.store.cases.at(info.dataset, 0)
        fields = {name: value for name, value in case.fields.items() if name != "id"}
        return Page("try.html", f"Try {info.name}", {"run": run, "info": info, "fields": fields})

    def _try(self, site: Site, form: Form) -> web.Response:
        fields: dict[str, object] = {"id": "by-hand"}
        for key, text in form.items():
            kind, _, name = key.partition(":")
            try:
                if kind in ("text", "json"):
                    fields[name] = text if kind == "text" else msgspec.json.decode(text)
            except msgspec.DecodeError as error:
                raise UsageError(f'"{name}" must be JSON: {error}. Go back to mend it.') from None
        flags: list[tuple[str, str | None]] = [("--input", text_of(fields)), ("--repeats", "1"), ("--temporary", None)]
        return self._launch(site, flags, form.get("eval", ""))

    def _resume(self, site: Site, form: Form) -> web.Response:
        return self._launch(site, [("--resume", site.run(form.get("run", "")).id), ("--retry-errors", None)], "")

    def _last_of(self, site: Site, eval: str) -> tuple[Run, EvalInfo]:
        found = next(
            ((run, info) for run in site.recent for info in run.evals if info.name == eval and info.file), None
        )
        if not found:
            raise UsageError(f'no recent run has an eval "{eval}" from a file')
        return found

    def _launch(self, site: Site, flags: list[tuple[str, str | None]], eval: str) -> web.Response:
        paths = []
        if eval:
            run, info = self._last_of(site, eval)
            paths = [f"{info.file}::{info.name}"]
            flags += [("--project", run.project)] * (bool(run.project) and "--project" not in dict(flags))
        self._launches.append(Launch(self._config, flags, paths))
        return go_to(site.url("/launch", number=len(self._launches) - 1))

    def _launched(self, site: Site, form: Form) -> Page | web.Response:
        if (number := whole_number(form, "number", len(self._launches))) is None:
            raise UsageError("this dashboard did not start that run")
        launch = self._launches[number]
        run, code, output = launch.state(site.store)
        if run and not run.selection.input:
            return go_to(site.url(f"/runs/{run.id}"))
        if run and code is not None and (first := next(stored_briefs(site.store.db, run), None)):
            return go_to(site.url(f"/trials/{first[1].id}"))
        return Page("launch.html", "Starting", {"command": launch.command, "code": code, "output": output})

    def _stop(self, site: Site, form: Form) -> web.Response:
        run = site.run(form.get("run", ""))
        stop(site.store, run.id)
        return go_to(site.url(f"/runs/{run.id}"))

    def _grade(self, site: Site, form: Form) -> web.Response:
        found, score = site.trial(form.get("trial", "")), form.get("score", "")
        mark = Mark(form.get("grade", ""), score, form.get("note", ""), found.brief.id)
        grade([mark], found.run.id, self._config.file)
        if (at := whole_number(form, "at")) is None:
            return go_to(site.url(f"/trials/{found.brief.id}"))
        onward = {"score": score, "blind": form.get("blind"), "from": at + 1, "back": at}
        return go_to(site.url(f"/runs/{found.run.id}/review", **onward))

    def _cache(self, site: Site, form: Form) -> Page:
        cache = ProjectCache(str(self._config.file or "") or None)
        namespace, key = form.get("namespace"), form.get("key")
        context = {"namespaces": cache.namespaces(), "files": cache.files(), "namespace": namespace}
        entries = cache.show(key, namespace) if key else cache.entries(namespace) if namespace else []
        return Page("cache.html", "Cache", context | {"entries": entries, "whole": bool(key)})


def view(config: Config, port: int | None, on_ready: Callable[[str], None]) -> None:
    """Serve until interrupted. With no port it takes 8321 or, if that is in use, any."""
    for choice in [8321, 0] if port is None else [port]:
        try:
            listener = socket.create_server(("127.0.0.1", choice))
            break
        except (OSError, OverflowError) as error:
            problem = error
    else:
        raise UsageError(f"port {port} cannot be used: {problem}. Give another with --port.")
    address = f"http://127.0.0.1:{listener.getsockname()[1]}/"
    web.run_app(Dashboard(config).app, sock=listener, print=lambda _: on_ready(address), shutdown_timeout=1)
