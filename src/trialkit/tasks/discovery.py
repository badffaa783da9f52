"""Find the tasks that a user's arguments refer to, and read each one in its own format."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from trialkit.errors import UsageError, quote_names
from trialkit.sandbox.initial_files import PRIVATE_PATTERNS
from trialkit.tasks.files import digest_text_files, read_instruction, scan_source_folder
from trialkit.tasks.harbor import read_harbor_task
from trialkit.tasks.project_file import PROJECT_FILE, read_project_file
from trialkit.tasks.task import Step, Task, Verifier, with_digest
from trialkit.tasks.workspaces import with_workspace
from trialkit.values.jsonable import digest, to_jsonable

ErrorHandler = Callable[[Path, UsageError], None]

_README = "README.md"
_INSTRUCTION_FILES = ("instruction.md", "INSTRUCTION.md", "task.md")
_MARKER_FILES = ("task.toml", PROJECT_FILE, *_INSTRUCTION_FILES)
"""Any of these makes a folder a task. A README.md does so only in a folder that contains no other tasks."""
_HARBOR_TEXT_FILES = ("task.toml", "instruction.md", "steps/*/instruction.md")
_MAX_SEARCH_DEPTH = 3
_LOOKS_LIKE_PATH = re.compile(
    r"""
      [!-~]*                      # a single ASCII word
    | \.{0,2}/.*(/|\.md|\.toml)   # starts with /, ./ or ../, and ends like a folder or a task's file
    | [^\s/]+/.*/                 # starts with a folder's name, and ends with a slash
    """,
    re.VERBOSE,
)


def find_tasks(
    targets: Iterable[str | os.PathLike[str]], workspace: str | None = None, on_error: ErrorHandler | None = None
) -> list[Task]:
    """Return the tasks of all the targets, or raise UsageError.

    A target is an instruction written as a sentence, a file, a task's folder, or a folder of tasks. With
    `workspace`, every task starts from a copy of that folder. With `on_error`, a task that cannot be read is passed
    to it, and is left out.
    """
    tasks_by_id: dict[str, Task] = {}
    for target in targets:
        for task in _read_target(target, on_error):
            first = tasks_by_id.setdefault(task.id, task)
            if first.path != task.path:
                raise UsageError(f'{first.path} and {task.path} are both the task "{task.id}": rename one')
    if workspace is not None:
        return [with_workspace(task, workspace) for task in tasks_by_id.values()]
    return list(tasks_by_id.values())


def required_files(task: Task) -> dict[str, tuple[str, ...]]:
    """Return the paths that another machine needs in order to read the same task, each with patterns to exclude."""
    paths = {source.path: source.exclude for source in task.source_folders}
    if task.kind == "file":
        paths[task.path] = ()
    elif task.kind != "sentence":
        paths[str(task.folder)] = PRIVATE_PATTERNS
    return paths


def _read_target(target: str | os.PathLike[str], on_error: ErrorHandler | None) -> list[Task]:
    if os.path.exists(target):  # noqa: PTH110  Path.exists raises an error for a long sentence.
        path = Path(target).resolve()
        task_paths = _find_task_folders(path) if path.is_dir() else [path]
        return list(_read_tasks(task_paths, on_error))

    text = to_jsonable(os.fspath(target)).strip()
    # A mistyped path must not become an instruction, on which money is then spent.
    if not isinstance(target, str) or _LOOKS_LIKE_PATH.fullmatch(text):
        raise UsageError(f'there is no task at "{text}": give a file, a folder, or a sentence in quotes')
    return [with_digest(_task_from_sentence(text))]


def _read_tasks(paths: list[Path], on_error: ErrorHandler | None) -> Iterator[Task]:
    for path in paths:
        try:
            yield with_digest(_read_task(path))
        except UsageError as error:
            if on_error is None:
                raise
            on_error(path, error)


def _task_from_sentence(sentence: str) -> Task:
    first_words = re.findall(r"\w+", sentence[:200].lower())[:5]
    slug = "-".join(first_words)[:40]
    return Task(f"{slug}-{digest(sentence)[:6]}", "sentence", (Step(sentence),))


def _find_task_folders(top: Path) -> list[Path]:
    folders = _search_for_markers(top, _MAX_SEARCH_DEPTH)
    if folders:
        return folders
    if _has_readme(top):
        return [top]
    folders = [folder for folder in _subfolders(top) if _has_readme(folder)]
    if folders:
        return folders
    raise UsageError(f"{top} holds no task: a task's folder has one of {quote_names([*_MARKER_FILES, _README])}")


def _search_for_markers(folder: Path, depth: int) -> list[Path]:
    """Return the folders that have a marker file, along with any of their siblings that have only a README."""
    if any((folder / name).is_file() for name in (*_MARKER_FILES, "tests/test.sh")):
        return [folder]
    if depth == 0:
        return []

    task_folders = []
    found_marker = False
    for subfolder in _subfolders(folder):
        found = _search_for_markers(subfolder, depth - 1)
        if found:
            found_marker = True
            task_folders += found
        elif _has_readme(subfolder):
            task_folders.append(subfolder)
    return task_folders if found_marker else []


def _has_readme(folder: Path) -> bool:
    return (folder / _README).is_file()


def _subfolders(folder: Path) -> list[Path]:
    try:
        subfolders = sorted(path for path in folder.iterdir() if path.is_dir())
    except OSError as error:
        raise UsageError(f"{folder} cannot be read: {error.strerror}") from None
    return [path for path in subfolders if not path.name.startswith((".", "_")) and path.name != "node_modules"]


def _read_task(path: Path) -> Task:
    if path.is_dir():
        if (path / PROJECT_FILE).is_file():
            return read_project_file((path / PROJECT_FILE).resolve())
        if (path / "task.toml").is_file() or (path / "environment/Dockerfile").is_file():
            return _read_harbor_folder(path)
        return _read_plain_folder(path)

    if path.name == "task.toml":
        return _read_harbor_folder(path.parent)
    if path.suffix == ".toml":
        return read_project_file(path)
    step = Step(read_instruction(path))
    return Task(path.stem, "file", (step,), str(path), text_digests=digest_text_files(path.parent, [path]))


def _read_harbor_folder(folder: Path) -> Task:
    task = read_harbor_task(folder)
    text_files = [file for pattern in _HARBOR_TEXT_FILES for file in sorted(folder.glob(pattern))]
    return replace(task, text_digests=digest_text_files(folder, text_files))


def _read_plain_folder(folder: Path) -> Task:
    """Read a folder that is itself the workspace. Its tests and solution are kept from the agent."""
    workspace_exclude = [*PRIVATE_PATTERNS, "/solution"]
    verifier = None
    if (folder / "tests/test.sh").is_file():
        verifier = Verifier(tests=(scan_source_folder(folder / "tests", PRIVATE_PATTERNS),))
        workspace_exclude.append("/tests")
    solution = None
    if (folder / "solution/solve.sh").is_file():
        solution = scan_source_folder(folder / "solution", PRIVATE_PATTERNS)

    instruction_file = _instruction_file(folder)
    step = Step(
        read_instruction(instruction_file),
        files=(scan_source_folder(folder, workspace_exclude),),
        verifier=verifier,
        solution=solution,
    )
    return Task(folder.name, "folder", (step,), str(folder), text_digests=digest_text_files(folder, [instruction_file]))


def _instruction_file(folder: Path) -> Path:
    for name in (*_INSTRUCTION_FILES, _README):
        if (folder / name).is_file():
            return folder / name
    return folder / _INSTRUCTION_FILES[0]  # Reading it will report that it is missing.
