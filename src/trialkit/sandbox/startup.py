"""Start a sandbox from its spec, and copy its initial files into it."""

import os
import tempfile
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from trialkit.errors import OutsideError
from trialkit.sandbox.initial_files import computed_file_digests, load_initial_files
from trialkit.sandbox.sandbox import Sandbox
from trialkit.sandbox.scratch import scratch_dir
from trialkit.sandbox.selection import load_backend
from trialkit.sandbox.spec import GATEWAY_SOCKET_DIR, SandboxSpec
from trialkit.sandbox.tree import FileTree, tree_digest
from trialkit.tracing.spans import OpenSpan

MAX_LISTED_FILES = 100
"""How many of the initial files' paths the sandbox's span keeps, for the dashboard."""


async def open_sandbox(spec: SandboxSpec, folder: Path, case: dict[str, Any]) -> Sandbox:
    """Return a new sandbox with its initial files in place. The caller must close it.

    Relative paths in the options start at `folder`. `case` is passed to the functions in the `files` option.
    """
    files: FileTree = {}
    if spec.options.files is not None:
        files = await load_initial_files(spec.options.files, folder, case, spec.options.snapshot_mb)
    spec = _resolve_host_paths(spec, folder)

    with OpenSpan("sandbox", attributes={"backend": spec.backend, "image": spec.image}) as span:
        try:
            sandbox = await _start(spec, folder)
            try:
                await _copy_initial_files(sandbox, files)
                if files:
                    span.set(files=tree_digest(files))
                    paths = sorted(path for path, entry in files.items() if entry.kind != "folder")
                    span.set(paths=paths[:MAX_LISTED_FILES], file_count=len(paths))
                computed_files = computed_file_digests(spec.options.files, files)
                if computed_files is not None:
                    span.set(computed_files=computed_files)
                if spec.options.snapshot:
                    await sandbox.track_changes()
            except BaseException:
                await sandbox.close()
                raise
        except OSError as error:
            raise OutsideError("sandbox", f"{spec.backend} could not be set up: {error}") from None
        if sandbox.notes:
            span.set(notes=sandbox.notes)
    return sandbox


def _resolve_host_paths(spec: SandboxSpec, folder: Path) -> SandboxSpec:
    """Make the binds' host paths absolute, and hide the eval's folder, the current folder and the store."""
    binds = {}
    for sandbox_path, host_path in spec.options.binds.items():
        binds[sandbox_path] = str((folder / host_path).absolute())
    hidden = _hidden_folders(folder, os.getcwd(), os.environ.get("TRIALKIT_STORE", ""))  # noqa: PTH109
    return replace(spec.with_options(binds=binds), hidden=hidden)


@lru_cache(64)
def _hidden_folders(folder: Path, cwd: str, store: str) -> tuple[str, ...]:
    real_paths = {os.path.realpath(Path(cwd, path)) for path in (folder, cwd, store)}
    return tuple(sorted(real_paths))


async def _start(spec: SandboxSpec, folder: Path) -> Sandbox:
    with ExitStack() as cleanup:
        if spec.options.gateway:
            socket_dir = cleanup.enter_context(tempfile.TemporaryDirectory(dir=scratch_dir()))
            # Any user in the sandbox may open this folder. Other users of the host cannot enter its parent.
            Path(socket_dir).chmod(0o755)
            spec = spec.with_options(binds=spec.options.binds | {GATEWAY_SOCKET_DIR: socket_dir})

        dockerfile = None
        if spec.options.dockerfile:
            dockerfile = (folder / spec.options.dockerfile).resolve()
        instance = await load_backend(spec.backend).start(spec, dockerfile)
        sandbox = Sandbox(spec, instance)
        sandbox.cleanup.push(cleanup.pop_all())
    return sandbox


async def _copy_initial_files(sandbox: Sandbox, files: FileTree) -> None:
    """Copy files with relative paths into the workspace, and then those with absolute paths to where they belong."""
    in_workspace: FileTree = {}
    under_root: FileTree = {}
    for path, entry in files.items():
        if path.startswith("/"):
            under_root[path.lstrip("/")] = entry
        else:
            in_workspace[path] = entry
    if in_workspace:
        await sandbox.write_tree(in_workspace)
    if under_root:
        await sandbox.write_tree(under_root, "/")
