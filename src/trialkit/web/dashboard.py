"""The local dashboard that `trialkit view` serves.

Besides the read-only pages, it has the actions that are allowed only on the project's own machine: starting,
stopping and resuming runs, grading trials, and browsing the cache.
"""

import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import msgspec
from aiohttp import web

from trialkit.api.cache import ProjectCache
from trialkit.api.grades import GradeInput, grade
from trialkit.api.launches import Launch, stop
from trialkit.errors import UsageError
from trialkit.pages.catalogs import list_unrun_evals
from trialkit.pages.links import ServerLinks
from trialkit.pages.query import get_int
from trialkit.pages.site import Page, Site
from trialkit.project.config import Config
from trialkit.project.declared_evals import list_declared_evals
from trialkit.records.runs import EvalInfo, Run
from trialkit.store.database import Store
from trialkit.store.trial_queries import query_summaries
from trialkit.values.jsonable import to_text
from trialkit.web.responses import handle_get, redirect, run_view
from trialkit.web.same_origin import require_same_origin

Form = Mapping[str, str]
FormView = Callable[[Site, Form], Page | web.Response]
Flags = list[tuple[str, str | None]]
"""Flags for `trialkit run`, as (flag, value) pairs. The value is None for a flag that takes none."""

_DEFAULT_PORT = 8321
_ANY_FREE_PORT = 0

# Each of these fields of the "New run" form becomes the flag with the same name.
_FLAG_FIELDS = ("project", "tag", "limit", "repeats", "cache", "budget", "base", "label")


class Dashboard:
    """The dashboard's aiohttp application and its request handlers."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._launches: list[Launch] = []
        self.app = web.Application(middlewares=[require_same_origin])
        routes: list[tuple[str, str, FormView]] = [
            ("GET", "/start", self._show_start_form),
            ("GET", "/try", self._show_try_form),
            ("GET", "/launch", self._show_launch),
            ("GET", "/cache", self._show_cache),
            ("POST", "/start", self._start_run),
            ("POST", "/try", self._try_input),
            ("POST", "/stop", self._stop_run),
            ("POST", "/resume", self._resume_run),
            ("POST", "/grade", self._grade_trial),
        ]
        for method, path, view in routes:
            self.app.router.add_route(method, path, partial(self._handle_form, view))
        self.app.router.add_get("/{path:.*}", self._handle_page)

    @contextmanager
    def _open_site(self) -> Iterator[Site]:
        with Store(self._config.store) as store:
            site = Site(store, ServerLinks(), root=self._config.root, editable=True)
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

    def _show_start_form(self, site: Site, form: Form) -> Page:
        names = [info.name for _, info in site.recent_evals()]
        names += [eval.name for eval in list_unrun_evals(site) if eval.name]
        context = {
            "eval_names": list(dict.fromkeys(names)),
            "projects": self._config.projects,
            "selected_eval": form.get("eval"),
        }
        return Page("start.html", "New run", context)

    def _start_run(self, site: Site, form: Form) -> web.Response:
        flags: Flags = []
        for name in _FLAG_FIELDS:
            value = form.get(name, "").strip()
            if value:
                flags.append((f"--{name}", value))
        for line in form.get("set", "").splitlines():
            if line.strip():
                flags.append(("--set", line.strip()))
        if "temporary" in form:
            flags.append(("--temporary", None))
        return self._launch(site, flags, form.get("eval", ""))

    def _show_try_form(self, site: Site, form: Form) -> Page:
        """Show a form for one input, filled in from the given trial's case or else from the eval's first case."""
        if "trial" in form:
            trial = site.get_trial(form["trial"])
            info = trial.run.evals[trial.key.eval]
            case = trial.case()
        else:
            _, info = _find_latest_eval(site, form.get("eval", ""))
            case = site.store.cases.get_at(info.dataset, 0)
        fields = {name: value for name, value in case.fields.items() if name != "id"}
        return Page("try.html", f"Try {info.name}", {"info": info, "fields": fields})

    def _try_input(self, site: Site, form: Form) -> web.Response:
        case_json = to_text(_parse_case(form))
        flags: Flags = [("--input", case_json), ("--repeats", "1"), ("--temporary", None)]
        return self._launch(site, flags, form.get("eval", ""))

    def _resume_run(self, site: Site, form: Form) -> web.Response:
        run = site.get_run(form.get("run", ""))
        return self._launch(site, [("--resume", run.id), ("--retry-errors", None)])

    def _launch(self, site: Site, flags: Flags, eval_name: str = "") -> web.Response:
        """Start `trialkit run` in a new process, and redirect to the page that waits for it."""
        paths = []
        if eval_name:
            file, project = _locate_eval(site, eval_name)
            paths.append(f"{file}::{eval_name}")
            if project and "--project" not in dict(flags):
                flags = [*flags, ("--project", project)]
        self._launches.append(Launch(self._config, flags, paths))
        return redirect(site.url("/launch", number=len(self._launches) - 1))

    def _show_launch(self, site: Site, form: Form) -> Page | web.Response:
        """Show a process that is starting or has failed to start. Once there is a run to see, redirect to it."""
        number = get_int(form, "number", below=len(self._launches))
        if number is None:
            raise UsageError("this dashboard did not start that run")
        launch = self._launches[number]
        run, exit_code, output = launch.state(site.store)

        if run and not run.selection.input:
            return redirect(site.url(f"/runs/{run.id}"))
        if run and exit_code is not None:
            # The run tried a single input, so its trial is more useful than its overview.
            first_trial = next(query_summaries(site.store.db, run), None)
            if first_trial:
                _, summary = first_trial
                return redirect(site.url(f"/trials/{summary.id}"))
        return Page("launch.html", "Starting", {"command": launch.command, "exit_code": exit_code, "output": output})

    def _stop_run(self, site: Site, form: Form) -> web.Response:
        run = site.get_run(form.get("run", ""))
        stop(site.store, run.id)
        return redirect(site.url(f"/runs/{run.id}"))

    def _grade_trial(self, site: Site, form: Form) -> web.Response:
        """Save a manual grade, then return to the trial's page or move on to the next trial in the review queue."""
        trial = site.get_trial(form.get("trial", ""))
        score = form.get("score", "")
        mark = GradeInput(form.get("grade", ""), score, form.get("note", ""), trial.summary.id)
        grade([mark], trial.run.id, self._config.file)

        queue_position = get_int(form, "at")
        if queue_position is None:
            return redirect(site.url(f"/trials/{trial.summary.id}"))
        query = {"score": score, "blind": form.get("blind"), "from": queue_position + 1, "back": queue_position}
        return redirect(site.url(f"/runs/{trial.run.id}/review", **query))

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


