"""Finds the commit to compare with, and checks it out in a temporary worktree that leaves no trace in git."""

import os
import shutil
import subprocess
import tomllib
from collections.abc import Iterator, Mapping
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Any

from trialkit.project.git import SUBMODULE_MODE, find_hidden_edits, git, resolve_commit
from trialkit.system.environment import copy_environment

# Git sets these for its hooks. With them, a command in the worktree would act on the user's own index and files.
_REPOSITORY_VARIABLES = {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"}

_DEPENDENCY_FILES = [
    "*requirements*.txt",
    "*requirements*.in",
    "requirements/*",
    "constraints*.txt",
    "*.lock",
    "pylock*.toml",
    "Pipfile",
    "environment.y*ml",
    "setup.py",
    "setup.cfg",
    "package-lock.json",
]


class BaselineUnavailable(Exception):
    """The base cannot be found or cannot run. The message says why, and what to do."""


def merge_base(repository: Path | None, ref: str) -> str:
    """Return the commit at which HEAD branched from `ref`, or raise BaselineUnavailable."""
    if repository is None or not shutil.which("git"):
        cause = "git is not installed" if repository else "the project is not in a git repository"
        raise BaselineUnavailable(
            f'the base "{ref}" cannot be found: it is not a run, bundle or folder, and {cause}. '
            "Run this in a clone with its history (`git fetch --unshallow`), or give --base a bundle."
        )
    commit = resolve_commit(repository, ref)
    if commit:
        common_ancestor = git(repository, "merge-base", commit, "HEAD")
        if common_ancestor:
            return common_ancestor.strip()
    raise BaselineUnavailable(_explain_missing_base(repository, ref, is_known=commit is not None))


def _explain_missing_base(repository: Path, ref: str, is_known: bool) -> str:
    is_shallow = git(repository, "rev-parse", "--is-shallow-repository") == "true\n"
    if is_known and not is_shallow:
        return f'the base "{ref}" and HEAD have no commit in common. Name the branch that this one came from.'

    fetch = "git fetch --unshallow origin" if is_shallow else "git fetch origin"
    is_branch_name = not any(character in ref for character in "~^@")
    if not is_known and is_branch_name:
        branch = ref.removeprefix("origin/")
        fetch += f" {branch}:refs/remotes/origin/{branch}"
    cause = "this shallow clone lacks the commit where it meets HEAD" if is_known else "git does not know it"
    return (
        f'the base "{ref}" cannot be found: {cause}. Fetch it with `{fetch}`. '
        "In GitHub Actions, give actions/checkout `fetch-depth: 0`."
    )


def without_git_variables(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if name not in _REPOSITORY_VARIABLES}


def check_out(repository: Path, commit: str, worktree: Path) -> None:
    """Write a commit's files, and those of its submodules, to `worktree`.

    Unlike `git worktree add`, this keeps the HEAD and the index inside the worktree. So the repository is left with
    nothing to prune, and no hook runs.
    """
    common_dir = git(repository, "rev-parse", "--git-common-dir") or ".git"
    common_path = (repository / common_dir.strip()).resolve()
    (worktree / ".git").mkdir(parents=True)
    (worktree / ".git/commondir").write_bytes(bytes(common_path) + b"\n")
    (worktree / ".git/HEAD").write_text(commit + "\n")

    overrides = ["-c", "core.sparseCheckout=false", "-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}"]
    process = subprocess.run(
        ["git", *overrides, "read-tree", "--no-recurse-submodules", "--reset", "-u", "HEAD"],
        cwd=worktree,
        env=without_git_variables(copy_environment()),
        capture_output=True,
        stdin=subprocess.DEVNULL,
    )
    if process.returncode != 0:
        raise BaselineUnavailable(f"base cannot be checked out: {os.fsdecode(process.stderr).strip()}")

    for path, pinned_commit in _list_submodules(repository, commit):
        submodule = repository / path
        if (submodule / ".git").exists() and resolve_commit(submodule, pinned_commit):
            check_out(submodule, pinned_commit, worktree / path)


def _list_submodules(repository: Path, commit: str) -> Iterator[tuple[str, str]]:
    """Yield each submodule's path and the commit that it is pinned to."""
    listing = git(repository, "ls-tree", "-r", "-d", "-z", commit) or ""
    for entry in listing.split("\0"):
        if entry.startswith(SUBMODULE_MODE):
            fields, _, path = entry.partition("\t")
            _mode, _type, pinned_commit = fields.split(" ")
            yield path, pinned_commit


def files_differing_from(repository: Path, commit: str) -> list[str]:
    """Return the tracked files in which the working tree differs from the commit."""
    # `git diff` would refresh the user's index, even with --no-optional-locks.
    committed = git(repository, "diff-tree", "-r", "--name-only", "-z", commit, "HEAD") or ""
    status = git(repository, "status", "--porcelain", "--no-renames", "--untracked-files=no", "-z") or ""
    files = set(committed.split("\0"))
    files.update(entry[3:] for entry in status.split("\0"))  # Two status letters and a space come first.
    files.update(find_hidden_edits(repository))
    files.discard("")
    return sorted(files)


def dependency_changes(repository: Path, worktree: Path, changed_files: list[str]) -> list[str]:
    """Return those of the changed files that declare or pin different dependencies."""
    files = []
    for file in changed_files:
        name = PurePosixPath(file).name
        if name == "pyproject.toml":
            if _read_dependencies(repository / file) != _read_dependencies(worktree / file):
                files.append(file)
        elif any(fnmatch(name, pattern) or fnmatch(file, pattern) for pattern in _DEPENDENCY_FILES):
            files.append(file)
    return files


def _read_dependencies(pyproject: Path) -> list[Any]:
    try:
        document = tomllib.loads(pyproject.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError):
        document = {}
    project = document.get("project", {})
    poetry = document.get("tool", {}).get("poetry", {})
    sections = [
        project.get("dependencies"),
        project.get("optional-dependencies"),
        document.get("dependency-groups"),
        poetry.get("dependencies"),
        poetry.get("group"),
    ]
    # An empty section is the same as a missing one.
    return [section or None for section in sections]
