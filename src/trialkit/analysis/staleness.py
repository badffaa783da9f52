"""Finds whether a stored result is out of date. It reads files and git, and imports none of the user's code."""

import hashlib
from functools import cache, cached_property
from pathlib import Path
from typing import Literal

from trialkit.project.git import file_digest, read_git_state
from trialkit.records.runs import EvalInfo, GitState, Run
from trialkit.tracing.clock import now
from trialkit.values.jsonable import digest

StaleReason = Literal["eval", "cases", "code", "commit", "old"]

MAX_AGE = 7.0
"""The days after which a result is stale even if nothing changed, because hosted models drift."""

_SECONDS_PER_DAY = 24 * 3600


def dataset_digest(path: Path) -> str:
    """Return the digest of a dataset's file or folder, or an empty string if it cannot be read."""
    try:
        if path.is_dir():
            children = [child for child in sorted(path.iterdir()) if not _is_ignored(child)]
            return digest([[ascii(child.name), dataset_digest(child)] for child in children])
        with path.open("rb") as file:
            return hashlib.file_digest(file, "blake2b").hexdigest()[:16]
    except OSError:
        return ""


def _is_ignored(path: Path) -> bool:
    return path.name.startswith(".") or path.name == "__pycache__"


class StalenessChecker:
    """Compares runs with the project as it is now. It reads each file only once, so make a new one for each listing."""

    def __init__(self, root: Path, max_age: float = MAX_AGE) -> None:
        self._root = root
        self._oldest_fresh_start = now() - max_age * _SECONDS_PER_DAY
        self._source_digest = cache(lambda file: file_digest(root / file))
        self._dataset_digest = cache(lambda file: dataset_digest(root / file))

    @cached_property
    def _current_git(self) -> GitState | None:
        return read_git_state(self._root)

    def changes(self, run: Run, info: EvalInfo) -> list[StaleReason]:
        """Return why one eval's results in a run are stale. The list is empty if they are fresh."""
        reasons: list[StaleReason] = []
        edited_files = {file for file, recorded in run.sources.items() if self._source_digest(file) != recorded}
        if info.file in edited_files:
            reasons.append("eval")
        if any(self._dataset_digest(file) != recorded for file, recorded in info.case_files.items()):
            reasons.append("cases")

        commit_changed = False
        if run.git and self._current_git:
            commit_changed = run.git.commit != self._current_git.commit
            if not commit_changed:
                differing_changes = run.git.changes.items() ^ self._current_git.changes.items()
                edited_files.update(file for file, _ in differing_changes)
        if any(not _is_eval_or_dataset_file(file, info) for file in edited_files):
            reasons.append("code")
        if commit_changed:
            reasons.append("commit")
        if run.started < self._oldest_fresh_start:
            reasons.append("old")
        return reasons


def _is_eval_or_dataset_file(path: str, info: EvalInfo) -> bool:
    # Git's paths start at the repository's root, which may be above the project's. A dataset may be a folder.
    # So the eval's path may be any sequence of whole parts of git's, which the added slashes ensure.
    return any(f"/{own_path}/" in f"/{path}/" for own_path in (info.file, *info.case_files))
