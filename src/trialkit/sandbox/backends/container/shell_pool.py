"""The shells of one container. Each belongs to one user, and more are started when operations overlap."""

import threading
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from trialkit.errors import OutsideError
from trialkit.sandbox.backends.container.shell import Shell, ShellEnded

ROOT = "0"
_NAMES_OF_ROOT = (ROOT, "root")


class ShellPool:
    """Lends the shells of a container. A user of None is the image's own user."""

    def __init__(self, engine: str, container_name: str) -> None:
        self._engine = engine
        self._container_name = container_name
        self._idle: dict[str | None, list[Shell]] = defaultdict(list)
        self._image_user_is_root = False
        self._is_closed = False
        self._lock = threading.Lock()  # A sandbox may be used from several threads.

    @asynccontextmanager
    async def borrow(self, user: str | None) -> AsyncIterator[Shell]:
        """Yield a shell that nobody else is using. If the block raises, the shell is not used again."""
        if self._image_user_is_root and user in _NAMES_OF_ROOT:
            user = None
        shell = await self._take_idle(user) or await self._start(user)
        try:
            yield shell
        except BaseException:
            shell.close()
            raise
        with self._lock:
            if self._is_closed:
                shell.close()
            else:
                self._idle[user].append(shell)

    def close(self) -> None:
        """Close the idle shells now, and the others when they are returned."""
        with self._lock:
            self._is_closed = True
            for shells in self._idle.values():
                while shells:
                    shells.pop().close()

    async def _take_idle(self, user: str | None) -> Shell | None:
        while True:
            with self._lock:
                if not self._idle[user]:
                    return None
                shell = self._idle[user].pop()
            try:
                await shell.require_alive()
            except ShellEnded:
                shell.close()
            except BaseException:
                shell.close()
                raise
            else:
                return shell

    async def _start(self, user: str | None) -> Shell:
        argv = [self._engine, "exec", "--interactive"]
        if user is not None:
            argv.append(f"--user={user}")
        shell = Shell([*argv, self._container_name])
        try:
            await shell.start()
        except ShellEnded as error:
            shell.close()
            problem = "the container has stopped, or has no sh"
            if user not in (None, ROOT):
                problem = f'the container has stopped, or has no user "{user}"'
            raise OutsideError("sandbox", f"{problem}: {error}") from None
        except BaseException:
            shell.close()
            raise
        if user is None:
            self._image_user_is_root = shell.is_root
        return shell
