"""Recognizes errors that happened only because a file or a module of this machine is missing on a node."""

import os
import re
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path

from trialkit.runner.executor import WorkerSetup
from trialkit.runner.ray.file_selection import suggest_including
from trialkit.runner.ray.packing import PackedProject

_MISSING_MODULE = re.compile(r"No module named '([\w.]+)'")
_MISSING_FILE = re.compile(r"FileNotFoundError|no such file|not exist|not found|cannot (be )?(find|open)", re.I)

# This matches text in single quotes, text in double quotes, or a bare word that has a dot or a slash.
_POSSIBLE_PATH = re.compile(r"""'([^'\n]+)'|"([^"\n]+)"|([^\s'":,]*[./][^\s'":,]*\w)""")


def explain_missing_file(error: str, setup: WorkerSetup, project: PackedProject) -> str | None:
    """Say what the node lacks and how to fix it. Return None if the error would have happened on this machine too."""
    if match := _MISSING_MODULE.search(error):
        return _explain_missing_module(match[1], setup, project)

    for name in _find_possible_paths(error):
        path = Path(os.path.normpath(Path(setup.cwd, name)))
        if "\0" in name or not os.path.exists(path):  # noqa: PTH110  Path.exists raises for a long name.
            continue
        is_in_project = path.is_relative_to(project.root)
        was_sent = path in project.paths
        if is_in_project and not was_sent and path != project.root:
            return _explain_ignored_file(path, project.root)
        if was_sent and Path(name).is_absolute():
            return f"a trial opens {name}, but a node has the project in another folder. Make the path relative."
        if not is_in_project and "FileNotFoundError" in error:
            return f"a trial needs {path}, which is outside the project, and so is not on the nodes. Copy it to them."
    return None


def _find_possible_paths(error: str) -> Iterator[str]:
    """Yield whatever could be a path, from the lines of an error that say that something was not found."""
    for line in error.splitlines():
        if _MISSING_FILE.search(line):
            for single_quoted, double_quoted, bare in _POSSIBLE_PATH.findall(line):
                yield single_quoted or double_quoted or bare


def _explain_missing_module(name: str, setup: WorkerSetup, project: PackedProject) -> str | None:
    if name.partition(".")[0] == "trialkit":
        return None
    path = _locate_module(name, setup.path)
    if path is None or path in project.paths:
        return None
    is_installed = any(part.endswith("-packages") for part in path.parts)
    if path.is_relative_to(project.root) and not is_installed:
        return _explain_ignored_file(path, project.root)
    return f'the evals import "{name}", which is installed here but not on a node. Install it on every node.'


def _locate_module(name: str, import_path: list[str]) -> Path | None:
    """Return a module's file or a package's folder on this machine, without importing it."""
    path = None
    search_path = import_path
    for part in name.split("."):
        spec = PathFinder.find_spec(part, search_path)
        if spec is None:
            return None
        search_path = list(spec.submodule_search_locations or ())
        path = Path(search_path[0]) if search_path else Path(spec.origin or "")
    return path


def _explain_ignored_file(path: Path, root: Path) -> str:
    name = path.relative_to(root).as_posix()
    return f"the evals need {name}, which was not sent to the nodes because it is ignored. {suggest_including(name)}"
