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

from trialkit.api import run as api
from trialkit.api.load_failures import record_load_failure
from trialkit.api.projects import PlannedRun, check_total_cells, link_runs
from trialkit.api.stored import load_stored_run
from trialkit.api.stored_run import StoredRun
from trialkit.cli.progress import Progress
from trialkit.errors import LoadError, NothingToRun, UsageError
from trialkit.project.config import find_config
from trialkit.records.runs import Run
from trialkit.runs.project import read_shared_settings
from trialkit.system.environment import copy_environment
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
    failed_to_load: bool = False


def plan_projects(requests: list[api.RunRequest]) -> tuple[list[PlannedRun], dict[str, str]]:
    """Plan every project. Return those that have something to run, and the error of each that failed to load."""
    responses = [(request, _plan_in_child(request)) for request in requests]
    plans = [(request, response.run) for request, response in responses if response.run]
    load_errors = {request.project: response.error for request, response in responses if response.failed_to_load}

    # A project may have nothing to run if the user narrowed the selection, as long as another project has something.
    selection = requests[0].selection
    filters = [selection.paths, selection.keyword, selection.tag, selection.case, selection.failed, selection.suite]
    may_be_empty = any([*filters, selection.part]) and bool(plans or load_errors)
    for request, response in responses:
        if response.nothing_to_run and may_be_empty:
            continue
        if response.error and not response.failed_to_load:
            raise UsageError(f'project "{request.project}": {response.error}')
    if plans:
        check_total_cells(plans)
    return plans, load_errors


def describe_load_errors(load_errors: dict[str, str]) -> str:
    return "\n".join(f'project "{project}": {error}' for project, error in load_errors.items())


def _plan_in_child(request: api.RunRequest) -> ChildResponse:
    try:
        return _ask_child(ChildRequest(request, plan_only=True))
    except ChildProcessError as error:  # Importing the project's code ended the process.
        return ChildResponse(error=str(error), failed_to_load=True)


def run_projects(requests: list[api.RunRequest], verbosity: int) -> list[StoredRun]:
    """Run the projects one after another. All are planned first, so that a mistake in any is found before one runs."""
    plans, load_errors = plan_projects(requests)
    config = find_config(requests[0].config)
    flags = requests[0].flags
    failures = [record_load_failure(config, project, error, flags) for project, error in load_errors.items()]
    if not plans:
        raise UsageError(describe_load_errors(load_errors))
    if failures and not read_shared_settings(config, flags).skip_broken:
        raise UsageError(f"{describe_load_errors(load_errors)}\nTo run the other projects, pass --skip-broken.")
    return failures + _run_in_turn(link_runs(plans, failures), verbosity)


def resume_projects(requests: list[api.RunRequest], verbosity: int) -> list[StoredRun]:
    """Continue the projects of an earlier command. A run that has nothing left to do is returned as it is."""
    ended = []
    unfinished = []
    for request in requests:
        run = None
        if request.resume and request.resume != "last":
            run = load_stored_run(request.resume, request.config)
        if run is None or _has_work_left(run, request.retry_errors):
            unfinished.append(request)
        else:
            ended.append(run)
    return ended + _run_in_turn(unfinished, verbosity)


def _has_work_left(run: StoredRun, retry_errors: bool) -> bool:
    if run.record.state != "finished" or run.record.base or run.summary.count("cancelled"):
        return True
    return retry_errors and run.summary.count("errored") > 0


def _run_in_turn(requests: list[api.RunRequest], verbosity: int) -> list[StoredRun]:
    runs = []
    for request in requests:
        response = _ask_child(ChildRequest(request, verbosity=verbosity))
        if not response.run:
            raise UsageError(f'project "{request.project}": {response.error}')
        run = StoredRun.load(Path(response.store), response.run.id)
        runs.append(run)
        if run.status == "interrupted":
            break
    return runs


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
    with subprocess.Popen(command, env=copy_environment(), start_new_session=True) as process:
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
        response = ChildResponse(
            error=str(error),
            nothing_to_run=isinstance(error, NothingToRun),
            failed_to_load=isinstance(error, LoadError),
        )
    file.write_bytes(msgspec.json.encode(response))
