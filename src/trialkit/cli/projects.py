"""Runs several projects. Each gets a process, so that their modules and environments never meet."""

import signal
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
from msgspec.structs import replace

from trialkit.api import run as api
from trialkit.api.projects import check_paths_belong_to_projects, has_own_budget
from trialkit.api.stored_run import StoredRun
from trialkit.cli.progress import Progress
from trialkit.errors import NothingToRun, UsageError
from trialkit.project.config import find_config
from trialkit.records.runs import Run
from trialkit.values.record import Record


class Errand(Record):
    request: api.RunRequest
    verbosity: int | None
    """None for a dry run."""


class Answer(Record):
    run: Run | None = None
    store: str = ""
    error: str = ""
    empty: bool = False


def projects_to_run(request: api.RunRequest, named: list[str]) -> list[api.RunRequest]:
    of_a_run = request.resume or request.retry_errors or request.selection.failed
    names = named or ([] if of_a_run else find_config(request.config).projects)
    if names:
        check_paths_belong_to_projects(find_config(request.config), names, request.selection.paths)
    return [replace(request, project=name) for name in dict.fromkeys(names)] or [request]


def each_project(requests: list[api.RunRequest], verbosity: int | None) -> list[Any]:
    """Plan them all, so that a wrong one is found before any runs; then, with a verbosity, run those that have work."""
    plans = [(request, _ask(Errand(request, None))) for request in requests]
    selection = requests[0].selection
    # Only these can leave a project with nothing to run on purpose.
    narrowed = selection.paths or selection.keyword or selection.tag or selection.case or selection.failed
    for request, answer in plans:
        if answer.error and not (answer.empty and narrowed and any(other.run for _, other in plans)):
            raise UsageError(f'project "{request.project}": {answer.error}')
    if verbosity is None:
        return [answer.run for _, answer in plans if answer.run]
    runs = []
    for request in _with_shared_budget([(request, answer.run) for request, answer in plans if answer.run]):
        answer = _ask(Errand(request, verbosity))
        if not answer.run:
            raise UsageError(f'project "{request.project}": {answer.error}')
        runs.append(StoredRun.at(Path(answer.store), answer.run.id))
        if runs[-1].status == "interrupted":
            break
    return runs


def _with_shared_budget(plans: list[tuple[api.RunRequest, Run]]) -> list[api.RunRequest]:
    """Give each request its run's id, and the ids of the runs whose spending also counts against its budget."""
    config = find_config(plans[0][0].config)
    sharing = [run.id for _, run in plans if not has_own_budget(config, run)]
    requests = []
    for request, run in plans:
        others = []
        if run.id in sharing:
            others = [run_id for run_id in sharing if run_id != run.id]
        requests.append(replace(request, id=run.id, shares_budget_with=others))
    return requests


def _ask(errand: Errand) -> Answer:
    with TemporaryDirectory() as folder:
        (file := Path(folder, "errand.json")).write_bytes(msgspec.json.encode(errand))
        command = [sys.executable, "-P", "-m", "trialkit", "_child", str(file)]
        # In a session of its own it gets each Ctrl+C once, from here, whether a terminal or `kill` sent it.
        with subprocess.Popen(command, start_new_session=True) as process:
            while process.returncode is None:
                try:
                    process.wait()
                except KeyboardInterrupt:
                    process.send_signal(signal.SIGINT)
        if process.returncode == 130:
            raise KeyboardInterrupt
        if process.returncode:
            raise ChildProcessError(f'project "{errand.request.project}" ended with code {process.returncode}')
        answer = msgspec.json.decode(file.read_bytes(), type=Answer)
        if not (answer.run or answer.error):
            raise ChildProcessError(f'project "{errand.request.project}" ended without a result')
        return answer


def child(file: Path) -> None:
    """Do the errand in `file`, and put the answer in its place."""
    errand = msgspec.json.decode(file.read_bytes(), type=Errand)
    try:
        if errand.verbosity is None:
            with api.planned(errand.request) as (_, run, _):
                answer = Answer(run)
        else:
            with Progress(errand.verbosity) as progress:
                stored = api.start(errand.request, (), [progress])
            answer = Answer(stored.record, str(stored.store))
    except UsageError as error:
        answer = Answer(error=str(error), empty=isinstance(error, NothingToRun))
    file.write_bytes(msgspec.json.encode(answer))
