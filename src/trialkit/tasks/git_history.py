"""Warn of a git repository in a sandbox that holds commits later than its HEAD, in which an agent may find the fix."""

import asyncio
import posixpath
import re
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from trialkit.sandbox.confined import write_folder
from trialkit.sandbox.sandbox import Sandbox
from trialkit.sandbox.tree import FOLDER_ENTRY, FileTree, tree_digest
from trialkit.system.environment import copy_environment
from trialkit.tasks.task import SourceFolder, Task
from trialkit.values.text import pluralize

# Only these files are copied to the host. A repository's config, hooks and alternates could make git run or read more.
_HISTORY_FILE = re.compile(r"HEAD|packed-refs|shallow|refs/heads/.+|objects/([0-9a-f]{2}|pack)/[^/]+")
_FIND_REPOSITORIES = r"find / -xdev \( -path /proc -o -path /sys \) -prune -o -type d -name .git -prune -print"
_MAX_REPOSITORIES = 20
_GIT_TIMEOUT_SECONDS = 120

_counts_by_digest: dict[str, int | None] = {}


async def warn_of_later_commits(task: Task, sandbox: Sandbox, workspace: FileTree) -> list[str]:
    """Return a warning for each such repository in a sandbox that is ready for the agent."""
    repositories = find_repositories(workspace, sandbox.portable_path(""))
    context = task.environment.context
    if context and has_repository(context):
        # The Dockerfile may have copied the repository to anywhere.
        found = await sandbox.run(f"{_FIND_REPOSITORIES} 2>/dev/null")
        for path in found.output.splitlines()[:_MAX_REPOSITORIES]:
            if path not in repositories:
                repositories[path] = (await sandbox.snapshot(path)).tree
    if not repositories:
        return []
    return await asyncio.to_thread(describe_later_commits, task, repositories)


def has_repository(source: SourceFolder) -> bool:
    return any(_is_head_file(path) for path in source.file_digests)


def find_repositories(tree: FileTree, folder: str) -> dict[str, FileTree]:
    """Return the content of each `.git` in a tree, by its path. `folder` is where the tree is."""
    prefixes = [path.removesuffix("HEAD") for path in tree if _is_head_file(path)]
    repositories = {}
    for prefix in prefixes[:_MAX_REPOSITORIES]:
        content = {path.removeprefix(prefix): entry for path, entry in tree.items() if path.startswith(prefix)}
        repositories[posixpath.join(folder, prefix.rstrip("/"))] = content
    return repositories


def describe_later_commits(task: Task, repositories: dict[str, FileTree]) -> list[str]:
    warnings = []
    for path, content in repositories.items():
        count = _count_later_commits(content)
        if count is None:
            warnings.append(f"{path} in {task.id} may hold later commits: this machine's git could not read it")
        elif count:
            warnings.append(
                f"{path} in {task.id} holds {pluralize(count, 'later commit')} that its HEAD lacks, where the agent "
                "may find the answer. Leave .git out, or delete their refs and reflogs and run `git gc --prune=now`"
            )
    return warnings


def _is_head_file(path: str) -> bool:
    return f"/{path}".endswith("/.git/HEAD")


def _count_later_commits(repository: FileTree) -> int | None:
    """Return None if the repository cannot be read."""
    files = {
        path: entry for path, entry in repository.items() if entry.kind == "file" and _HISTORY_FILE.fullmatch(path)
    }
    key = tree_digest(files)
    if key not in _counts_by_digest:
        with TemporaryDirectory() as folder:
            try:
                write_folder(Path(folder), {"objects": FOLDER_ENTRY, "refs": FOLDER_ENTRY} | files)
                _counts_by_digest[key] = len(_list_later_commits(folder))
            except (OSError, subprocess.SubprocessError):
                _counts_by_digest[key] = None
    return _counts_by_digest[key]


def _list_later_commits(git_dir: str) -> set[str]:
    """Return the commits outside HEAD's history that descend from it or are no older, even unreferenced ones."""
    objects = _git(git_dir, "cat-file", "--batch-all-objects", "--batch-check=%(objecttype) %(objectname)")
    commits = [line.removeprefix("commit ") for line in objects if line.startswith("commit ")]
    if not commits:
        return set()
    head_time, head = _git(git_dir, "rev-list", "--timestamp", "--max-count=1", "HEAD")[0].split()

    later: set[str] = set()
    parents_first = ("--topo-order", "--reverse")
    revisions = "\n".join([*commits, f"^{head}"])
    for line in _git(git_dir, "rev-list", "--timestamp", "--parents", *parents_first, "--stdin", stdin=revisions):
        time, commit, *parents = line.split()
        if int(time) >= int(head_time) or head in parents or later.intersection(parents):
            later.add(commit)
    return later


def _git(git_dir: str, *arguments: str, stdin: str = "") -> list[str]:
    env = {name: value for name, value in copy_environment().items() if not name.startswith("GIT_")}
    result = subprocess.run(
        ["git", f"--git-dir={git_dir}", *arguments],
        input=stdin,
        env=env,
        capture_output=True,
        text=True,
        errors="replace",
        check=True,
        timeout=_GIT_TIMEOUT_SECONDS,
    )
    return result.stdout.splitlines()
