"""A commit's files in a temporary worktree, of which the user's repository keeps no record."""

import os
import shutil
import subprocess
import tomllib
from collections.abc import Mapping
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Any

from trialkit.project.git import git, resolve_commit

# Git sets these for its hooks. They would turn a command in the worktree on the user's own index and files.
_OF_A_REPOSITORY = {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"}
_DEPENDENCY_FILES = ["*requirements*.txt", "*requirements*.in", "requirements/*", "constraints*.txt", "*.lock"]
_DEPENDENCY_FILES += ["pylock*.toml", "Pipfile", "environment.y*ml", "setup.py", "setup.cfg", "package-lock.json"]


class BaselineUnavailable(Exception):
    """The base cannot be found or cannot run. The message says why, and what to do."""


def merge_base(top: Path | None, ref: str) -> str:
    if not (top and shutil.which("git")):
        lack = "git is not installed" if top else "the project is not in a git repository"
        raise BaselineUnavailable(
            f'the base "{ref}" cannot be found: it is no run, bundle or folder, and {lack}. '
            "Run this in a clone with its history (`git fetch --unshallow`), or give --base a bundle."
        )
    commit = resolve_commit(top, ref)
    if commit and (found := git(top, "merge-base", commit, "HEAD")):
        return found.strip()
    shallow = git(top, "rev-parse", "--is-shallow-repository") == "true\n"
    if commit and not shallow:
        raise BaselineUnavailable(
            f'the base "{ref}" and HEAD have no commit in common. Name the branch that this one came from.'
        )
    branch = ref.removeprefix("origin/")
    refspec = f" {branch}:refs/remotes/origin/{branch}" * (not commit and not set(ref) & set("~^@"))
    lack = "this shallow clone lacks the commit where it meets HEAD" if commit else "git does not know it"
    fetch = f"git fetch{' --unshallow' * shallow} origin{refspec}"
    raise BaselineUnavailable(
        f'the base "{ref}" cannot be found: {lack}. Fetch it with `{fetch}`. '
        "In GitHub Actions, give actions/checkout `fetch-depth: 0`."
    )


def outside_git(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if name not in _OF_A_REPOSITORY}


def check_out(top: Path, commit: str, tree: Path) -> None:
    """As `git worktree add`, but it keeps its own HEAD and index: nothing is left to prune, and no hook runs."""
    common = (top / (git(top, "rev-parse", "--git-common-dir") or ".git").strip()).resolve()
    (tree / ".git").mkdir(parents=True)
    (tree / ".git/commondir").write_bytes(bytes(common) + b"\n")
    (tree / ".git/HEAD").write_text(commit + "\n")
    plain = ["-c", "core.sparseCheckout=false", "-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}"]
    command = ["git", *plain, "read-tree", "--no-recurse-submodules", "--reset", "-u", "HEAD"]
    done = subprocess.run(command, cwd=tree, env=outside_git(os.environ), capture_output=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        raise BaselineUnavailable(f"base cannot be checked out: {os.fsdecode(done.stderr).strip()}")
    for entry in (git(top, "ls-tree", "-r", "-d", "-z", commit) or "").split("\0"):
        if entry.startswith("160000 "):
            pinned, path = entry.split(" ", 2)[2].split("\t", 1)
            if (top / path / ".git").exists() and resolve_commit(top / path, pinned):
                check_out(top / path, pinned, tree / path)


def differing(top: Path, commit: str) -> list[str]:
    """The tracked files in which the working tree differs from the commit."""
    # `git diff` would refresh the user's index, whatever --no-optional-locks says.
    committed = git(top, "diff-tree", "-r", "--name-only", "-z", commit, "HEAD") or ""
    edited = git(top, "status", "--porcelain", "--no-renames", "--untracked-files=no", "-z") or ""
    return sorted({*committed.split("\0"), *(entry[3:] for entry in edited.split("\0"))} - {""})


def dependency_changes(top: Path, tree: Path, files: list[str]) -> list[str]:
    """Those of the differing `files` that declare or pin other dependencies."""

    def differs(file: str) -> bool:
        name = PurePosixPath(file).name
        if name == "pyproject.toml":
            return _declared(top / file) != _declared(tree / file)
        return any(fnmatch(name, pattern) or fnmatch(file, pattern) for pattern in _DEPENDENCY_FILES)

    return list(filter(differs, files))


def _declared(pyproject: Path) -> list[Any]:
    try:
        table = tomllib.loads(pyproject.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError):
        table = {}
    project, poetry = table.get("project", {}), table.get("tool", {}).get("poetry", {})
    lists = [project.get("dependencies"), project.get("optional-dependencies"), table.get("dependency-groups")]
    return [each or None for each in (*lists, poetry.get("dependencies"), poetry.get("group"))]
