"""Turn a sandbox's `files` option into the file tree that the sandbox starts with."""

import asyncio
import inspect
import posixpath
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from trialkit.errors import UsageError
from trialkit.sandbox.confined import read_folder
from trialkit.sandbox.spec import SandboxSpec
from trialkit.sandbox.tree import FileTree, Snapshot, TreeEntry, digest_each_file, tree_digest
from trialkit.values.jsonable import copy_jsonable

PRIVATE_PATTERNS = (".git", ".env", ".env.*", "!.env.example", ".trialkit/", ".venv/", "__pycache__/", ".DS_Store")
"""What is never copied from a host folder: git history, secrets, the store, and files that work only on the host."""

MAX_DIGESTED_FILES = 100
"""Every trial stores the digests of its computed files. If there are more than this, they share one digest."""


async def load_initial_files(files: Any, folder: Path, case: dict[str, Any], max_mb: int) -> FileTree:
    """Return the initial files for one case. Each path in the result is relative to the workspace, or absolute."""
    files = await _evaluate(files, case)
    if isinstance(files, Mapping):
        files = {name: await _evaluate(content, case) for name, content in files.items()}
    return await asyncio.to_thread(_build_tree, files, folder, max_mb)


def fixed_file_digests(spec: SandboxSpec, folder: Path) -> dict[str, str]:
    """Return a labelled digest of the files that every case shares, so that a comparison can report a change."""
    files = spec.options.files
    if callable(files):
        return {}
    if isinstance(files, Mapping):
        files = {name: content for name, content in files.items() if not callable(content)}
    if not files:
        return {}
    try:
        tree = _build_tree(files, folder, spec.options.snapshot_mb)
    except (OSError, TypeError, ValueError) as error:
        raise UsageError(f"the sandbox's files cannot be read: {error}") from None
    return {"the sandbox's files": tree_digest(tree)}


def computed_file_digests(files: Any, tree: FileTree) -> dict[str, str] | None:
    """Return the digest of each file in `tree` that a function in `files` made, or None if there is no function."""
    if callable(files):
        computed = tree
    elif isinstance(files, Mapping) and any(callable(content) for content in files.values()):
        roots = [posixpath.normpath(name) for name, content in files.items() if callable(content)]
        computed = {path: entry for path, entry in tree.items() if any(map(PurePath(path).is_relative_to, roots))}
    else:
        return None
    if len(computed) > MAX_DIGESTED_FILES:
        return {"(many files)": tree_digest(computed)}
    return digest_each_file(computed)


async def _evaluate(value: Any, case: dict[str, Any]) -> Any:
    """If `value` is a sync or async function, call it with a copy of the case. Otherwise return it."""
    if callable(value):
        value = value(copy_jsonable(case))
    if inspect.isawaitable(value):
        value = await value
    return value


def _build_tree(files: Any, folder: Path, max_mb: int) -> FileTree:
    if isinstance(files, str | PurePath):
        return read_folder(folder / files, Snapshot(max_mb, PRIVATE_PATTERNS))
    if not isinstance(files, Mapping):
        raise TypeError(
            f"a sandbox's files must be a folder or a dict of paths and contents, not {type(files).__name__}"
        )

    tree: FileTree = {}
    for name, content in files.items():
        path = posixpath.normpath(name)
        if path.split("/")[0] == "..":
            raise ValueError(f'the sandbox\'s file "{name}" is outside the workspace: give an absolute path')
        if isinstance(content, str | bytes):
            tree[path] = _inline_file(content)
            continue
        if not isinstance(content, PurePath):
            raise TypeError(f'the sandbox\'s file "{name}" must be text, bytes or a Path, not {type(content).__name__}')

        source = folder / content
        if source.is_dir():
            for relative_path, entry in _build_tree(content, folder, max_mb).items():
                tree[posixpath.normpath(f"{path}/{relative_path}")] = entry
        else:
            tree[path] = TreeEntry("file", source.read_bytes(), source.stat().st_mode & 0o777)
    return tree


def _inline_file(content: str | bytes) -> TreeEntry:
    """Return a file with this content. A script that starts with `#!` is made executable."""
    if isinstance(content, str):
        content = content.encode(errors="backslashreplace")
    mode = 0o755 if content.startswith(b"#!") else 0o644
    return TreeEntry("file", content, mode)
