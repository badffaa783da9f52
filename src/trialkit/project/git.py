"""Reads the state of the project's git checkout."""

import os
import subprocess
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from trialkit.project.discovery import is_virtual_environment
from trialkit.project.generated_reports import GeneratedReports
from trialkit.records.runs import GitState
from trialkit.system.environment import copy_environment
from trialkit.values.jsonable import digest, to_jsonable

_TOOL_FILES = (
    ".trialkit",
    ".env",
    ".venv",
    "__pycache__",
    "*.pyc",
    "*.egg-info",
    "*.log",
    ".*_cache",
    ".coverage",
    ".hypothesis",
    ".tox",
    ".idea",
    ".vscode",
    ".DS_Store",
    "node_modules",
)
"""Ignored files and folders that do not make a run differ from one of the same commit in a clean checkout."""

_MAX_IGNORED_FILES = 20
_MAX_UNTRACKED_FILES = 20

SUBMODULE_MODE = "160000"
"""The file mode by which git marks a submodule."""


def git(folder: Path, *args: str) -> str | None:
    """Run a git command and return its output, or None if it fails or git is not installed."""
    command = ["git", "--no-optional-locks", *args]
    try:
        process = subprocess.run(
            command, cwd=folder, env=copy_environment(), capture_output=True, stdin=subprocess.DEVNULL
        )
    except OSError:
        return None
    if process.returncode != 0:
        return None
    return os.fsdecode(process.stdout)


def repository_root(folder: Path) -> Path | None:
    """Return the top folder of the repository that contains `folder`, or None if there is none."""
    for candidate in (folder, *folder.parents):
        if (candidate / ".git").exists():
            return candidate
    return None


def read_git_state(root: Path) -> GitState | None:
    """Return the checkout's state. `TRIALKIT_GIT_COMMIT`, `_BRANCH` and `_DIRTY` supply or override it."""
    commit = os.environ.get("TRIALKIT_GIT_COMMIT")
    branch = os.environ.get("TRIALKIT_GIT_BRANCH")
    dirty = os.environ.get("TRIALKIT_GIT_DIRTY")
    state = _read_status(root)
    if state is None:
        if not commit and not branch:
            return None
        state = GitState()
    if dirty:
        state = replace(state, dirty=dirty.lower() in ("1", "true", "yes"))
    # For a pull request, GitHub Actions checks out a detached HEAD and names the branch in a variable.
    branch = branch or state.branch or os.environ.get("GITHUB_HEAD_REF") or None
    return replace(state, commit=commit or state.commit, branch=branch)


def _read_status(root: Path) -> GitState | None:
    repository = repository_root(root)
    if repository is None:
        return None
    options = ["--porcelain=v2", "--branch", "--no-renames", "--untracked-files=all", "--ignored=matching", "-z"]
    output = git(repository, "status", *options)
    if not output:
        return None

    headers = {}
    changed = find_hidden_edits(repository)
    ignored: list[str] = []
    untracked: list[str] = []
    reports = GeneratedReports()
    for entry in output.split("\0"):
        entry_type, _, rest = entry.partition(" ")
        if entry_type == "#":
            name, _, value = rest.partition(" ")
            headers[name] = value
        elif entry_type == "1":  # A changed file. Its path follows 7 other fields.
            changed.append(rest.split(" ", 7)[-1])
        elif entry_type == "u":  # An unmerged file. Its path follows 9 other fields.
            changed.append(rest.split(" ", 9)[-1])
        elif entry_type == "?" and "__pycache__/" not in rest:
            if len(untracked) < _MAX_UNTRACKED_FILES and not reports.includes(repository / rest):
                untracked.append(to_jsonable(rest))
        elif entry_type == "!" and len(ignored) < _MAX_IGNORED_FILES and not _is_tool_file(repository, rest):
            ignored.append(to_jsonable(rest))

    commit = headers["branch.oid"]
    branch = headers["branch.head"]
    return GitState(
        commit=None if commit == "(initial)" else commit,
        branch=None if branch == "(detached)" else to_jsonable(branch),
        dirty=bool(changed or untracked),
        changes={to_jsonable(path): file_digest(repository / path) for path in changed if "__pycache__/" not in path},
        ignored_files=ignored,
        untracked_files=untracked,
    )


def _is_tool_file(repository: Path, path: str) -> bool:
    location = repository
    for name in PurePosixPath(path).parts:
        location /= name
        if any(fnmatch(name, pattern) for pattern in _TOOL_FILES) or is_virtual_environment(location):
            return True
    return False


def find_hidden_edits(repository: Path) -> list[str]:
    """Return the edited files that `git status` leaves out, as they are marked assume-unchanged or skip-worktree."""
    edited = []
    missing_skipped = []
    for entry in (git(repository, "ls-files", "-v", "--stage", "-z") or "").split("\0"):
        # An entry is "TAG MODE HASH STAGE\tPATH". The tag S is skip-worktree, and lower case is assume-unchanged.
        tag = entry[:1]
        if tag != "S" and not tag.islower():
            continue
        fields, _, path = entry.partition("\t")
        _, mode, committed_hash, _ = fields.split(" ")
        if tag.upper() == "S" and not os.path.lexists(repository / path):
            missing_skipped.append(path)
        elif not _has_content(repository, path, mode, committed_hash):
            edited.append(path)

    # A sparse checkout marks the files that it leaves out as skip-worktree. Anywhere else, they were deleted.
    if missing_skipped and git(repository, "config", "--bool", "core.sparseCheckout") != "true\n":
        edited.extend(missing_skipped)
    return edited


def _has_content(repository: Path, path: str, mode: str, object_hash: str) -> bool:
    """Whether a file, link or submodule in the working tree matches its entry in git's index."""
    file = repository / path
    if file.is_symlink():
        return git(repository, "cat-file", "blob", object_hash) == str(file.readlink())
    if mode == SUBMODULE_MODE:
        state = _read_status(file) if (file / ".git").exists() else None
        return state is not None and state.commit == object_hash and not state.dirty
    return git(repository, "hash-object", "--", path) == f"{object_hash}\n"


def file_digest(path: Path) -> str:
    """Return the digest of a file's content, or "" if there is no such file."""
    return digest(path.read_bytes()) if path.is_file() else ""


def files_changed_since(root: Path, earlier: GitState) -> list[str]:
    """Return the tracked files whose content differs from what it was in the `earlier` state."""
    repository = repository_root(root)
    current = _read_status(root)
    if repository is None or current is None:
        return []

    # A file that was unedited in the earlier state has changed if it now differs from the earlier commit.
    differing = set(current.changes)
    if earlier.commit and earlier.commit != current.commit:
        diff = git(repository, "diff", "--name-only", "--no-renames", "-z", "--end-of-options", earlier.commit, "--")
        if diff is not None:  # A commit that a variable supplied may be unknown here.
            differing = {path for path in diff.split("\0") if path}
            differing.update(find_hidden_edits(repository))
    changed = {path for path in differing if path not in earlier.changes and "__pycache__/" not in path}

    # A file that already had uncommitted edits in the earlier state is compared by its digest.
    for path, earlier_digest in earlier.changes.items():
        if file_digest(repository / path) != earlier_digest:
            changed.add(path)
    return sorted(changed)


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
