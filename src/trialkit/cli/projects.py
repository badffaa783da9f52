"""Run several projects with one command. Each gets its own process, so their modules and environments never mix.

The parent writes a ChildRequest to a file and starts the hidden command `trialkit _child FILE`, which replaces the
file's content with a ChildResponse.
"""

import signal
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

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


class ChildRequest(Record):
    """What the parent asks of one project's process."""

    request: api.RunRequest
    plan_only: bool = False
    verbosity: int = 0


class ChildResponse(Record):
    """Either the run that was planned or finished, or the message of a UsageError."""

    run: Run | None = None
    store: str = ""
    error: str = ""
    nothing_to_run: bool = False
    """Whether the error is that the selection matched nothing."""


def projects_to_run(request: api.RunRequest, named: list[str]) -> list[api.RunRequest]:
    """Return a request for each named project, by default for each of the config's. Without projects there is one."""
    # A request that continues an earlier run belongs to that run's project.
    continues_a_run = request.resume or request.retry_errors or request.selection.failed
    if continues_a_run and not named:
        return [request]
    config = find_config(request.config)
    names = named or config.projects
    if not names:
        return [request]
    check_paths_belong_to_projects(config, names, request.selection.paths)
    return [replace(request, project=name) for name in dict.fromkeys(names)]


def plan_projects(requests: list[api.RunRequest]) -> list[tuple[api.RunRequest, Run]]:
    """Plan every project, and return those that have something to run, each with its planned run."""
    responses = [(request, _ask_child(ChildRequest(request, plan_only=True))) for request in requests]
    plans = [(request, response.run) for request, response in responses if response.run]

    # A project may have nothing to run if the user narrowed the selection, as long as another project has something.
    selection = requests[0].selection
    is_narrowed = any([selection.paths, selection.keyword, selection.tag, selection.case, selection.failed])
    may_be_empty = is_narrowed and bool(plans)
    for request, response in responses:
        is_tolerated = response.nothing_to_run and may_be_empty
        if response.error and not is_tolerated:
            raise UsageError(f'project "{request.project}": {response.error}')
    return plans


def run_projects(requests: list[api.RunRequest], verbosity: int) -> list[StoredRun]:
    """Run the projects one after another. All are planned first, so that a mistake in any is found before one runs."""
    runs = []
    for request in _with_shared_budget(plan_projects(requests)):
        response = _ask_child(ChildRequest(request, verbosity=verbosity))
        if not response.run:
            raise UsageError(f'project "{request.project}": {response.error}')
        run = StoredRun.at(Path(response.store), response.run.id)
        runs.append(run)
        if run.status == "interrupted":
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


def _ask_child(message: ChildRequest) -> ChildResponse:
    project = message.request.project
    with TemporaryDirectory() as folder:
        file = Path(folder, "message.json")
        file.write_bytes(msgspec.json.encode(message))
        exit_code = _run_child_process(file)
        if exit_code == 130:
            raise KeyboardInterrupt
        if exit_code != 0:
            raise ChildProcessError(f'project "{project}" ended with code {exit_code}')
        response = msgspec.json.decode(file.read_bytes(), type=ChildResponse)
    if not response.run and not response.error:  # The file still holds the request.
        raise ChildProcessError(f'project "{project}" ended without a result')
    return response


def _run_child_process(file: Path) -> int:
    command = [sys.executable, "-P", "-m", "trialkit", "_child", str(file)]
    # In its own session the child gets each Ctrl+C exactly once, from here, whether a terminal or `kill` sent it.
    with subprocess.Popen(command, start_new_session=True) as process:
        while True:
            try:
                return process.wait()
            except KeyboardInterrupt:
                if sys.platform != "win32":  # Windows has no sessions, so the console has interrupted the child too.
                    process.send_signal(signal.SIGINT)


def child(file: Path) -> None:
    """Carry out the ChildRequest in `file`, and overwrite it with the ChildResponse."""
    message = msgspec.json.decode(file.read_bytes(), type=ChildRequest)
    try:
        if message.plan_only:
            with api.plan_run(message.request) as (_, run, _):
                response = ChildResponse(run=run)
        else:
            with Progress(message.verbosity) as progress:
                finished = api.start(message.request, listeners=[progress])
            response = ChildResponse(run=finished.record, store=str(finished.store))
    except UsageError as error:
        response = ChildResponse(error=str(error), nothing_to_run=isinstance(error, NothingToRun))
    file.write_bytes(msgspec.json.encode(response))
