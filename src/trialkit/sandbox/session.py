"""An open sandbox, as evals and agents see it."""

import asyncio
import os
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from shlex import quote
from typing import Self

from trialkit.core.errors import OutsideError, UsageError
from trialkit.core.record import Record
from trialkit.core.text import clip
from trialkit.sandbox.backend import Backend, Files, Printed
from trialkit.sandbox.root import write_folder
from trialkit.sandbox.spec import SOCKETS, Spec
from trialkit.sandbox.tree import MB, Matcher, Snapshot, Tree
from trialkit.tracing.awaiting import must_be_awaited
from trialkit.tracing.running import STEP
from trialkit.tracing.spans import OpenSpan

TIMED_OUT = 124
_LONGEST_COMMAND = 131_000  # Linux's limit on one argument.

AnyPath = str | os.PathLike[str]


class Ran(Record):
    """How a command ended. `output` is its standard output and error together, cut in the middle if it is long."""

    exit_code: int
    output: str
    timed_out: bool = False
    truncated: bool = False

    def __bool__(self) -> bool:
        return self.exit_code == 0


class Sandbox:
    """A place to run commands. Relative paths start at `workdir`.

    `run`, `read`, `read_bytes`, `write`, `remove` and `workdir` are public. The rest is trialkit's own, and may change.
    """

    def __init__(self, spec: Spec, backend: Backend, notes: tuple[str, ...] = ()) -> None:
        self.spec = spec
        self.workdir = backend.workdir
        self.notes = notes
        """What was asked for and is not so, such as a base image that was not used."""
        self._prefix = backend.prefix
        self._backend: Backend | None = backend
        self._running = step.running if (step := STEP.get()) else None
        self._first: Tree | None = None
        self.held = ExitStack()
        """What the host frees once the sandbox has ended."""

    @must_be_awaited
    async def run(
        self,
        command: str,
        timeout: float | None = None,
        *,
        cwd: AnyPath = "",
        env: Mapping[str, str] | None = None,
        max_output: int | None = None,
    ) -> Ran:
        """Run `command` in a new bash, with no input. After `timeout` seconds (0: never) it is killed, with code 124.

        Files and background processes last between commands; variables and `cd` do not.
        """
        if not isinstance(command, str):
            raise TypeError(f"a command is one string for the shell, not a {type(command).__name__}: use shlex.join")
        options, backend = self.spec.options, self._open()
        seconds = options.timeout if timeout is None else timeout
        printed, timed_out = Printed(max_output or options.max_output), False
        variables = options.env | {name: str(value) for name, value in (env or {}).items()}
        with OpenSpan(clip(command, 80), "command", command) as span:
            encoded = command.encode(errors="replace")
            try:
                if b"\0" in encoded or len(encoded) > _LONGEST_COMMAND:
                    printed.add(f"a command cannot hold a NUL or over {_LONGEST_COMMAND:,} bytes\n".encode())
                    code = 126
                else:
                    async with asyncio.timeout(seconds or None):
                        code = await backend.execute(encoded.decode(), self.path(cwd), variables, printed)
            except TimeoutError:
                code, timed_out = TIMED_OUT, True
            except asyncio.CancelledError:
                span.set(printed.text())
                raise
            except OSError as error:
                raise OutsideError("sandbox", f"a command could not be started: {error}") from None
            ran = Ran(code, printed.text(), timed_out, printed.dropped > 0)
            span.set(ran.output, exit_code=code, **({"timed_out": True} if timed_out else {}))
        return ran

    @must_be_awaited
    async def write(self, path: AnyPath, content: str | bytes) -> None:
        """Make or replace a file, and the folders above it."""
        data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
        with self._files(path) as files:
            await files.write(self.path(path), data)

    @must_be_awaited
    async def read(self, path: AnyPath) -> str:
        """A file's text. One that is missing raises FileNotFoundError, as on the host."""
        return (await self.read_bytes(path)).decode(errors="replace")

    @must_be_awaited
    async def read_bytes(self, path: AnyPath) -> bytes:
        """A file's bytes."""
        with self._files(path) as files:
            return await files.read(self.path(path), self.spec.options.snapshot_mb * MB)

    @must_be_awaited
    async def remove(self, *paths: AnyPath) -> None:
        """Delete files or whole folders, where they exist."""
        if not paths:
            return
        with self._files(", ".join(map(str, paths))) as files:
            await files.remove(*map(self.path, paths))

    async def put(self, tree: Tree, path: AnyPath = "") -> None:
        """Lay a tree over a folder."""
        with self._files(path) as files:
            await files.put(self.path(path), tree)

    async def snapshot(self, path: AnyPath = "", exclude: Iterable[str] = (), only: Matcher | None = None) -> Snapshot:
        """A folder as it is now, which is empty if it is not there. Links are noted, and never followed."""
        taken = Snapshot(self.spec.options.snapshot_mb, exclude, only)
        with suppress(FileNotFoundError, NotADirectoryError), self._files(path) as files:
            await files.get(self.path(path), taken)
        return taken

    def socket_paths(self) -> tuple[str, str]:
        """Where the host may make a new unix socket, and where that is inside."""
        if SOCKETS not in self.spec.options.binds:
            raise UsageError('this sandbox has no way to a gateway: give the eval sandbox={"gateway": True}')
        name = os.urandom(4).hex()
        return f"{self.spec.options.binds[SOCKETS]}/{name}", f"{SOCKETS}/{name}"

    async def forward(self, socket: str, port: int = 0) -> int:
        """Offer a unix socket that `binds` put inside on 127.0.0.1 there, and give its port. Needs python3 inside."""
        source = Path(__file__).with_name("relay.py").read_text(encoding="utf-8")
        command = f"python3 -IS -c {quote(source)} {quote(self.path(socket))} {port:d}"
        await self._open().execute(command, self.workdir, {}, printed := Printed(2000))
        if not printed.text().strip().isdigit():
            raise OutsideError("sandbox", f"{socket} could not be offered on a port: {printed.text().strip()}")
        return int(printed.text())

    def path(self, path: AnyPath) -> str:
        """The absolute path by which commands know `path`."""
        return self._prefix + self.own_path(path)

    def own_path(self, path: AnyPath) -> str:
        """`path` from the sandbox's own root, which means the same in another sandbox."""
        return posixpath.join(self.workdir, path).removeprefix(self._prefix).rstrip("/") or "/"

    async def watch(self) -> None:
        """Note the workspace as it is now, so that closing attaches it and what changed to the trial."""
        self._first = (await self.snapshot(exclude=self.spec.options.exclude)).tree

    async def close(self, keep: Path | None = None) -> None:
        """End everything inside, having copied the workspace to `keep`. Closing twice is harmless."""
        if (backend := self._backend) is None:
            return
        try:
            if keep or self._first is not None:
                await self._save(keep)
        except OSError as error:
            raise OutsideError("sandbox", f"the workspace could not be kept: {error}") from None
        finally:
            self._backend = None
            with self.held:
                await backend.stop()

    async def _save(self, keep: Path | None) -> None:
        from trialkit.sandbox.changes import attach_changes, diff

        tree = (await self.snapshot(exclude=self.spec.options.exclude)).tree
        if self._first is not None:
            attach_changes(self._running, await asyncio.to_thread(diff, self._first, tree), self._first, tree, True)
        if keep:
            await asyncio.to_thread(write_folder, keep, tree)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _open(self) -> Backend:
        if self._backend is None:
            raise OutsideError("sandbox", "the sandbox is closed")
        return self._backend

    @contextmanager
    def _files(self, path: AnyPath) -> Iterator[Files]:
        try:
            yield self._open().files
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
