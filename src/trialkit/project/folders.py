"""Folder projects: folders that a command names, and that each run as a project.

A folder is one if it has a config of its own, or if a glob matches it. Its name is its path from the root of the
command's config, such as `methods/bm25`. Its runs go in the command's store, so folders share a history and
`tk.cached_file`.
"""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from trialkit.config.eval_loaders import is_alias, is_recognized
from trialkit.errors import SelectionError, UsageError
from trialkit.project.config import Config, read_folder_config
from trialkit.project.discovery import should_skip_folder


def group_paths_by_project(config: Config, arguments: list[str]) -> dict[str, list[str]]:
    """Expand globs, and return the paths of each folder project by its name. Other paths are under the name ""."""
    paths = list(dict.fromkeys(path for argument in arguments for path in expand_glob(argument)))
    own_folders = {path: _find_configured_folder(config, path) for path in paths}
    # If the shell expanded the glob, only the configs show that the folders are meant as projects.
    has_configs = sum(folder is not None for folder in own_folders.values()) > 1

    groups: dict[str, list[str]] = {}
    for path, folder in own_folders.items():
        is_one_of_several = path not in arguments or has_configs
        if folder is None and is_one_of_several and not config.projects and Path(path).is_dir():
            folder = Path(path).resolve()
        name = project_name_of(config, folder) if folder else ""
        if name == "." or name in config.projects:
            name = ""
        groups.setdefault(name, []).append(path)
    return groups


def find_folders_with_other_configs(config: Config, files: Iterable[Path]) -> list[Path]:
    """Return the folders with a config of their own that contain any of the files."""
    parents = dict.fromkeys(file.parent for file in files)
    folders = dict.fromkeys(_find_configured_folder(config, str(parent)) for parent in parents)
    return [folder for folder in folders if folder is not None]


def project_name_of(config: Config, folder: Path) -> str:
    return os.path.relpath(folder.resolve(), config.root.resolve())


def expand_glob(argument: str) -> list[str]:
    """Return the eval files and folders that a glob matches. Any other argument stands for itself."""
    location, separator, eval_name = argument.partition("::")
    if glob.escape(location) == location or os.path.exists(location):  # noqa: PTH110 (Path's raises for a long name)
        return [argument]
    matches = []
    for match in sorted(glob.glob(location, recursive=True)):  # noqa: PTH207 (Path.glob takes no absolute pattern)
        path = Path(match)
        is_wanted = not should_skip_folder(path) if path.is_dir() else is_recognized(path)
        if is_wanted:
            matches.append(match + separator + eval_name)
    if not matches:
        raise SelectionError(f"no eval file or folder matches {location}")
    return matches


def _find_configured_folder(config: Config, argument: str) -> Path | None:
    """Return the nearest folder at or above a path that has a config, unless the command's own config comes first."""
    location = argument.partition("::")[0]
    if is_alias(location) or not os.path.exists(location):  # noqa: PTH110
        return None
    path = Path(location).resolve()
    for folder in (path, *path.parents):
        if config.root.resolve().is_relative_to(folder):
            break
        if folder.is_dir() and _has_config(folder):
            return folder
        if (folder / ".git").exists():
            break
    return None


def _has_config(folder: Path) -> bool:
    try:
        return read_folder_config(folder) is not None
    except UsageError:
        return True  # Loading the project reports what is wrong with its config.