def _parse_case(form: Form) -> dict[str, object]:
    """Build a case from the "Try" form, whose fields are named `text:NAME` or `json:NAME`."""
    case: dict[str, object] = {"id": "by-hand"}
    for key, text in form.items():
        kind, _, name = key.partition(":")
        if kind == "text":
            case[name] = text
        elif kind == "json":
            try:
                case[name] = msgspec.json.decode(text)
            except msgspec.DecodeError as error:
                raise UsageError(f'"{name}" must be JSON: {error}. Go back and correct it.') from None
    return case


def _locate_eval(site: Site, eval_name: str) -> tuple[str, str]:
    """Return an eval's file and project, whether or not it has run."""
    for eval in list_unrun_evals(site):
        if eval.name == eval_name:
            return eval.file, eval.project
    run, info = _find_latest_eval(site, eval_name)
    return info.file, run.project


def _find_latest_eval(site: Site, eval_name: str) -> tuple[Run, EvalInfo]:
    """Return the newest run that loaded the eval from a file. Only such an eval can be run again."""
    for run, info in site.recent_evals():
        if info.name == eval_name and info.file:
            return run, info
    raise UsageError(f'no recent run has an eval "{eval_name}" that is defined in a file')


def serve_dashboard(config: Config, port: int | None, on_ready: Callable[[str], None]) -> None:
    """Serve the dashboard until interrupted. `on_ready` is called with its URL."""
    listener = _listen(port)
    _, bound_port = listener.getsockname()
    url = f"http://127.0.0.1:{bound_port}/"
    # aiohttp calls `print` with its banner once it accepts connections.
    web.run_app(Dashboard(config).app, sock=listener, print=lambda _: on_ready(url), shutdown_timeout=1)


def _listen(port: int | None) -> socket.socket:
    """Listen on loopback. If no port is given, use the default port or, if that is taken, any free one."""
    candidates = [_DEFAULT_PORT, _ANY_FREE_PORT] if port is None else [port]
    for candidate in candidates:
        try:
            return socket.create_server(("127.0.0.1", candidate))
        except (OSError, OverflowError) as error:
            last_error = error
    raise UsageError(f"port {port} cannot be used: {last_error}. Give another with --port.")
