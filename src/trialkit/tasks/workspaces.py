"""`--workspace`: gives a task any folder to start from."""

import os
import shlex
from pathlib import Path

from msgspec.structs import replace

from trialkit.errors import UsageError, quote_names
from trialkit.sandbox.diff import GENERATED_PATTERNS
from trialkit.sandbox.initial_files import PRIVATE_PATTERNS
from trialkit.tasks.files import patterns_hiding, read_text, scan_source_folder
from trialkit.tasks.inputs import digest_inputs
from trialkit.tasks.task import Task, with_digest

_MAX_NAMED_FILES = 3


def list_private_patterns(folder: Path) -> list[str]:
    """Return gitignore patterns for what is never copied from a user's working folder."""
    gitignore = folder / ".gitignore"
    patterns = read_text(gitignore).splitlines() if gitignore.is_file() else []
    return [*patterns, *PRIVATE_PATTERNS, *GENERATED_PATTERNS]


def with_workspace(task: Task, workspace: str) -> Task:
    """Return the task with a copy of this folder as its workspace, in place of any that it had."""
    if task.kind == "harbor":
        raise UsageError(f"{task.id} is a Harbor task, whose workspace comes from its image: leave out --workspace")
    folder = Path(workspace).resolve()
    if not folder.is_dir():
        raise UsageError(f"--workspace {workspace} is not a folder")

    (step,) = task.steps
    hidden = _list_hidden_paths(task)
    if any(folder.is_relative_to(path) for path in hidden):
        raise UsageError(
            f"--workspace {workspace} is among the tests, the solution or the results: name another folder"
        )
    source = scan_source_folder(folder, [*list_private_patterns(folder), *patterns_hiding(hidden, folder)])
    return with_digest(replace(task, steps=(replace(step, files=(source,)),)))


def _list_hidden_paths(task: Task) -> list[Path]:
    """The agent must not see these, even if they are inside the workspace's folder."""
    (step,) = task.steps
    paths = [task.defaults.output, os.environ.get("TRIALKIT_STORE")]
    if task.kind == "project":
        paths.append(task.path)
    if task.kind == "folder":
        paths.append(str(task.folder / "solution"))
    if step.solution:
        paths.append(step.solution.path)
    if step.verifier:
        paths.extend(tests.path for tests in step.verifier.tests)
    return [Path(path).resolve() for path in paths if path]


def explain_files_left_out(tasks: list[Task]) -> list[str]:
    """Return a note for each folder in which a task's file has no workspace, and has other files beside it."""
    used_paths = {task.folder / name for task in tasks for name in digest_inputs(task)}
    used_paths.update(Path(task.defaults.output) for task in tasks if task.defaults.output)
    used_paths.update([parent for path in used_paths for parent in path.parents])

    lone_files = {task.folder: task for task in tasks if task.kind in ("file", "project") and not task.steps[0].files}
    notes = []
    for folder, task in lone_files.items():
        others = sorted(path.name for path in folder.glob("*") if path not in used_paths and _may_be_input(path))
        if not others:
            continue
        fix = f"add --workspace {shlex.quote(os.path.relpath(folder))}"
        if task.kind == "project":
            fix = f'set workspace = "." in it, or {fix}'
        notes.append(
            f"note: {Path(task.path).name} has no workspace, so the agent will not see the files beside it "
            f"({quote_names(others, _MAX_NAMED_FILES)}). To include them, {fix}"
        )
    return notes


def _may_be_input(path: Path) -> bool:
    return not path.name.startswith(".") and path.name not in ("trialkit.toml", "__pycache__")
