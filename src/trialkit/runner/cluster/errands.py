"""Files that pass between a worker on a node and the store: kept sandboxes, and those of `tk.cached_file`.

They go as marked lines among the worker's messages, which keeps them ahead of the result of their trial.
"""

import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Literal

import msgspec

from trialkit.core.record import Record
from trialkit.models import files as cached_files
from trialkit.runner.cluster.contents import MOST_MB
from trialkit.runner.cluster.parcel import packed_tree, unpacked_tree
from trialkit.sandbox.confined import ConfinedFolder, read_folder, write_folder
from trialkit.sandbox.tree import Snapshot
from trialkit.tracing.running import STEP

MARK = b"!"
_MOST_KEPT_MB = 2000


class Errand(Record, array_like=True):
    kind: Literal["kept", "wanted", "answer"]
    name: str
    """A trial's id, or a cached file's name."""
    files: bytes | None = None
    """An answer with none asks the worker to make the file or, from the worker, says that it has none to send."""

    def line(self) -> bytes:
        return MARK + msgspec.json.encode(self) + b"\n"


def _read(line: bytes) -> Errand:
    return msgspec.json.decode(line[len(MARK) :], type=Errand)


def _alone_in_folder(path: Path) -> bytes | None:
    """A cached file, unless it is too large to travel. Then each node makes its own."""
    with suppress(OSError):
        return packed_tree(read_folder(path.parent, Snapshot(MOST_MB)))
    return None


class Away:
    """The worker's side. A node's own lock lets only one of its callers at a time ask for a name."""

    def __init__(self, folder: Path, write: Callable[[bytes], None]) -> None:
        self._folder = folder
        self._write = write
        self._answers: dict[str, SimpleQueue[bytes | None]] = {}
        cached_files.relay = self._relay

    def takes(self, line: bytes) -> bool:
        if is_errand := line.startswith(MARK):
            answer = _read(line)
            self._answers.pop(answer.name).put(answer.files)
        return is_errand

    def send_kept(self, trial: str) -> None:
        if (kept := self._folder / "sandboxes" / trial).is_dir():
            self._write(Errand("kept", trial, packed_tree(read_folder(kept, Snapshot(_MOST_KEPT_MB)))).line())
            shutil.rmtree(kept, ignore_errors=True)

    @contextmanager
    def _relay(self, name: str, path: Path) -> Iterator[None]:
        answer = self._answers[name] = SimpleQueue()
        self._write(Errand("wanted", name).line())
        with step.paused() if (step := STEP.get()) else nullcontext():
            files = answer.get()
        if files is not None:
            ConfinedFolder(path.parent).write_tree("/", unpacked_tree(files))
            yield
            return
        try:
            yield
            files = _alone_in_folder(path)
        finally:
            self._write(Errand("answer", name, files).line())


class Home:
    """The coordinator's side, for one worker."""

    def __init__(self, folder: Path, write: Callable[[bytes], None]) -> None:
        self._folder = folder
        self._write = write
        self._answers: dict[str, SimpleQueue[bytes | None]] = {}

    def take(self, line: bytes) -> None:
        errand = _read(line)
        if errand.kind == "kept" and errand.files:
            write_folder(self._folder / "sandboxes" / Path(errand.name).name, unpacked_tree(errand.files))
        elif errand.kind == "wanted":
            answer = self._answers[errand.name] = SimpleQueue()
            threading.Thread(target=self._provide, args=(errand.name, answer), daemon=True).start()
        else:
            self._answers.pop(errand.name).put(errand.files)

    def close(self) -> None:
        """The worker is gone, and the next one that wants a file that it was making must get its turn."""
        for answer in list(self._answers.values()):
            answer.put(None)

    def _provide(self, name: str, answer: "SimpleQueue[bytes | None]") -> None:
        asked, files = False, None

        def have_it_made(path: Path) -> None:
            nonlocal asked
            asked = True
            self._write(Errand("answer", name).line())
            if (made := answer.get()) is not None:
                ConfinedFolder(path.parent).write_tree("/", unpacked_tree(made))

        with suppress(OSError):  # Nothing was made, or the store cannot take it.
            path = cached_files.cached_file(name, have_it_made)
            files = None if asked else _alone_in_folder(path)
        if not asked:
            self._write(Errand("answer", name, files).line())
