"""Share one build of a Dockerfile between all the trials of a process."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import Future
from contextvars import Context
from pathlib import Path
from typing import Any, TypeVar, cast

from trialkit.errors import OutsideError
from trialkit.sandbox.spec import SandboxSpec
from trialkit.tracing.bridge import background_loop

T = TypeVar("T")

# A run's own store and caches may be inside the build context. A change to them must not cause a rebuild.
_IGNORED_FOLDERS = {".git", ".trialkit", ".venv", "__pycache__"}

_builds: dict[Hashable, Future[Any]] = {}


async def build_once(
    build: Callable[[], Awaitable[T]],
    spec: SandboxSpec,
    dockerfile: Path,
    inputs: Hashable,
    context: Path | None = None,
) -> T:
    """Return the result of `build()`, and build again only if the build context has changed.

    `inputs` is whatever else the result depends on, such as the executable that does the build. The `context` is the
    Dockerfile's folder by default. A failed build is not cached.
    """
    options = spec.options

    async def build_with_timeout() -> T:
        try:
            return await asyncio.wait_for(build(), options.build_timeout)
        except TimeoutError:
            raise OutsideError("task", f"{dockerfile} took over {options.build_timeout:g} s to build") from None

    fingerprint = await asyncio.to_thread(_fingerprint, context or dockerfile.parent)
    key = (spec.backend, inputs, dockerfile, options.network, options.python, fingerprint)
    if key not in _builds:
        # The build belongs to no trial, so it gets an empty context and a background loop. Together with the shield
        # below, this keeps a cancelled trial from cancelling the build for the others.
        _builds[key] = Context().run(asyncio.run_coroutine_threadsafe, build_with_timeout(), background_loop())
    try:
        result = await asyncio.shield(asyncio.wrap_future(_builds[key]))
    except Exception:
        _builds.pop(key, None)
        raise
    return cast(T, result)


def _fingerprint(context: Path) -> int:
    """Return a hash that changes when a file in the build context is added, removed or modified."""
    files = []
    for parent, folders, names in os.walk(context):
        folders[:] = sorted(set(folders) - _IGNORED_FOLDERS)
        for name in sorted(names):
            modified = Path(parent, name).lstat().st_mtime_ns
            files.append((parent, name, modified))
    return hash(tuple(files))
