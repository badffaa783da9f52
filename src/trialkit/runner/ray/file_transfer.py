"""Transfers files between a worker on a node and the store: kept sandboxes, and the files of `tk.cached_file`.

They are sent as marked lines among the worker's other messages, so they always arrive before their trial's result.

For a cached file, the worker sends a "request". The coordinator's "response" has the file if the store has it.
Otherwise the response is empty, and the worker creates the file and sends it back in a "response" of its own.
"""

import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Literal

import msgspec

from trialkit.models.cached_functions import files as cached_files
from trialkit.runner.ray.archive import decode_tree, encode_tree
from trialkit.runner.ray.file_selection import MAX_MEGABYTES
from trialkit.sandbox.confined import ConfinedFolder, read_folder, write_folder
from trialkit.sandbox.tree import Snapshot
from trialkit.tracing.state import CURRENT_STEP
from trialkit.values.record import Record

FILE_MESSAGE_PREFIX = b"!"
_MAX_KEPT_SANDBOX_MEGABYTES = 2000

_ResponseQueue = SimpleQueue[bytes | None]


class _FileMessage(Record, array_like=True):
    """A line that carries files, or asks for one."""

    kind: Literal["sandbox", "request", "response"]
    name: str
    """The id of the trial whose sandbox was kept, or the name of a cached file."""
    files: bytes | None = None
    """An encoded tree. In a response, None asks the worker to create the file, or says that it has none to send."""

    def encode(self) -> bytes:
        return FILE_MESSAGE_PREFIX + msgspec.json.encode(self) + b"\n"


def _decode_message(line: bytes) -> _FileMessage:
    return msgspec.json.decode(line.removeprefix(FILE_MESSAGE_PREFIX), type=_FileMessage)


def _encode_cached_file(path: Path) -> bytes | None:
    """Encode a cached file, which is alone in its folder. If it is too large to send, each node creates its own."""
    try:
        return encode_tree(read_folder(path.parent, Snapshot(MAX_MEGABYTES)))
    except OSError:
        return None


def _write_cached_file(path: Path, files: bytes) -> None:
    ConfinedFolder(path.parent).write_tree("/", decode_tree(files))


class WorkerFileTransfer:
    """The worker's end. A lock on the node ensures that only one caller at a time requests a given file."""

    def __init__(self, run_folder: Path, write: Callable[[bytes], None]) -> None:
        self._run_folder = run_folder
        self._write = write
        self._pending: dict[str, _ResponseQueue] = {}
        cached_files.share_with_cluster = self._share_cached_file

    def handle_line(self, line: bytes) -> bool:
        """Handle a line from the coordinator if it is a file message, and return whether it was."""
        if not line.startswith(FILE_MESSAGE_PREFIX):
            return False
        response = _decode_message(line)
        self._pending.pop(response.name).put(response.files)
        return True

    def send_kept_sandbox(self, trial_id: str) -> None:
        """Move a trial's sandbox to the store, if it was kept."""
        folder = self._run_folder / "sandboxes" / trial_id
        if not folder.is_dir():
            return
        files = encode_tree(read_folder(folder, Snapshot(_MAX_KEPT_SANDBOX_MEGABYTES)))
        self._write(_FileMessage("sandbox", trial_id, files).encode())
        shutil.rmtree(folder, ignore_errors=True)

    @contextmanager
    def _share_cached_file(self, name: str, path: Path) -> Iterator[None]:
        """Fetch the file from the store, or else send the one that the body of the `with` block creates."""
        files = self._request_file(name)
        if files is not None:
            _write_cached_file(path, files)
            yield
            return
        try:
            yield
            files = _encode_cached_file(path)
        finally:
            # The coordinator is waiting, so it gets a response even if the file could not be created.
            self._write(_FileMessage("response", name, files).encode())

    def _request_file(self, name: str) -> bytes | None:
        response = _ResponseQueue()
        self._pending[name] = response
        self._write(_FileMessage("request", name).encode())
        # The wait does not count towards the step's timeout.
        step = CURRENT_STEP.get()
        with step.paused() if step else nullcontext():
            return response.get()


class CoordinatorFileTransfer:
    """The coordinator's end, for one worker."""

    def __init__(self, run_folder: Path, write: Callable[[bytes], None]) -> None:
        self._run_folder = run_folder
        self._write = write
        self._pending: dict[str, _ResponseQueue] = {}

    def handle_line(self, line: bytes) -> None:
        """Handle a line from the worker that starts with `FILE_MESSAGE_PREFIX`."""
        message = _decode_message(line)
        if message.kind == "sandbox" and message.files:
            trial_id = Path(message.name).name  # This keeps the folder inside `sandboxes`.
            write_folder(self._run_folder / "sandboxes" / trial_id, decode_tree(message.files))
        elif message.kind == "request":
            response = _ResponseQueue()
            self._pending[message.name] = response
            # This needs a thread, because it may wait for this worker or another one to create the file.
            threading.Thread(target=self._serve_request, args=(message.name, response), daemon=True).start()
        else:
            self._pending.pop(message.name).put(message.files)

    def close(self) -> None:
        """Stop waiting for the worker, so that the next worker that wants a file that it was creating gets its turn."""
        for response in list(self._pending.values()):
            response.put(None)

    def _serve_request(self, name: str, worker_response: _ResponseQueue) -> None:
        asked_worker = False

        def create_on_worker(path: Path) -> None:
            nonlocal asked_worker
            asked_worker = True
            self._write(_FileMessage("response", name).encode())
            created_files = worker_response.get()
            if created_files is not None:
                _write_cached_file(path, created_files)

        files = None
        with suppress(OSError):  # The worker created nothing, or the store cannot be written.
            path = cached_files.cached_file(name, create_on_worker)
            if not asked_worker:
                files = _encode_cached_file(path)
        if not asked_worker:
            self._write(_FileMessage("response", name, files).encode())
