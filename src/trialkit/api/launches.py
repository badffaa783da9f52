"""Start and stop runs for the dashboard. Each is a child process, so the dashboard never imports the user's code."""

import os
import signal
import subprocess
import sys
from itertools import islice
from tempfile import TemporaryFile
from typing import NamedTuple

from trialkit.errors import UsageError
from trialkit.masking.secrets import Secrets
from trialkit.project.config import Config
from trialkit.records.runs import Run
from trialkit.store.database import Store
from trialkit.tracing.clock import now

_MAX_OUTPUT_BYTES = 20_000
_MAX_RUNS_SEARCHED = 100


class LaunchState(NamedTuple):
    """How far a launched command has got."""

    run: Run | None
    """None until the command has stored its run."""
    exit_code: int | None
    """None while the command is running."""
    output: str
    """The end of its stdout and stderr, with secrets masked."""


class Launch:
    """A `trialkit run` process, which starts when this object is created."""

    def __init__(self, config: Config, flags: list[tuple[str, str | None]], paths: list[str]) -> None:
        # Each flag is joined to its value, and paths follow `--`, so that no text can become a flag of its own.
        self.command = ["trialkit", "run"]
        self.command += [flag if value is None else f"{flag}={value}" for flag, value in flags]
        if paths:
            self.command += ["--", *paths]

        environment = os.environ | {"TRIALKIT_STORE": str(config.store)}
        if config.file:
            environment["TRIALKIT_CONFIG"] = str(config.file)

        self._started = now()
        self._output = TemporaryFile()  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", *self.command],
                cwd=config.root,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                start_new_session=True,  # The run continues if the dashboard is closed.
            )
        except (OSError, ValueError) as error:
            raise UsageError(f"the run cannot be started: {error}") from None

    def state(self, store: Store) -> LaunchState:
        # Poll first: if the process has exited, the run and the output read afterwards are final.
        exit_code = self._process.poll()
        return LaunchState(self._find_run(store), exit_code, self._read_output())

    def _find_run(self, store: Store) -> Run | None:
        rows = store.db.execute("SELECT id FROM runs WHERE heartbeat >= ? AND NOT archived", (self._started,))
        for (run_id,) in islice(rows, _MAX_RUNS_SEARCHED):
            if store.runs.get_owner_pid(run_id) == self._process.pid:
                return store.runs.get(run_id)
        return None

    def _read_output(self) -> str:
        # pread leaves the file's offset alone, which the child shares.
        descriptor = self._output.fileno()
        offset = max(0, os.fstat(descriptor).st_size - _MAX_OUTPUT_BYTES)
        output = os.pread(descriptor, _MAX_OUTPUT_BYTES, offset).decode(errors="replace")
        return Secrets(os.environ).mask(output)


def stop(store: Store, run_id: str) -> None:
    """Interrupt a run as Ctrl+C does: the first call lets running trials finish, and the second stops at once."""
    run = store.runs.get(run_id)
    if run.state != "running":
        return
    pid = store.runs.get_owner_pid(run.id)
    if not pid:
        raise UsageError(f"run {run.id} is going on another machine. Stop it there.")
    os.kill(pid, signal.SIGINT)
