"""The files that a sandbox starts with."""

import asyncio
import inspect
import posixpath
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from trialkit.core.errors import UsageError
from trialkit.core.values import digest, fresh
from trialkit.sandbox.root import read_folder
from trialkit.sandbox.spec import Spec
from trialkit.sandbox.tree import Entry, Snapshot, Tree

PRIVATE = (".git", ".env", ".env.*", "!.env.example", ".trialkit/", ".venv/", "__pycache__/", ".DS_Store")
"""Never copied from a folder of the host: history, keys, the store, and what only works there."""


async def starting_files(files: Any, folder: Path, case: dict[str, Any], most_mb: int) -> Tree:
    """The `files` option as entries by path, which is relative to the workspace or absolute."""
    if isinstance(files := await _computed(files, case), Mapping):
        files = {name: await _computed(given, case) for name, given in files.items()}
    return await asyncio.to_thread(_tree, files, folder, most_mb)


def conditions_of(spec: Spec, folder: Path) -> dict[str, str]:
    """A digest of the files that are the same for every case, so that a comparison can say that they changed."""
    if callable(files := spec.options.files):
        return {}
    if isinstance(files, Mapping):
        files = {name: given for name, given in files.items() if not callable(given)}
    try:
        return {"the sandbox's files": tree_digest(_tree(files, folder, spec.options.snapshot_mb))} if files else {}
    except (OSError, TypeError, ValueError) as error:
        raise UsageError(f"the sandbox's files cannot be read: {error}") from None


def _tree(files: Any, folder: Path, most_mb: int) -> Tree:
    if isinstance(files, str | PurePath):
        return read_folder(folder / files, Snapshot(most_mb, PRIVATE))
    if not isinstance(files, Mapping):
        raise TypeError(f"a sandbox's files are a folder or a dict of paths and contents, not {type(files).__name__}")
    tree: Tree = {}
    for name, content in files.items():
        path = posixpath.normpath(name)
        if path.split("/")[0] == "..":
            raise ValueError(f'the sandbox\'s file "{name}" leaves the workspace: give an absolute path')
        if isinstance(content, str | bytes):
            data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
            tree[path] = Entry("file", data, 0o755 if data.startswith(b"#!") else 0o644)
        elif not isinstance(content, PurePath):
            raise TypeError(f'the sandbox\'s file "{name}" is text, bytes or a Path, not {type(content).__name__}')
        elif (source := folder / content).is_dir():
            inner = _tree(content, folder, most_mb)
            tree |= {posixpath.normpath(f"{path}/{relative}"): entry for relative, entry in inner.items()}
        else:
            tree[path] = Entry("file", source.read_bytes(), source.stat().st_mode & 0o777)
    return tree


async def _computed(value: Any, case: dict[str, Any]) -> Any:
    value = value(fresh(case)) if callable(value) else value
    return await value if inspect.isawaitable(value) else value


def tree_digest(tree: Tree) -> str:
    """The same on any machine: of modes only the right to execute counts, and times do not."""
    listed = sorted((path, entry) for path, entry in tree.items() if entry.kind != "folder")
    return digest([[ascii(path), entry.kind, bool(entry.mode & 0o100), digest(entry.data)] for path, entry in listed])
