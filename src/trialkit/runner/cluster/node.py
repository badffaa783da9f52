"""What runs on each node: it lays parcels out, keeps worker processes, and passes their lines on unread."""

import asyncio
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from trialkit.project.worktree import scratch_folder
from trialkit.runner.cluster.frames import Frame, Kind
from trialkit.runner.cluster.parcel import leaks_in, unpack
from trialkit.runner.executor import Setup
from trialkit.runner.links import WorkerProcess

_ANSWER_WITHIN = 0.3
_CHUNK = 1 << 20


class Node:
    def __init__(self) -> None:
        self._folders = ExitStack()
        self._parcels: dict[int, asyncio.Task[tuple[Path, Setup]]] = {}
        self._workers: dict[int, WorkerProcess] = {}
        self._serving: set[asyncio.Task[None]] = set()
        self._said: list[Frame] = []
        self._news = asyncio.Event()

    def tell(self, frames: list[Frame]) -> None:
        for kind, number, data in frames:
            if kind == "parcel":
                self._parcels[number] = asyncio.create_task(self._lay_out(data))
            elif kind == "open":
                new = self._workers[number] = WorkerProcess()
                self._serving.add(task := asyncio.create_task(self._serve(number, new, int(data))))
                task.add_done_callback(self._serving.discard)
            elif worker := self._workers.get(number):
                worker.write(data) if kind == "lines" else worker.kill()

    async def hear(self) -> list[Frame]:
        """Answers soon even with no news, which shows that the node is there."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._news.wait(), _ANSWER_WITHIN)
        self._news.clear()
        said, self._said = self._said, []
        return said

    async def close(self) -> None:
        for worker in self._workers.values():
            worker.kill()
        if self._serving:
            await asyncio.wait(self._serving, timeout=1)
        self._folders.close()

    def _say(self, kind: Kind, number: int, data: bytes) -> None:
        self._said.append((kind, number, data))
        if kind != "lines" or not all(line.startswith(b" ") for line in data.split(b"\n")):
            self._news.set()

    async def _lay_out(self, data: bytes) -> tuple[Path, Setup]:
        folder = self._folders.enter_context(scratch_folder())
        # As this process was started: Ray has since set OMP_NUM_THREADS and the like, to suit itself.
        return folder, await asyncio.to_thread(unpack, data, folder, psutil.Process().environ())

    async def _serve(self, number: int, worker: WorkerProcess, parcel: int) -> None:
        try:
            folder, setup = await self._parcels[parcel]
            process = await worker.start(setup, stderr=asyncio.subprocess.PIPE)
        except OSError as error:
            self._say("broken", number, f"the project cannot be set up on a node: {error}".encode())
        else:
            assert process.stdout and process.stderr
            passing = [self._pass_lines(number, process.stdout, folder), self._pass_stderr(number, process.stderr)]
            tasks = [asyncio.create_task(each) for each in passing]
            while not (death := worker.death()):  # Its children may hold the pipes open, so their end is no sign.
                await asyncio.sleep(0.05)
            worker.kill()
            await asyncio.wait(tasks, timeout=1)
            self._say("died", number, death.encode())
        del self._workers[number]

    async def _pass_lines(self, number: int, stream: asyncio.StreamReader, folder: Path) -> None:
        """Without the node's own folder, paths in outputs and tracebacks read as they would at home."""
        leaks, prefix, begun = leaks_in(folder), bytes(folder), bytearray()
        while chunk := await stream.read(_CHUNK):
            whole, end, rest = chunk.rpartition(b"\n")
            if end:
                if leaks.exists():
                    self._say("leaks", number, leaks.read_bytes())
                self._say("lines", number, bytes(begun + whole).replace(prefix, b""))
                begun.clear()
            begun += rest

    async def _pass_stderr(self, number: int, stream: asyncio.StreamReader) -> None:
        while chunk := await stream.read(_CHUNK):
            self._say("stderr", number, chunk)
