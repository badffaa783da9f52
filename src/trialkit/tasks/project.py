"""A project file: one task, and how to benchmark it."""

import re
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from trialkit.core.errors import UsageError
from trialkit.core.record import Record
from trialkit.sandbox.files import PRIVATE
from trialkit.tasks.inputs import read_instruction, read_text, read_toml, source
from trialkit.tasks.task import Count, Defaults, Environment, Limits, Seconds, Source, Step, Task, Verifier, sealed

PROJECT_FILE = "bench.toml"
_PLACEHOLDER = "{{instruction}}"

Text = Annotated[str, Meta(pattern=r"\S")]


class _Project(Record, kw_only=True, forbid_unknown_fields=True):
    id: Text | None = None
    version: str | int | float = ""
    instruction: Text | None = None
    instruction_file: Text | None = None
    template: Text | None = None
    extensions: tuple[Text, ...] = ()
    workspace: Text | None = None
    dockerfile: Text | None = None
    env: dict[str, str] = {}
    setup: Text | None = None
    tests: Text | None = None
    verify: Text | None = None
    verify_timeout: Seconds = 600
    solution: Text | None = None
    protect: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    expected_hash: str | None = None
    models: tuple[Text, ...] = ()
    efforts: tuple[Text, ...] = ()
    repeats: Count | None = None
    limits: Limits = Limits()
    output: Text | None = None


def read_project(file: Path) -> Task:
    given = read_toml(file, _Project)
    tests, solution = _folder(file, "tests", given.tests), _folder(file, "solution", given.solution)
    for folder, script in ((None if given.verify else tests, "test.sh"), (solution, "solve.sh")):
        if folder and not Path(folder.path, script).is_file():
            other = ", or set `verify` to a command" if script == "test.sh" else ""
            raise UsageError(f"{file}: {folder.path}/{script} is missing: write it{other}")
    output = _inside(file, "output", given.output) if given.output else None
    private = [file, output, *(Path(folder.path) for folder in (tests, solution) if folder)]
    workspace = _folder(file, "workspace", given.workspace, *filter(None, private))
    verifier = Verifier((tests,) if tests else (), given.verify, timeout=given.verify_timeout)
    step = Step(
        _instruction(file, given),
        files=(workspace,) if workspace else (),
        setup=given.setup,
        verifier=verifier if tests or given.verify else None,
        solution=solution,
    )
    task = Task(
        given.id or (file.parent.name if file.name == PROJECT_FILE else file.stem),
        "project",
        (step,),
        str(file),
        str(given.version),
        environment=Environment(_context(file, given.dockerfile), env=given.env),
        protect=given.protect,
        exclude=given.exclude,
        defaults=Defaults(given.models, given.efforts, given.repeats, given.limits, str(output) if output else None),
    )
    if given.expected_hash not in (None, found := sealed(task).digest):
        message = f'its inputs hash to "{found}", not "{given.expected_hash}"'
        raise UsageError(f"{file}: {message}. Undo the change, or set expected_hash to the new one")
    return task


def _instruction(file: Path, given: _Project) -> str:
    if bool(given.instruction) == bool(given.instruction_file):
        raise UsageError(f"{file}: set either `instruction`, the text, or `instruction_file`")
    text = given.instruction or read_instruction(_inside(file, "instruction_file", given.instruction_file or ""))
    if given.instruction and re.fullmatch(r"\S+\.(md|txt)", text):
        text = read_instruction(_inside(file, "instruction", text))
    parts = [text.strip()]
    if given.template:
        template = read_text(_inside(file, "template", given.template))
        parts = [template.replace(_PLACEHOLDER, parts[0])] if _PLACEHOLDER in template else [template, *parts]
    parts += [read_text(_inside(file, "extensions", name)) for name in given.extensions]
    return "\n\n".join(filter(None, (part.strip() for part in parts)))


def _inside(file: Path, key: str, name: str) -> Path:
    if "\0" in name or not (path := (file.parent / name.replace("\\", "/")).resolve()).is_relative_to(file.parent):
        raise UsageError(f'{file}: {key} = "{name}" leaves the project\'s folder: move it inside')
    return path


def _folder(file: Path, key: str, name: str | None, *private: Path) -> Source | None:
    if name is None:
        return None
    if not (path := _inside(file, key, name)).is_dir():
        raise UsageError(f'{file}: {key} = "{name}" is not a folder')
    if path in private:
        raise UsageError(f"{file}: the {key} cannot also be the folder of the tests, the solution or the output")
    inner = [str(each.relative_to(path)) for each in private if each.is_relative_to(path)]
    return source(path, [*PRIVATE, *("/" + re.sub(r"([][*?\\ ])", r"\\\1", each) for each in inner)])


def _context(file: Path, name: str | None) -> Source | None:
    if name is None:
        return None
    path = _inside(file, "dockerfile", name)
    if path.name != "Dockerfile" or not path.is_file() or path.parent == file.parent:
        raise UsageError(f'{file}: dockerfile names a Dockerfile in a folder of its own, as "environment/Dockerfile"')
    return source(path.parent, PRIVATE)
