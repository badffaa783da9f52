"""Tells when an error means that something of this machine's is not on a node."""

import json
import os
import re
from importlib.machinery import PathFinder
from pathlib import Path

from trialkit.runner.cluster.parcel import REMEDY, Packed
from trialkit.runner.executor import Setup

_MODULE = re.compile(r"No module named '([\w.]+)'")
_MISSING = re.compile(r"FileNotFoundError|no such file|not exist|not found|cannot (be )?(find|open)", re.IGNORECASE)
_NAMES = re.compile(r"""'([^'\n]+)'|"([^"\n]+)"|([^\s'":,]*[./][^\s'":,]*\w)""")


def absence(error: str, setup: Setup, packed: Packed) -> str | None:
    """What is missing there, and the remedy. Nothing, if the same error would have been raised here."""
    if module := _MODULE.search(error):
        return None if module[1].partition(".")[0] == "trialkit" else _of_module(module[1], setup, packed)
    root, travelled = packed.root, packed.paths
    lines = [line for line in error.splitlines() if _MISSING.search(line)]
    for name in (max(found) for line in lines for found in _NAMES.findall(line)):
        path = Path(os.path.normpath(Path(setup.cwd, name)))
        if "\0" in name or not os.path.exists(path):  # noqa: PTH110  Path.exists raises for a long name.
            continue
        if path.is_relative_to(root) and path != root and path not in travelled:
            return _left_behind(path, root)
        if Path(name).is_absolute() and path in travelled:
            return f"a trial opens {name}, but a node has the project in another folder. Make the path relative."
        if "FileNotFoundError" in error and not path.is_relative_to(root):
            return f"a trial needs {path}, which is outside the project, and so is not on the nodes. Put it there."
    return None


def _of_module(name: str, setup: Setup, packed: Packed) -> str | None:
    places, root = setup.path, packed.root
    for part in name.split("."):
        if not (spec := PathFinder.find_spec(part, places)):
            return None
        places = list(spec.submodule_search_locations or ())
        path = Path(places[0] if places else spec.origin or "")
    if path in packed.paths:
        return None
    if path.is_relative_to(root) and not any(part.endswith("-packages") for part in path.parts):
        return _left_behind(path, root)
    return f'the evals import "{name}", which is installed here but not on a node. Install it on every node.'


def _left_behind(path: Path, root: Path) -> str:
    name = path.relative_to(root).as_posix()
    return f"the evals need {name}, which did not go to the nodes, as ignored files do not. " + REMEDY.format(
        json.dumps(name)
    )
