"""Packs a project's files, import path and environment variables into an archive for the nodes."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from trialkit.errors import UsageError, quote_names
from trialkit.evals.parameters import format_path
from trialkit.runner.executor import WorkerSetup
from trialkit.runner.ray.archive import ProjectArchive, encode_tree
from trialkit.runner.ray.environment import select_portable_variables
from trialkit.runner.ray.file_selection import RequiredPaths, select_files, suggest_including
from trialkit.runner.ray.local_code import find_local_import_folders, find_local_modules
from trialkit.sandbox.tree import FOLDER_ENTRY, TreeEntry


class PackedProject(NamedTuple):
    """An encoded `ProjectArchive`, with what the run's own process needs to remember about it."""

    data: bytes
    root: Path
    paths: set[Path]
    """Every file, link and folder in the archive."""
    leaks_file: str
    """For the base side of a `--base` run, the file that lists any of the head's code that it has loaded."""


def pack_project(setup: WorkerSetup, root: Path, required: RequiredPaths) -> PackedProject:
    """Pack one side of a run. `root` and `required` are always the head's paths, even when `setup` is the base's."""
    guard = setup.import_guard

    def on_this_side(path: Path) -> Path:
        if guard and path.is_relative_to(guard.arguments.head):
            return guard.arguments.base / path.relative_to(guard.arguments.head)
        return path

    root = on_this_side(root)
    required = {on_this_side(path): exclude for path, exclude in required.items()}
    modules = find_local_modules()
    packages = [on_this_side(package) for package in dict.fromkeys(modules.values())]
    import_folders = find_local_import_folders(setup.path, root)

    paths = select_files(setup, root, [*import_folders, *packages], required)
    if guard:
        for file in Path(guard.folder).glob("*.*"):
            paths[file] = False
    else:
        _check_modules_are_included(modules, paths, root)
    tree = {str(path).lstrip("/"): _read_entry(path, keep_link) for path, keep_link in sorted(paths.items())}

    package_parents = [package.parent for package in packages]
    import_path = _order_import_path(setup.path, [*import_folders, *package_parents])
    env = select_portable_variables(setup.env) | setup.settings.env
    env["PYTHONPATH"] = setup.env.get("PYTHONPATH", "")  # The node keeps only the entries whose files were sent.

    archive = ProjectArchive(
        setup=replace(setup, path=import_path, env=env),
        files=encode_tree(tree),
    )
    leaks_file = guard.arguments.leak_log if guard else ""
    return PackedProject(msgspec.msgpack.encode(archive), root, set(paths), leaks_file)


def _check_modules_are_included(module_files: Iterable[Path], paths: Collection[Path], root: Path) -> None:
    """Raise `UsageError` if the evals have imported a module that would not be sent."""

    def is_included(file: Path) -> bool:
        if file in paths:
            return True
        # A link to a folder is sent as a link, so the files under it are not listed.
        return any(parent in paths and parent.is_symlink() for parent in file.parents)

    missing = [os.path.relpath(file, root) for file in module_files if not is_included(file)]
    if missing:
        raise UsageError(
            f"the evals import {quote_names(missing, 5)}, which git ignores, so no node would have it. "
            + suggest_including(missing[0])
        )


def _order_import_path(original_path: Iterable[str], folders: list[Path]) -> list[str]:
    """Return `folders` without duplicates. Those on the original import path come first, in their original order."""
    on_original_path = [Path(entry) for entry in original_path if Path(entry) in folders]
    return [str(folder) for folder in dict.fromkeys([*on_original_path, *folders])]


def _read_entry(path: Path, keep_link: bool) -> TreeEntry:
    """Read a path for the archive. A link to a file is replaced by the file's content, unless `keep_link` is set."""
    if path.is_symlink() and (keep_link or not path.is_file()):
        return TreeEntry("link", os.fsencode(path.readlink()))
    if path.is_dir():
        return FOLDER_ENTRY
    try:
        status = path.stat()
        return TreeEntry("file", path.read_bytes(), status.st_mode & 0o777, status.st_mtime)
    except OSError as error:
        raise UsageError(f"{format_path(path)} cannot be sent to the nodes: {error.strerror}") from None
