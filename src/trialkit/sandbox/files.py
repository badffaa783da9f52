"""The files that a sandbox starts with."""

import asyncio
import inspect
import posixpath
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from trialkit.core.values import digest, fresh
from trialkit.sandbox.root import read_folder
from trialkit.sandbox.tree import Entry, Snapshot, Tree

PRIVATE = (".git", ".env", ".env.*", "!.env.example", ".trialkit/", ".venv/", "__pycache__/", ".DS_Store")
"""Never copied from a folder of the host: history, keys, the store, and what only works there."""


async def starting_files(files: Any, folder: Path, case: dict[str, Any], most_mb: int) -> Tree:
    """The `files` option as entries by path, which is relative to the workspace or absolute."""
    files = await _computed(files, case)
    if isinstance(files, str | PurePath):
        return await asyncio.to_thread(read_folder, folder / files, Snapshot(most_mb, PRIVATE))
    if not isinstance(files, Mapping):
        raise TypeError(f"a sandbox's files are a folder or a dict of paths and contents, not {type(files).__name__}")
    tree: Tree = {}
    for name, given in files.items():
        path, content = posixpath.normpath(name), await _computed(given, case)
        if path.split("/")[0] == "..":
            raise ValueError(f'the sandbox\'s file "{name}" leaves the workspace: give an absolute path')
        if isinstance(content, str | bytes):
            data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
            tree[path] = Entry("file", data, 0o755 if data.startswith(b"#!") else 0o644)
        elif not isinstance(content, PurePath):
            raise TypeError(f'the sandbox\'s file "{name}" is text, bytes or a Path, not {type(content).__name__}')
        elif (source := folder / content).is_dir():
            inner = await starting_files(content, folder, case, most_mb)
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
