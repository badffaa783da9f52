"""Detect and undo changes that would alter how an agent's work is graded, such as a planted conftest.py."""

import posixpath
import re
import sys
from collections.abc import Iterable
from os import fsdecode
from pathlib import PurePosixPath

from trialkit.sandbox.sandbox import Sandbox
from trialkit.sandbox.tree import FileTree, PathMatcher, changed_paths, gitignore_matcher, path_for_matching

# Python or pytest imports these modules from the workspace automatically.
_AUTO_IMPORTED_MODULES = ("conftest", "sitecustomize", "usercustomize", "pytest")
# The test runner imports these, and a file of the same name in the workspace would be imported in their place.
_TEST_RUNNER_MODULES = {*sys.stdlib_module_names, "pluggy", "iniconfig", "packaging", "pygments", "py", "org"}
_TOP_LEVEL_MODULE = re.compile(r"(?P<name>\w+)(/__init__)?(\.pyc?|(\.[^/]+)?\.so)?")
_ENTRY_POINTS_FILE = re.compile(r"[^/]+\.(dist|egg)-info/entry_points\.txt", re.IGNORECASE)
_DEPENDENCY_FOLDERS = ("site-packages", "node_modules")
# A link into one of these top-level folders can reach the tests. The empty name stands for the root itself.
_FORBIDDEN_LINK_TARGETS = {"", "tests", "solution", "logs", "proc", "dev"}


def _default_patterns() -> list[str]:
    """Return the patterns that are protected in every task. They cover each form in which a module can be imported."""
    patterns = []
    for module in _AUTO_IMPORTED_MODULES:
        patterns += [f"{module}.py", f"{module}.pyc", f"{module}.*.so", f"{module}.so"]
    for package in (*_AUTO_IMPORTED_MODULES, "_pytest"):
        patterns += [f"**/{package}/__init__.py*", f"**/{package}/__main__.py*"]
    patterns += ["/pytest", "/_pytest", "/unittest.py", "/unittest/__*__.py*"]
    patterns += ["pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"]
    return patterns


def protected_matcher(
    task_patterns: tuple[str, ...], instructions: str = "", initial_paths: Iterable[str] = ()
) -> PathMatcher:
    """Return a test for the files that the agent may not add, change or remove.

    These are the default patterns and the task's own, in which `!` lifts a protection. A module that would shadow one
    of the test runner's is protected too, unless it is part of the task: it is among the workspace's `initial_paths`,
    or the `instructions` name it.
    """
    matches_any_pattern = gitignore_matcher([*_default_patterns(), *task_patterns])
    matches_task_pattern = gitignore_matcher(task_patterns)
    is_not_exempted = gitignore_matcher(["*", *task_patterns])
    names_in_task = {_top_level_name(path) for path in initial_paths}
    names_in_task.update(re.findall(r"\w+(?:\.\w+)*", instructions))

    def is_protected(path: str) -> bool:
        if path.endswith("/"):
            return False
        if _shadows_test_runner(path) and _top_level_name(path) not in names_in_task and is_not_exempted(path):
            return True
        if not matches_any_pattern(path):
            return False
        # Installed packages contain files such as conftest.py, so only the task's own patterns apply to them.
        is_dependency = any(part in _DEPENDENCY_FOLDERS for part in path.split("/"))
        return matches_task_pattern(path) or not is_dependency

    return is_protected


def _top_level_name(path: str) -> str:
    return path.partition("/")[0]


def _shadows_test_runner(path: str) -> bool:
    """`python -m` puts the workspace first on the import path, where pytest also looks for plugins' entry points."""
    module = _TOP_LEVEL_MODULE.fullmatch(path)
    if module:
        return module["name"] in _TEST_RUNNER_MODULES
    return _ENTRY_POINTS_FILE.fullmatch(path) is not None


def restore_in_trees(
    trees: dict[str, FileTree], workdir: str, initial: FileTree, originals: FileTree, is_protected: PathMatcher
) -> list[str]:
    """Undo tampering in the files that are about to be sent to a separate verifier, and return the affected paths.

    `trees` maps absolute folders to their content, and is changed in place. `initial` is the workspace before the agent
    started, and `originals` holds the correct version of each protected file. Both are relative to `workdir`.
    """
    tampered = []
    for folder, tree in trees.items():
        prefix = _path_prefix(folder, workdir)
        originals_here = _subtree(originals, prefix)
        to_remove = set(find_links_to_tests(folder, _subtree(initial, prefix), tree))
        for path, entry in tree.items():
            if is_protected(path_for_matching(prefix + path, entry)) and not entry.same_as(originals_here.get(path)):
                to_remove.add(path)
        for path in to_remove:
            tampered.append(prefix + path)
            del tree[path]
        # The originals go in last, so that they replace anything that has taken the place of their folders.
        tree.update(originals_here)
    return tampered


def _path_prefix(folder: str, workdir: str) -> str:
    """Return the prefix that makes a path in `folder` relative to the workspace, or absolute if it is outside."""
    if PurePosixPath(folder).is_relative_to(workdir):
        return f"{folder}/".removeprefix(f"{workdir}/")
    return f"{folder.rstrip('/')}/"


def _subtree(tree: FileTree, prefix: str) -> FileTree:
    return {path.removeprefix(prefix): entry for path, entry in tree.items() if path.startswith(prefix)}


async def restore_in_sandbox(sandbox: Sandbox, originals: FileTree, current: FileTree) -> list[str]:
    """Replace the workspace's `current` protected files with the `originals`, and return the paths that differed."""
    tampered = changed_paths(originals, current)
    if not tampered:
        return []
    await sandbox.remove(*(path for path in tampered if path in current))
    await sandbox.write_tree({path: originals[path] for path in tampered if path in originals})
    # Python would trust planted bytecode whose recorded time and size match those of the restored source.
    folders = {posixpath.dirname(path) for path in tampered}
    await sandbox.remove(*(posixpath.join(folder, "__pycache__") for folder in folders))
    return tampered


def find_links_to_tests(folder: str, before: FileTree, after: FileTree) -> list[str]:
    """Return the new links in `folder` that could lead to the tests, such as `answer.txt -> /tests/expected.txt`."""
    links = []
    for path, entry in after.items():
        if entry.kind != "link" or entry.same_as(before.get(path)):
            continue
        link_folder = posixpath.join(folder, posixpath.dirname(path))
        if _may_reach_tests(link_folder, fsdecode(entry.data)):
            links.append(path)
    return links


def _may_reach_tests(link_folder: str, target: str) -> bool:
    if target == "/dev/null":
        return False
    components = [name for name in target.split("/") if name not in ("", ".")]
    # A name may itself be a link, so a `..` that comes after a name can lead anywhere.
    all_parent_steps_come_first = ".." not in components[components.count("..") :]
    if not all_parent_steps_come_first:
        return True
    destination = posixpath.normpath(posixpath.join(link_folder, target))
    return _top_level_name(destination.lstrip("/")) in _FORBIDDEN_LINK_TARGETS
