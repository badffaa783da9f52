"""What git knows of the project."""

import os
import subprocess
from pathlib import Path

from trialkit.records.runs import GitState
from trialkit.values.jsonable import digest, to_jsonable


def git(folder: Path, *args: str) -> str | None:
    """A command's output, or None where it fails or there is no git."""
    try:
        command = ["git", "--no-optional-locks", *args]
        done = subprocess.run(command, cwd=folder, capture_output=True, stdin=subprocess.DEVNULL)
    except OSError:
        return None
    return os.fsdecode(done.stdout) if done.returncode == 0 else None


def repository_root(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


def git_state(root: Path) -> GitState | None:
    """The checkout's state. `TRIALKIT_GIT_COMMIT`, `_BRANCH` and `_DIRTY` supply or override it."""
    state = _status(root)
    commit, branch, dirty = (os.environ.get(f"TRIALKIT_GIT_{name}") for name in ("COMMIT", "BRANCH", "DIRTY"))
    if not (state or commit or branch):
        return None
    state = state or GitState()
    return GitState(
        commit or state.commit,
        branch or state.branch or os.environ.get("GITHUB_HEAD_REF") or None,
        dirty.lower() in ("1", "true", "yes") if dirty else state.dirty,
        state.changes,
    )


def _status(root: Path) -> GitState | None:
    top = repository_root(root)
    output = top and git(top, "status", "--porcelain=v2", "--branch", "--no-renames", "--untracked-files=all", "-z")
    if not (top and output):
        return None
    entries = output.split("\0")
    head = dict(entry[2:].split(" ", 1) for entry in entries if entry.startswith("# "))
    changed = [entry.split(" ", 8 if entry[0] == "1" else 10)[-1] for entry in entries if entry[:2] in ("1 ", "u ")]
    untracked = any(entry.startswith("? ") and "__pycache__/" not in entry for entry in entries)
    return GitState(
        None if head["branch.oid"] == "(initial)" else head["branch.oid"],
        None if head["branch.head"] == "(detached)" else to_jsonable(head["branch.head"]),
        bool(changed) or untracked,
        {to_jsonable(path): file_digest(top / path) for path in changed if "__pycache__/" not in path},
    )


def file_digest(path: Path) -> str:
    """Of a file's content, or empty where there is no file."""
    return digest(path.read_bytes()) if path.is_file() else ""


def changed_since(root: Path, then: GitState) -> list[str]:
    """The tracked files whose content is not what it was in the state `then`."""
    top, now = repository_root(root), _status(root)
    if not (top and now):
        return []
    differing = set(now.changes)
    if then.commit and then.commit != now.commit:
        listed = git(top, "diff", "--name-only", "--no-renames", "-z", "--end-of-options", then.commit, "--")
        if listed is not None:  # A commit that a variable supplied may be unknown here.
            differing = set(filter(None, listed.split("\0")))
    edited = {path for path, before in then.changes.items() if file_digest(top / path) != before}
    return sorted(edited | {path for path in differing - set(then.changes) if "__pycache__/" not in path})


def resolve_commit(repository: Path | None, ref: str) -> str | None:
    """Return the hash of the commit that `ref` names, or None if git does not know it."""
    if repository is None:
        return None
    # A checkout in CI has `origin/main` but no `main`.
    for name in (ref, f"origin/{ref}"):
        commit = git(repository, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
        if commit:
            return commit.strip()
    return None
