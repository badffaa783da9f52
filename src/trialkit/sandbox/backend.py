"""What a backend must do, and the part that two of them share."""

import asyncio
from typing import Protocol

from trialkit.sandbox.root import Root
from trialkit.sandbox.tree import Snapshot, Tree


class Printed:
    """The start and the end of what a command prints, in bounded memory."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._kept = bytearray()
        self.dropped = 0

    def add(self, chunk: bytes) -> None:
        self._kept += chunk
        if (extra := len(self._kept) - self._most) > 0:
            del self._kept[self._most // 2 : self._most // 2 + extra]
            self.dropped += extra

    def text(self) -> str:
        gap = f"\n[… {self.dropped:,} bytes left out …]\n".encode() if self.dropped else b""
        return (self._kept[: self._most // 2] + gap + self._kept[self._most // 2 :]).decode(errors="replace")


class Files(Protocol):
    """Paths are absolute. What is wrong with one raises OSError."""

    async def read(self, path: str, most: int) -> bytes: ...
    async def write(self, path: str, content: bytes) -> None: ...
    async def remove(self, *paths: str) -> None: ...
    async def get(self, path: str, into: Snapshot) -> None: ...
    async def put(self, path: str, tree: Tree) -> None: ...


class Backend(Protocol):
    workdir: str
    prefix: str
    """What commands must put before a path of the sandbox: nothing, except in a plain folder."""

    @property
    def files(self) -> Files: ...

    async def execute(self, command: str, cwd: str, env: dict[str, str], printed: Printed) -> int:
        """Run `command` to its own end, not its children's. If cancelled, kill its process group."""

    async def stop(self) -> None:
        """End every process, and free the files."""


class ReachableFiles:
    """Files that the host opens by itself: no program inside, which an agent could replace, has a say."""

    def __init__(self, root: Root) -> None:
        self.root = root

    async def read(self, path: str, most: int) -> bytes:
        return self.root.read(path, most)

    async def write(self, path: str, content: bytes) -> None:
        self.root.write(path, content)

    async def remove(self, *paths: str) -> None:
        await asyncio.to_thread(self.root.remove, *paths)

    async def get(self, path: str, into: Snapshot) -> None:
        await asyncio.to_thread(self.root.get, path, into)

    async def put(self, path: str, tree: Tree) -> None:
        await asyncio.to_thread(self.root.put, path, tree)
