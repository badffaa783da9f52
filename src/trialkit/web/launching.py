"""The dashboard's forms and actions that start, stop and resume runs."""

import threading
from collections.abc import Mapping

import msgspec
from aiohttp import web

from trialkit.api.launches import Flags, Launch, build_run_command, stop
from trialkit.errors import UsageError
from trialkit.pages.catalogs import list_unrun_evals
from trialkit.pages.grid import build_grid_row
from trialkit.pages.query import get_int
from trialkit.pages.site import Page, Site
from trialkit.project.config import Config
from trialkit.records.runs import EvalInfo, Run
from trialkit.values.jsonable import to_text
from trialkit.web.responses import redirect

Form = Mapping[str, str]

# Each of these fields of the "New run" form becomes the flag with the same name.
_FLAG_FIELDS = ("project", "tag", "limit", "repeats", "cache", "budget", "base", "label")


class Launcher:
    """Handles those requests, each on a thread of its own, and remembers the processes that it has started."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._launches: list[Launch] = []
        self._launch_lock = threading.Lock()

    def show_start_form(self, site: Site, form: Form) -> Page:
        names = [info.name for _, info in site.recent_evals()]
        names += [eval.name for eval in list_unrun_evals(site) if eval.name]
        context = {
            "eval_names": list(dict.fromkeys(names)),
            "projects": self._config.projects,
            "selected_eval": form.get("eval"),
            "selected_project": form.get("project"),
        }
        return Page("start.html", "New run", context)

    def start_run(self, site: Site, form: Form) -> web.Response:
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
        return self._launch(site, flags, form.get("eval", ""), form.get("project", ""))

    def show_try_form(self, site: Site, form: Form) -> Page:
        """Show a form for one input, filled in from the given trial's case or else from the eval's first case."""
        if "trial" in form:
            trial = site.get_trial(form["trial"])
            run = trial.run
            info = run.evals[trial.key.eval]
            case = trial.case()
        else:
            run, info = _find_latest_eval(site, form.get("eval", ""), form.get("project", ""))
            case = site.store.cases.get_at(info.dataset, 0)
        fields = {name: value for name, value in case.fields.items() if name != "id"}
        return Page("try.html", f"Try {info.name}", {"info": info, "project": run.project, "fields": fields})

    def try_input(self, site: Site, form: Form) -> web.Response:
        case_json = to_text(_parse_case(form))
        flags: Flags = [("--input", case_json), ("--repeats", "1"), ("--temporary", None)]
        return self._launch(site, flags, form.get("eval", ""), form.get("project", ""))

    def resume_run(self, site: Site, form: Form) -> web.Response:
        run = site.get_run(form.get("run", ""))
        return self._launch(site, [("--resume", run.id), ("--retry-errors", None)])

    def stop_run(self, site: Site, form: Form) -> web.Response:
        """Stop the run with the id `run`, or the process whose number is `launch`."""
        if "launch" in form:
            number = self._get_launch_number(form, "launch")
            launch = self._launches[number]
            launch.stop()
            run = launch.state(site.store).run
            if run:  # The page that follows may be the run's own.
                site.store.runs.mark_stopping(run.id)
            return redirect(site.url("/launch", number=number))
        run = site.get_run(form.get("run", ""))
        stop(site.store, run.id)
        return redirect(site.url(f"/runs/{run.id}"))

    def show_launch(self, site: Site, form: Form) -> Page | web.Response:
        """Show a process that is starting or has failed to start. Once there is a run to see, redirect to it.

        A run that tries an input stays on this page, which then shows each variant's output.
        """
        number = self._get_launch_number(form, "number")
        launch = self._launches[number]
        run, exit_code, output = launch.state(site.store)
        if run and not run.selection.input:
            return redirect(site.url(f"/runs/{run.id}"))

        grids = []
        if run:
            grids = [(info, build_grid_row(site, run, index, 0)) for index, info in enumerate(run.evals) if info.cases]
        trial_ids = [cell.results.linked_trial_id for _, row in grids for cell in row.cells]
        context = {
            "launch": launch,
            "number": number,
            "run": run,
            "exit_code": exit_code,
            "output": output,
            "grids": grids,
            "tried_trial_id": next(filter(None, trial_ids), None),
        }
        return Page("launch.html", "Try an input" if run else "Starting", context)

    def _get_launch_number(self, form: Form, field: str) -> int:
        number = get_int(form, field, below=len(self._launches))
        if number is None:
            raise UsageError("this dashboard did not start that run")
        return number

    def _launch(self, site: Site, flags: Flags, eval_name: str = "", project: str = "") -> web.Response:
        """Start `trialkit run` in a new process, and redirect to the page that waits for it."""
        paths = []
        if eval_name:
            file, project = _locate_eval(site, eval_name, project)
            paths.append(f"{file}::{eval_name}")
            if project and "--project" not in dict(flags):
                flags = [*flags, ("--project", project)]
        command = build_run_command(flags, paths)

        # The two requests of a double click arrive together, and must lead to the same process.
        with self._launch_lock:
            if not self._launches or not self._launches[-1].is_repeated_by(command):
                self._launches.append(Launch(self._config, command))
            number = len(self._launches) - 1
        return redirect(site.url("/launch", number=number))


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


def _locate_eval(site: Site, eval_name: str, project: str) -> tuple[str, str]:
    """Return an eval's file and project, whether or not it has run. If several projects have it, prefer `project`."""
    locations = [(eval.file, eval.project) for eval in list_unrun_evals(site) if eval.name == eval_name]
    locations += [(info.file, run.project) for run, info in _list_runnable_evals(site, eval_name)]
    if not locations:
        raise _eval_not_found(eval_name)
    return max(locations, key=lambda location: location[1] == project)


def _find_latest_eval(site: Site, eval_name: str, project: str) -> tuple[Run, EvalInfo]:
    """Return the newest run of an eval, preferring one in `project`."""
    found = _list_runnable_evals(site, eval_name)
    if not found:
        raise _eval_not_found(eval_name)
    return max(found, key=lambda run_and_eval: run_and_eval[0].project == project)


def _list_runnable_evals(site: Site, eval_name: str) -> list[tuple[Run, EvalInfo]]:
    """Return the recent runs that loaded an eval from a file, newest first. Only such an eval can be run again."""
    return [(run, info) for run, info in site.recent_evals() if info.name == eval_name and info.file]


def _eval_not_found(eval_name: str) -> UsageError:
    return UsageError(f'no recent run has an eval "{eval_name}" that is defined in a file')
