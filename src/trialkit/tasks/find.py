"""From what a user types to tasks."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from trialkit.core.errors import UsageError, listing
from trialkit.core.values import digest, plain
from trialkit.sandbox.files import PRIVATE
from trialkit.tasks.harbor import read_harbor
from trialkit.tasks.inputs import read_instruction, source
from trialkit.tasks.project import PROJECT_FILE, read_project
from trialkit.tasks.task import Step, Task, Verifier, sealed

INSTRUCTIONS = ("instruction.md", "INSTRUCTION.md", "task.md", "README.md")
_MARKS = ("task.toml", PROJECT_FILE, *INSTRUCTIONS[:-1])
_DEEPEST = 3


def find_tasks(given: Iterable[str | os.PathLike[str]]) -> list[Task]:
    """Each of `given` is a sentence, a file, a task's folder or a folder of tasks. What is wrong raises UsageError."""
    found: dict[str, Task] = {}
    for task in (task for each in given for task in _tasks(each)):
        if (other := found.setdefault(task.id, task)).path != task.path:
            raise UsageError(f'{other.path} and {task.path} are both the task "{task.id}": rename one')
    return list(found.values())


def files_of(task: Task) -> dict[str, tuple[str, ...]]:
    """What another machine needs in order to find the same task: paths, each with the patterns to leave out."""
    if task.kind in ("sentence", "file"):
        return {task.path: ()} if task.path else {}
    verifiers = [step.verifier for step in task.steps if step.verifier]
    environments = [task.environment, *(verifier.environment for verifier in verifiers)]
    sources = [each for step in task.steps for each in (*step.files, step.solution)]
    sources += [each for verifier in verifiers for each in verifier.tests]
    sources += [environment.context for environment in environments if environment]
    return {each.path: each.exclude for each in sources if each} | {str(task.folder): PRIVATE}


def _tasks(given: str | os.PathLike[str]) -> list[Task]:
    if os.path.exists(given):  # noqa: PTH110  Path.exists raises for a long sentence.
        path = Path(given).resolve()
        return [sealed(_read(each)) for each in (_folders(path) if path.is_dir() else [path])]
    text = plain(os.fspath(given)).strip()
    # A mistyped path must not become an instruction, on which money is then spent.
    if not isinstance(given, str) or re.fullmatch(r"[!-~]*|\.{0,2}/.*(/|\.md|\.toml)|[^\s/]+/.*/", text):
        raise UsageError(f'there is no task at "{text}": give a file, a folder, or a sentence in quotes')
    words = "-".join(re.findall(r"\w+", text[:200].lower())[:5])[:40]
    return [sealed(Task(f"{words}-{digest(text)[:6]}", "sentence", (Step(text),)))]


def _folders(top: Path) -> list[Path]:
    """A README.md makes a task only of a folder that holds no other tasks."""
    if found := _marked(top, _DEEPEST):
        return found
    if (top / "README.md").is_file():
        return [top]
    if found := [folder for folder in _children(top) if (folder / "README.md").is_file()]:
        return found
    raise UsageError(f"{top} holds no task: a task's folder has one of {listing([*_MARKS, 'README.md'])}")


def _marked(folder: Path, depth: int) -> list[Path]:
    if any((folder / name).is_file() for name in _MARKS) or (folder / "tests/test.sh").is_file():
        return [folder]
    below = {child: _marked(child, depth - 1) for child in _children(folder)} if depth else {}
    if not any(below.values()):
        return []
    return [path for child, found in below.items() for path in found or [child] * (child / "README.md").is_file()]


def _children(folder: Path) -> list[Path]:
    try:
        inner = sorted(path for path in folder.iterdir() if path.is_dir())
    except OSError as error:
        raise UsageError(f"{folder} cannot be read: {error.strerror}") from None
    return [path for path in inner if not path.name.startswith((".", "_")) and path.name != "node_modules"]


def _read(path: Path) -> Task:
    if not path.is_dir():
        if path.name == "task.toml":
            return read_harbor(path.parent)
        if path.suffix == ".toml":
            return read_project(path)
        return Task(path.stem, "file", (Step(read_instruction(path)),), str(path))
    if (path / PROJECT_FILE).is_file():
        return read_project((path / PROJECT_FILE).resolve())
    if (path / "task.toml").is_file() or (path / "environment/Dockerfile").is_file():
        return read_harbor(path)
    return _plain_folder(path)


def _plain_folder(folder: Path) -> Task:
    name = next((name for name in INSTRUCTIONS if (folder / name).is_file()), INSTRUCTIONS[0])
    tests = source(folder / "tests", PRIVATE) if (folder / "tests/test.sh").is_file() else None
    solution = source(folder / "solution", PRIVATE) if (folder / "solution/solve.sh").is_file() else None
    step = Step(
        read_instruction(folder / name),
        files=(source(folder, [*PRIVATE, "/solution", *(["/tests"] if tests else [])]),),
        verifier=Verifier((tests,)) if tests else None,
        solution=solution,
    )
    return Task(folder.name, "folder", (step,), str(folder))
