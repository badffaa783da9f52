"""Decide whether something that the tests lack is what the task asks the agent to provide.

Tests fail on an untouched workspace both if pytest is missing and if the module to be written is missing. With no
reference solution, only the task's own words can tell the two apart.
"""

import re
from collections.abc import Iterable

from trialkit.sandbox.tree import FileTree
from trialkit.tasks.files import read_source_folder
from trialkit.tasks.symptoms import TEST_RUNNERS, Symptom, is_common_tool, without_version
from trialkit.tasks.task import SourceFolder, Task, Verifier

_LIBRARY_NAMES = """
    numpy pandas scipy sklearn torch tensorflow matplotlib PIL cv2 yaml requests httpx aiohttp flask fastapi django
    pydantic sqlalchemy bs4 lxml hypothesis mock freezegun jsonschema dateutil networkx sympy chai supertest
"""
_COMMON_LIBRARIES = set(_LIBRARY_NAMES.split())
_USUAL_NAMES_OF_WORK = {"solution", "answer", "main", "app", "src"}
# A list after a colon belongs to the sentence before it, and so does "Install it".
_SENTENCE_END = re.compile(r"(?:[.!?;]\s|(?<!:)\n\n)(?![^.]{0,40}install (?:it|them)\b)", re.I)
# This leaves out "is installed", "is available" and "do not install".
_ASKS_TO_INSTALL = re.compile(
    r"(?<!not )(?<!n't )(?<!never )\b(?:(?:re)?install|set up|from source|on (?:the )?\W?PATH"
    r"|(?:must|should|make|ensure)\b.{0,60}\b(?:installed|available))\b",
    re.I,
)
_ASKS_TO_MEND_DEPENDENCIES = re.compile(
    r"\b(?:install|fix|repair|remove|replace)\b[^.]{0,80}\b(?:dependenc|requirements|environment|packages|imports?\b)",
    re.I,
)
_DEPENDENCY_LISTS = re.compile(r"requirements|Dockerfile|package(-lock)?\.json|\.lock$|pyproject\.toml|(^|/)\.git/")
_MAX_SEARCHED_FILE_BYTES = 200_000


def is_expected_work(symptom: Symptom, task: Task, verifier: Verifier, *, separate: bool) -> bool:
    """Whether the agent is meant to provide what is missing. `separate` says that the tests get a fresh sandbox."""
    if symptom.kind in ("install", "test file") or symptom.name.startswith("-"):
        return False
    instructions = "\n\n".join(step.instruction for step in task.steps)
    name = symptom.name
    if symptom.kind == "module":
        name = re.split(r"[./]", name.lstrip("@"))[0]

    if is_common_tool(name) or name in _COMMON_LIBRARIES:
        # Instructions name these in passing, as in "make pytest pass", so it takes a request to install them.
        if separate and symptom.kind == "command":
            return False
        if name not in TEST_RUNNERS and _ASKS_TO_MEND_DEPENDENCIES.search(instructions):
            return True
        return _asks_to_install(instructions, without_version(name))

    if separate and symptom.kind == "command" and (verifier.command or "").split()[:1] == [name]:
        return False  # Nothing that the agent does can put a program on a fresh sandbox's PATH.
    if name in _USUAL_NAMES_OF_WORK or mentions(instructions, name) or _ASKS_TO_MEND_DEPENDENCIES.search(instructions):
        return True
    return mentions(_read_starting_files(task), name)


def mentions(text: str, name: str) -> bool:
    """Whether the name is a word of the text. A package may be written with hyphens, and its module without."""
    pattern = re.escape(name.replace("-", "_"))
    return re.search(rf"(?<!\w){pattern}(?!\w)", text.replace("-", "_"), re.I) is not None


def read_tests(verifier: Verifier) -> str:
    """Return the text of a verifier's command and files."""
    return join_tests(verifier, map(read_source_folder, verifier.tests))


def join_tests(verifier: Verifier, trees: Iterable[FileTree]) -> str:
    """Return the same text as `read_tests`, from folders that have already been read."""
    texts = [verifier.command or ""]
    for tree in trees:
        texts += _decode_texts(tree).values()
    return "\n".join(texts)


def _asks_to_install(instructions: str, name: str) -> bool:
    for sentence in _SENTENCE_END.split(instructions):
        if _ASKS_TO_INSTALL.search(sentence) and (mentions(sentence, name) or mentions(sentence, f"{name}3")):
            return True
    return False


def _read_starting_files(task: Task) -> str:
    """Return the names and text of the files that the agent can read, such as a specification."""
    sources = [source for step in task.steps for source in step.files]
    if task.environment.context:
        sources.append(task.environment.context)
    texts = []
    for source in sources:
        for path, text in read_texts(source).items():
            if not _DEPENDENCY_LISTS.search(path):
                texts += [path, text]
    return "\n".join(texts)


def read_texts(source: SourceFolder) -> dict[str, str]:
    return _decode_texts(read_source_folder(source))


def _decode_texts(tree: FileTree) -> dict[str, str]:
    """Return the text of a folder's files, by their paths. Large files are left out."""
    texts = {}
    for path, entry in tree.items():
        if entry.kind == "file" and entry.size <= _MAX_SEARCHED_FILE_BYTES:
            texts[path] = entry.data.decode(errors="replace")
    return texts
