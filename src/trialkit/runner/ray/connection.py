"""A run's connection to a Ray cluster, through the driver process."""

import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from queue import SimpleQueue
from typing import IO

from trialkit.errors import UsageError
from trialkit.evals.resolved import ResolvedEval
from trialkit.runner.executor import WorkerSetup
from trialkit.runner.ray.environment import select_machine_variables
from trialkit.runner.ray.file_selection import RequiredPaths, find_required_paths
from trialkit.runner.ray.frames import Frame, read_frames, write_frames
from trialkit.runner.ray.packing import PackedProject, pack_project
from trialkit.system.environment import copy_environment
from trialkit.system.installation import install_command
from trialkit.system.processes import OWN_PROCESS_GROUP, kill_process_tree

_START_TIMEOUT_SECONDS = 90  # This applies to `auto` and `local`, which may have to start a cluster.
_CONNECT_TIMEOUT_SECONDS = 45
_SHUTDOWN_TIMEOUT_SECONDS = 15


@contextmanager
def connect_to_cluster(setup: WorkerSetup, root: Path, evals: Iterable[ResolvedEval]) -> Iterator["ClusterConnection"]:
    """Pack the project and connect. Every problem that can be found before the first trial raises `UsageError`."""
    if not find_spec("ray"):
        raise UsageError(f"--ray needs Ray, which is an extra: {install_command('ray')}")
    required = find_required_paths(evals)
    project = pack_project(setup, root, required)
    with tempfile.TemporaryFile() as driver_log:
        connection = ClusterConnection(setup, root, required, project, driver_log)
        try:
            connection.wait_until_ready()
            yield connection
        finally:
            connection.close()


class ClusterConnection:
    """Starts the driver process and exchanges frames with it.

    Frames are written and read on threads, so that sending a large archive never blocks the coordinator.
    """

    def __init__(
        self, setup: WorkerSetup, root: Path, required: RequiredPaths, project: PackedProject, driver_log: IO[bytes]
    ) -> None:
        self.workers = 0
        """How many workers to start. It is set once the driver is ready."""
        self.disconnect_reason = ""
        """Empty until the driver has exited."""
        self.listeners: dict[int, Callable[[Frame], None]] = {}
        """The handler of each worker's frames, by the worker's id. Handlers are called on the reader thread."""
        self._setup = setup
        self._root = root
        self._required = required
        self._project = project
        self._driver_log = driver_log
        self._ids = count(1)
        self._cpu_count: Future[int] = Future()
        self._outbox: SimpleQueue[Frame | None] = SimpleQueue()  # None closes the driver's input.
        self._driver = subprocess.Popen(
            [sys.executable, "-P", "-m", "trialkit.runner.ray.driver", setup.settings.cluster],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=driver_log,
            cwd="/",  # Ray puts the driver's working directory on its workers' import path.
            env=select_machine_variables(copy_environment()),  # Ray gets no API keys: they are sent in the archive.
            **OWN_PROCESS_GROUP,
        )
        for target in (self._write_loop, self._read_loop):
            threading.Thread(target=target, name="trialkit-cluster", daemon=True).start()

    def wait_until_ready(self) -> None:
        """Wait for the driver to connect, then decide how many workers to start."""
        settings = self._setup.settings
        timeout = _START_TIMEOUT_SECONDS if settings.cluster in ("auto", "local") else _CONNECT_TIMEOUT_SECONDS
        try:
            cpus = self._cpu_count.result(timeout)
        except TimeoutError:
            raise UsageError(
                f"Ray gave no answer at {settings.cluster} within {timeout} s. Give the address of a cluster's head: "
                f"HOST:6379 on one of its nodes, or ray://HOST:10001 from elsewhere.{self._read_log_tail()}"
            ) from None

        if settings.workers:
            self.workers = settings.workers
        elif "concurrency" in settings.given:
            self.workers = min(cpus, settings.concurrency)
        else:
            self.workers = cpus

    def next_id(self) -> int:
        """Return a new id for a worker or an archive."""
        return next(self._ids)

    def send(self, frame: Frame) -> None:
        """Queue a frame for the driver. Any thread may call this."""
        self._outbox.put(frame)

    def send_project(self, setup: WorkerSetup) -> tuple[int, PackedProject]:
        """Send the files of the head or the base, before its workers start. Return the archive's id and contents."""
        project = self._project
        if setup != self._setup:
            project = pack_project(setup, self._root, self._required)
        archive_id = self.next_id()
        self.send(Frame("archive", archive_id, project.data))
        return archive_id, project

    def close(self) -> None:
        """Close the driver's input, which makes it stop the workers and exit. Kill it if it does not.

        The input also closes if this process is killed, so the workers never outlive the run.
        """
        self._outbox.put(None)
        timeout = _SHUTDOWN_TIMEOUT_SECONDS if self._cpu_count.done() else 0
        try:
            with suppress(subprocess.TimeoutExpired):
                self._driver.wait(timeout)
        finally:
            kill_process_tree(self._driver.pid)
            self._driver.wait()

    def _write_loop(self) -> None:
        assert self._driver.stdin
        with suppress(BrokenPipeError), self._driver.stdin as stream:
            while (frame := self._outbox.get()) is not None:
                write_frames(stream, [frame])

    def _read_loop(self) -> None:
        assert self._driver.stdout
        with self._driver.stdout as stream:
            for frame in read_frames(stream):
                if not self._cpu_count.done():
                    self._handle_first_frame(frame)
                elif listener := self.listeners.get(frame.id):
                    listener(frame)
        self.disconnect_reason = "the Ray cluster has gone"
        if not self._cpu_count.done():
            self._cpu_count.set_exception(UsageError(f"Ray could not start.{self._read_log_tail()}"))

    def _handle_first_frame(self, frame: Frame) -> None:
        """The driver's first frame says either that it is ready or why it could not connect."""
        if frame.kind == "ready":
            self._cpu_count.set_result(frame.id)
        else:
            self._cpu_count.set_exception(UsageError(frame.data.decode()))

    def _read_log_tail(self) -> str:
        """Return the last lines that the driver printed, indented to follow an error message."""
        try:
            self._driver_log.seek(0)
            lines = self._driver_log.read().decode(errors="replace").splitlines()
        except ValueError:  # The run is over, and the file has been closed.
            return ""
        return "".join(f"\n  {line}" for line in lines[-5:])
