"""Undoes what would change how work is graded, rather than the work."""

import posixpath
import re
import sys
from collections.abc import Iterable
from os import fsdecode
from pathlib import PurePosixPath

from trialkit.sandbox.session import Sandbox
from trialkit.sandbox.tree import FOLDER, Matcher, Tree, as_matched, changed, matcher

# What Python or pytest loads from the workspace unasked, in each form that can be imported.
_HOOKS = ("conftest", "sitecustomize", "usercustomize", "pytest")
PROTECTED = (
    *(f"{name}{ending}" for name in _HOOKS for ending in (".py", ".pyc", ".*.so", ".so")),
    *(f"**/{name}/__{part}__.py*" for name in (*_HOOKS, "_pytest") for part in ("init", "main")),
    *("/pytest", "/_pytest", "/unittest.py", "/unittest/__*__.py*"),
    *("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"),
)
_OF_THE_RUNNER = {*sys.stdlib_module_names, "pluggy", "iniconfig", "packaging", "pygments", "py", "org"}
_TOP_MODULE = re.compile(r"(\w+)(/__init__)?(\.pyc?|(\.[^/]+)?\.so)?")
_ENTRY_POINTS = re.compile(r"[^/]+\.(dist|egg)-info/entry_points\.txt", re.IGNORECASE)
_INSTALLED = ("site-packages", "node_modules")
_GRADING = {"", "tests", "solution", "logs", "proc", "dev"}


def protected(own: tuple[str, ...], instructions: str = "", first: Iterable[str] = ()) -> Matcher:
    """The usual files and a task's own patterns, in which `!` frees a file.

    A module that would stand in for one of Python's is the task's if the workspace had it at `first`, or if the
    instructions name it.
    """
    listed, asked, unfreed = matcher([*PROTECTED, *own]), matcher(own), matcher(["*", *own])
    the_tasks = {path.partition("/")[0] for path in first} | set(re.findall(r"\w+(?:\.\w+)*", instructions))

    def is_protected(path: str) -> bool:
        if path.endswith("/"):
            return False
        if _stands_in(path) and path.partition("/")[0] not in the_tasks and unfreed(path):
            return True
        return listed(path) and (asked(path) or not any(part in _INSTALLED for part in path.split("/")))

    return is_protected


def _stands_in(path: str) -> bool:
    """`python -m` puts the workspace first on the import path, where pytest also looks for plugins."""
    module = _TOP_MODULE.fullmatch(path)
    return module[1] in _OF_THE_RUNNER if module else bool(_ENTRY_POINTS.fullmatch(path))


def mend(files: dict[str, Tree], workdir: str, first: Tree, originals: Tree, is_protected: Matcher) -> list[str]:
    """Undo tampering in `files`, trees by their folders, on their way to a verifier. Gives the paths concerned."""
    tampered = []
    for folder, tree in files.items():
        inside = PurePosixPath(folder).is_relative_to(workdir)
        prefix = f"{folder}/".removeprefix(f"{workdir}/") if inside else f"{folder.rstrip('/')}/"
        was, right = (_below(prefix, each) for each in (first, originals))
        now = {path: entry for path, entry in tree.items() if is_protected(as_matched(prefix + path, entry))}
        for path in {*peeking_links(folder, was, tree), *(p for p in now if not now[p].same(right.get(p)))}:
            tampered.append(prefix + path)
            tree.pop(path, None)
        tree |= right  # Last, so that they replace whatever took the place of their folders.
    return tampered


def _below(prefix: str, tree: Tree) -> Tree:
    return {path.removeprefix(prefix): entry for path, entry in tree.items() if path.startswith(prefix)}


async def put_back(sandbox: Sandbox, first: Tree, now: Tree) -> list[str]:
    """Make the workspace's protected files, which are `now`, as they were at `first`. Gives those that differed."""
    if paths := changed(first, now):
        await sandbox.remove(*(path for path in paths if path in now))
        await sandbox.put({path: first[path] for path in paths if path in first})
        # Python would trust compiled code whose recorded time and size fit.
        parents = {posixpath.dirname(path) for path in paths}
        await sandbox.remove(*(posixpath.join(parent, "__pycache__") for parent in parents))
    return paths


def peeking_links(folder: str, before: Tree, after: Tree) -> list[str]:
    """New links that could lead to the tests once those are there: `answer.txt -> /tests/expected.txt`."""
    found = []
    for path, entry in after.items():
        if entry.kind != "link" or entry.same(before.get(path, FOLDER)) or entry.data == b"/dev/null":
            continue
        target = fsdecode(entry.data)
        parts = [part for part in target.split("/") if part not in ("", ".")]
        reached = posixpath.normpath(posixpath.join(folder, posixpath.dirname(path), target)).lstrip("/")
        # After a name, which may be a link itself, `..` leads who knows where.
        if ".." in parts[parts.count("..") :] or reached.split("/")[0] in _GRADING:
            found.append(path)
    return found
