"""The digest of each file that a task is made of, so that a change to the task can be traced to a file."""

import os
from collections.abc import Mapping
from pathlib import PurePath

from trialkit.errors import UsageError, quote_names
from trialkit.tasks.task import Task
from trialkit.values.jsonable import to_jsonable


class HashMismatch(UsageError):
    """A project file's `expected_hash` is not its task's digest."""

    def __init__(self, task: Task, expected: str, expected_inputs: Mapping[str, str] | None = None) -> None:
        """`expected_inputs` are the digests that the files had when the task's digest was `expected`, if known."""
        if expected_inputs:
            detail = describe_changed_inputs(expected_inputs, digest_inputs(task))
        else:
            inputs = quote_names(digest_inputs(task))
            detail = f"no benchmark in this store had that hash, so any of these may have changed: {inputs}"
        super().__init__(
            f'{task.path}: its inputs hash to "{task.digest}", not "{expected}": {detail}. '
            "Undo the change, or set expected_hash to the new one"
        )
        self.task = task
        self.expected = expected


def digest_inputs(task: Task) -> dict[str, str]:
    """Return the digest of each of a task's files, by its path from the task's folder."""
    digests = dict(task.text_digests)
    for source in task.source_folders:
        # A sentence has no folder, so its files go by their paths in the workspace.
        prefix = to_jsonable(os.path.relpath(source.path, task.folder)) if task.path else ""
        for name, file_digest in source.file_digests.items():
            digests[PurePath(prefix, name).as_posix()] = file_digest
    return digests


def describe_changed_inputs(before: Mapping[str, str], after: Mapping[str, str]) -> str:
    """Return text such as `changed "a.md"; added "b.md"`, for a task whose digest has changed."""
    names_by_change = {
        "changed": [name for name in before if name in after and before[name] != after[name]],
        "added": [name for name in after if name not in before],
        "removed": [name for name in before if name not in after],
    }
    changes = [f"{change} {quote_names(names)}" for change, names in names_by_change.items() if names]
    return "; ".join(changes) or "its settings changed"
