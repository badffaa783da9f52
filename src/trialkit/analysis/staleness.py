"""Whether a stored result still speaks for the project. It reads files and git, and imports none of the user's code."""

from collections.abc import Iterator
from functools import cache, cached_property
from hashlib import file_digest as hash_file
from pathlib import Path
from typing import Literal

from trialkit.project.git import file_digest, git_state
from trialkit.records.runs import EvalInfo, GitState, Run
from trialkit.tracing.clock import now
from trialkit.values.jsonable import digest

Change = Literal["eval", "cases", "code", "commit", "old"]

MAX_AGE = 7.0
"""Days. Hosted models drift."""


def dataset_digest(path: Path) -> str:
    """Of a dataset's file, or of the files in its folder. Empty where it cannot be read."""
    try:
        if path.is_dir():
            inside = sorted(each for each in path.iterdir() if each.name[0] != "." and each.name != "__pycache__")
            return digest([[ascii(each.name), dataset_digest(each)] for each in inside])
        with path.open("rb") as file:
            return hash_file(file, "blake2b").hexdigest()[:16]
    except OSError:
        return ""


class StalenessChecker:
    """The project as it is now. It looks at each file once, so make a new one for each listing."""

    def __init__(self, root: Path, max_age: float = MAX_AGE) -> None:
        self._root = root
        self._oldest = now() - max_age * 24 * 3600
        self._source = cache(lambda file: file_digest(root / file))
        self._dataset = cache(lambda file: dataset_digest(root / file))

    @cached_property
    def _git(self) -> GitState | None:
        return git_state(self._root)

    def changes(self, run: Run, info: EvalInfo) -> list[Change]:
        """Why one eval's results in a run are stale. Empty if they are fresh."""
        return list(self._changes(run, info))

    def _changes(self, run: Run, info: EvalInfo) -> Iterator[Change]:
        edited = {file for file, before in run.sources.items() if self._source(file) != before}
        if info.file in edited:
            yield "eval"
        if any(self._dataset(file) != before for file, before in info.case_files.items()):
            yield "cases"
        then, today = run.git, run.git and self._git
        moved = bool(then and today and then.commit != today.commit)
        if then and today and not moved:
            edited |= {file for file, _ in then.changes.items() ^ today.changes.items()}
        # Git's paths start at the repository's top, which may be above the project's root.
        named = [f"/{file}/" for file in (info.file, *info.case_files)]
        if any(all(known not in f"/{file}/" for known in named) for file in edited):
            yield "code"
        if moved:
            yield "commit"
        if run.started < self._oldest:
            yield "old"
