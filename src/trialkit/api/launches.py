"""Runs that the dashboard starts and stops. They are children, so the dashboard never imports the user's code."""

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

_SHOWN_BYTES = 20_000


class Launch:
    def __init__(self, config: Config, flags: list[tuple[str, str | None]], paths: list[str]) -> None:
        """Each flag is joined to its value, and paths follow `--`, so no text can become a flag of its own."""
        words = [flag if value is None else f"{flag}={value}" for flag, value in flags]
        self.command = ["trialkit", "run", *words, *(["--", *paths] if paths else [])]
        self._began = now()
        self._output = TemporaryFile()  # noqa: SIM115
        named = {"TRIALKIT_CONFIG": str(config.file)} if config.file else {}
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", *self.command],
                cwd=config.root,
                env=os.environ | named | {"TRIALKIT_STORE": str(config.store)},
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                start_new_session=True,  # It goes on if the dashboard is closed.
            )
        except (OSError, ValueError) as error:
            raise UsageError(f"the run cannot be started: {error}") from None

    def state(self, store: Store) -> "LaunchState":
        code = self._process.poll()
        rows = store.db.execute("SELECT id FROM runs WHERE heartbeat >= ? AND NOT archived", (self._began,))
        id = next((id for (id,) in islice(rows, 100) if store.runs.get_owner_pid(id) == self._process.pid), None)
        size = os.fstat(self._output.fileno()).st_size
        output = os.pread(self._output.fileno(), _SHOWN_BYTES, max(0, size - _SHOWN_BYTES)).decode(errors="replace")
        return LaunchState(store.runs.get(id) if id else None, code, Secrets(os.environ).mask(output))


class LaunchState(NamedTuple):
    run: Run | None
    exit_code: int | None
    output: str


def stop(store: Store, id: str) -> None:
    """As Ctrl+C: once lets the running trials end, and again stops at once."""
    run = store.runs.get(id)
    if run.state == "running":
        if not (pid := store.runs.get_owner_pid(run.id)):
            raise UsageError(f"run {run.id} is going on another machine. Stop it there.")
        os.kill(pid, signal.SIGINT)
