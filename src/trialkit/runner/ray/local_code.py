"""Finds the importable code that is not installed, and so has to be sent to the nodes."""

import os
import sys
import sysconfig
from collections.abc import Sequence
from functools import cache
from pathlib import Path, PurePath

from trialkit.project.git import repository_root


def find_local_modules() -> dict[Path, Path]:
    """Map the file of each imported module that is not installed to its top-level package's folder or file."""
    is_install_location = cache(_is_install_location)
    modules = {}
    for name, module in list(sys.modules.items()):
        if name == "trialkit" or name.startswith(("trialkit.", "__")):
            continue
        # Reading `__dict__` avoids calling a lazy module's `__getattr__`.
        filename = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(filename, str):
            continue
        file = absolute_path(filename)
        package = _find_top_level_package(name, file)
        if package and not is_install_location(package.parent) and file.is_file():
            modules[file] = package
    return modules


def _find_top_level_package(module_name: str, file: Path) -> Path | None:
    """Return the folder `a` for the module `a.b.c`, or None if the file's path does not match the module's name."""
    module_path = file.parent if file.stem == "__init__" else file
    ancestors = [module_path, *module_path.parents]
    name_parts = module_name.split(".")
    if len(name_parts) > len(ancestors):
        return None
    package = ancestors[len(name_parts) - 1]
    return package if package.stem == name_parts[0] else None


def find_local_import_folders(import_path: Sequence[str], root: Path) -> list[Path]:
    """Return the folders of an import path that are in the project's repository and do not hold installed code."""
    repository = repository_root(root) or root
    folders = []
    for entry in import_path:
        folder = absolute_path(entry)
        if folder.is_relative_to(repository) and folder.is_dir() and not _is_install_location(folder):
            folders.append(folder)
    return folders


def _is_install_location(folder: Path) -> bool:
    """Return whether a folder belongs to Python itself or holds installed packages."""
    # Ray adds its own `thirdparty_files` folder to the import path.
    if any(part.endswith("-packages") or part == "thirdparty_files" for part in folder.parts):
        return True
    if any(folder.is_relative_to(sysconfig.get_path(name)) for name in ("stdlib", "platstdlib", "scripts")):
        return True
    return any(folder.glob("*.dist-info"))


def absolute_path(path: str | PurePath) -> Path:
    """Return a normalized absolute path. Unlike `Path.resolve`, this leaves symbolic links as the user named them."""
    return Path(os.path.abspath(path))  # noqa: PTH100
