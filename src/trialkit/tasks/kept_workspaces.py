"""Keep the workspace of a finished attempt, and put it back in a new sandbox for `rescore --verify`."""

import asyncio
import posixpath
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import msgspec

from trialkit.errors import OutsideError
from trialkit.records.spans import Span
from trialkit.sandbox.confined import read_folder, write_folder
from trialkit.sandbox.sandbox import Sandbox
from trialkit.sandbox.tree import FileTree, Snapshot, changed_paths, tree_digest
from trialkit.tasks.plan import TaskPlan
from trialkit.tasks.task import Task
from trialkit.tracing.spans import OpenSpan
from trialkit.values.jsonable import digest
from trialkit.values.record import Record

_SPAN_NAME = "kept workspace"


class KeptWorkspace(Record):
    """What a trial records about its kept workspace. It is stored as a span's attributes."""

    folder: Annotated[str, msgspec.Meta(pattern=r"^[\w-]+$")]
    """The name of the workspace's folder, which is the id of the trial that kept it."""
    files_digest: str
    instructions_digest: str
    transfer_digest: str
    obstacle: str = ""
    """Why these files are not all that the tests saw of the agent's work. Empty if they are."""
    has_temporary_files: bool = False
    """Whether the agent also left files in /tmp, which matter only to tests that look there."""


def digest_instructions(task: Task) -> str:
    return digest([step.instruction for step in task.steps])


def digest_transfer(plan: TaskPlan) -> str:
    """Return a digest of the settings that decide how much of the agent's work the tests see."""
    verifier = plan.task.steps[-1].verifier
    if verifier is not None and verifier.collect:
        return digest(msgspec.to_builtins(verifier.collect))
    if verifier is not None and plan.verifier_specs[-1] is None:
        return digest("shared")
    return digest(msgspec.to_builtins(verifier.artifacts if verifier else ()))


async def keep_workspace(folder: Path, tree: FileTree, kept: KeptWorkspace) -> None:
    """Copy a workspace to a host folder, and describe it in the trial's trace."""
    with OpenSpan(_SPAN_NAME, attributes=msgspec.to_builtins(kept)):
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)  # An earlier attempt may have kept one.
        await asyncio.to_thread(write_folder, folder, tree)


def find_kept_workspace(spans: Iterable[Span]) -> KeptWorkspace | None:
    for span in spans:
        if span.name == _SPAN_NAME and not span.error:
            return msgspec.convert(span.attributes, KeptWorkspace)
    return None


def read_kept_workspace(folder: Path, kept: KeptWorkspace, max_mb: int) -> FileTree:
    """Return the files. Raise OutsideError unless they are exactly those that the agent left."""
    try:
        tree = read_folder(folder, Snapshot(max_mb))
    except OSError as error:
        raise OutsideError("sandbox", f"its kept workspace cannot be read: {error}") from None
    if tree_digest(tree) != kept.files_digest:
        raise OutsideError(
            "sandbox",
            f"{folder} is not what the agent left: it was edited since, or had a link that was not kept because it "
            "could point outside the workspace",
        )
    return tree


async def restore_workspace(sandbox: Sandbox, tree: FileTree, exclude: Iterable[str]) -> None:
    """Make a new sandbox's workspace the same as `tree`."""
    current = (await sandbox.snapshot(exclude=exclude)).complete_tree()
    changed = changed_paths(current, tree)
    stale = {path for path in changed if path in current}
    await sandbox.remove(*(path for path in sorted(stale) if posixpath.dirname(path) not in stale))
    await sandbox.write_tree({path: tree[path] for path in changed if path in tree})
