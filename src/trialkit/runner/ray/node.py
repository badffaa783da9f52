"""The code that runs on each node. It unpacks archives, runs worker processes and forwards their output undecoded."""

import asyncio
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from trialkit.disk.scratch import scratch_folder
from trialkit.runner.executor import WorkerSetup
from trialkit.runner.links import WorkerProcess
from trialkit.runner.ray.frames import Frame, FrameTuple
from trialkit.runner.ray.unpacking import leaks_file_in, unpack_project

_POLL_TIMEOUT_SECONDS = 0.3
_READ_SIZE = 1024**2


class Node:
    """The workers on one node. The driver calls its public methods through a Ray actor."""

    def __init__(self) -> None:
        self._scratch_folders = ExitStack()
        self._projects: dict[int, asyncio.Task[tuple[Path, WorkerSetup]]] = {}
        self._workers: dict[int, WorkerProcess] = {}
        self._worker_tasks: set[asyncio.Task[None]] = set()
        self._outbox: list[FrameTuple] = []
        self._has_urgent_frames = asyncio.Event()

    def deliver(self, frames: list[FrameTuple]) -> None:
        """Handle frames from the driver."""
        for kind, id, data in frames:
            if kind == "archive":
                self._projects[id] = asyncio.create_task(self._unpack(data))
            elif kind == "start":
                self._start_worker(id, archive_id=int(data))
            elif id not in self._workers:  # The worker has already died.
                continue
            elif kind == "lines":
                self._workers[id].write(data)
            else:
                self._workers[id].kill()

    async def poll(self) -> list[FrameTuple]:
        """Return the frames for the driver. This returns soon even if there are none, to show that the node is up."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._has_urgent_frames.wait(), _POLL_TIMEOUT_SECONDS)
        self._has_urgent_frames.clear()
        frames = self._outbox
        self._outbox = []
        return frames

    async def close(self) -> None:
        """Kill the workers and delete the unpacked projects."""
        for worker in self._workers.values():
            worker.kill()
        if self._worker_tasks:
            await asyncio.wait(self._worker_tasks, timeout=1)
        self._scratch_folders.close()

    def _send(self, frame: Frame) -> None:
        self._outbox.append(frame.to_tuple())
        # A worker starts a line with a space if the message can wait for the next poll.
        can_wait = frame.kind == "lines" and all(line.startswith(b" ") for line in frame.data.split(b"\n"))
        if not can_wait:
            self._has_urgent_frames.set()

    async def _unpack(self, archive: bytes) -> tuple[Path, WorkerSetup]:
        folder = self._scratch_folders.enter_context(scratch_folder())
        # This is the environment that the process started with. Ray has since set OMP_NUM_THREADS and others.
        environ = psutil.Process().environ()
        setup = await asyncio.to_thread(unpack_project, archive, folder, environ)
        return folder, setup

    def _start_worker(self, worker_id: int, archive_id: int) -> None:
        self._workers[worker_id] = WorkerProcess()
        task = asyncio.create_task(self._run_worker(worker_id, archive_id))
        self._worker_tasks.add(task)
        task.add_done_callback(self._worker_tasks.discard)

    async def _run_worker(self, worker_id: int, archive_id: int) -> None:
        """Start the worker's process once its project is unpacked, and forward its output until it dies."""
        worker = self._workers[worker_id]
        try:
            folder, setup = await self._projects[archive_id]
            process = await worker.start(setup, stderr=asyncio.subprocess.PIPE)
        except OSError as error:
            self._send(Frame("broken", worker_id, f"the project cannot be set up on a node: {error}".encode()))
            del self._workers[worker_id]
            return

        assert process.stdout and process.stderr
        forwarding_tasks = [
            asyncio.create_task(self._forward_messages(worker_id, process.stdout, folder)),
            asyncio.create_task(self._forward_stderr(worker_id, process.stderr)),
        ]
        # The worker's children may keep its pipes open, so the end of its output cannot be used to detect its death.
        while not (cause_of_death := worker.cause_of_death()):
            await asyncio.sleep(0.05)
        worker.kill()
        await asyncio.wait(forwarding_tasks, timeout=1)
        self._send(Frame("died", worker_id, cause_of_death.encode()))
        del self._workers[worker_id]

    async def _forward_messages(self, worker_id: int, stream: asyncio.StreamReader, folder: Path) -> None:
        """Forward the worker's complete lines."""
        leaks_file = leaks_file_in(folder)
        partial_line = bytearray()
        while chunk := await stream.read(_READ_SIZE):
            complete, newline, rest = chunk.rpartition(b"\n")
            if newline:
                if leaks_file.exists():
                    self._send(Frame("leaks", worker_id, leaks_file.read_bytes()))
                # Without the scratch folder, paths in outputs and tracebacks read as they would on the run's machine.
                lines = bytes(partial_line + complete).replace(bytes(folder), b"")
                self._send(Frame("lines", worker_id, lines))
                partial_line.clear()
            partial_line += rest

    async def _forward_stderr(self, worker_id: int, stream: asyncio.StreamReader) -> None:
        while chunk := await stream.read(_READ_SIZE):
            self._send(Frame("stderr", worker_id, chunk))
