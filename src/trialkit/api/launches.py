"""Start and stop runs for the dashboard. Each is a child process, so the dashboard never imports the user's code."""

import os
import subprocess
import sys
import threading
from itertools import islice
from tempfile import NamedTemporaryFile
from typing import NamedTuple

from trialkit.errors import UsageError
from trialkit.masking.secrets import Secrets
from trialkit.project.config import Config
from trialkit.records.runs import Run
from trialkit.store.database import Store
from trialkit.system.environment import copy_environment
from trialkit.system.processes import OWN_PROCESS_GROUP, interrupt_process, is_same_program
from trialkit.tracing.clock import now

Flags = list[tuple[str, str | None]]
"""Flags for `trialkit run`, as (flag, value) pairs. The value is None for a flag that takes none."""

_DOUBLE_CLICK_SECONDS = 2
_MAX_OUTPUT_BYTES = 20_000
_MAX_RUNS_SEARCHED = 100
"""The dashboard polls for a launch's run, and each candidate costs a file read. Few runs are active at once."""


class LaunchState(NamedTuple):
    """How far a launched command has got."""

    run: Run | None
    """None until the command has stored its run."""
    exit_code: int | None
    """None while the command is running."""
    output: str
    """The end of its stdout and stderr, with secrets masked."""


def build_run_command(flags: Flags, paths: list[str]) -> list[str]:
    # Each flag is joined to its value, and paths follow `--`, so that no text can become a flag of its own.
    command = ["trialkit", "run"]
    command += [flag if value is None else f"{flag}={value}" for flag, value in flags]
    if paths:
        command += ["--", *paths]
    return command


class Launch:
    """A `trialkit run` process, which starts when this object is created."""

    def __init__(self, config: Config, command: list[str]) -> None:
        self.command = command
        self.is_stopping = False
        environment = copy_environment() | {"TRIALKIT_STORE": str(config.store)}
        if config.file:
            environment["TRIALKIT_CONFIG"] = str(config.file)

        self._started = now()
        self._output_lock = threading.Lock()
        # The output is opened a second time for reading, so that reading does not move the position at which the child
        # writes. The system frees the file once both have closed it.
        with NamedTemporaryFile() as output:
            self._output = open(output.name, "rb", opener=_open_temporary_file)  # noqa: SIM115
            try:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", *self.command],
                    cwd=config.root,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    **OWN_PROCESS_GROUP,  # The run continues if the dashboard is closed.
                )
            except (OSError, ValueError) as error:
                raise UsageError(f"the run cannot be started: {error}") from None

    def state(self, store: Store) -> LaunchState:
        # Poll first: if the process has exited, the run and the output read afterwards are final.
        exit_code = self._process.poll()
        return LaunchState(self._find_run(store), exit_code, self._read_output())

    def stop(self) -> None:
        """Interrupt the process as Ctrl+C does, whether or not it has stored a run yet."""
        if self._process.poll() is None:
            self.is_stopping = True
            interrupt_process(self._process.pid)

    def is_repeated_by(self, command: list[str]) -> bool:
        """Whether a request to start `command` now is just the second half of a double click."""
        is_recent = now() - self._started < _DOUBLE_CLICK_SECONDS
        return command == self.command and is_recent and not self.is_stopping

    def _find_run(self, store: Store) -> Run | None:
        rows = store.db.execute("SELECT id FROM runs WHERE heartbeat >= ? AND NOT archived", (self._started,))
        for (run_id,) in islice(rows, _MAX_RUNS_SEARCHED):
            owner_pid = store.runs.get_local_pid(run_id)
            if owner_pid and is_same_program(owner_pid, self._process.pid):
                return store.runs.get(run_id)
        return None

    def _read_output(self) -> str:
        with self._output_lock:
            size = self._output.seek(0, os.SEEK_END)
            self._output.seek(max(0, size - _MAX_OUTPUT_BYTES))
            output = self._output.read(_MAX_OUTPUT_BYTES)
        return Secrets(os.environ).mask(output.decode(errors="replace"))


def _open_temporary_file(path: str, flags: int) -> int:
    if sys.platform == "win32":
        flags |= os.O_TEMPORARY  # Without this, Windows refuses to open a file that is deleted when it is closed.
    return os.open(path, flags)


def stop(store: Store, run_id: str) -> None:
    """Interrupt a run as Ctrl+C does: the first call lets running trials finish, and the second stops at once."""
    run = store.runs.get(run_id)
    if run.state != "running":
        return
    pid = store.runs.get_local_pid(run.id)
    if not pid:
        raise UsageError(f"run {run.id} is running on another machine. Stop it there.")
    interrupt_process(pid)
    store.runs.mark_stopping(run.id)
