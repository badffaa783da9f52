"""Read a project file (bench.toml), which describes one task and how to benchmark it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from trialkit.errors import UsageError
from trialkit.sandbox.initial_files import PRIVATE_PATTERNS
from trialkit.tasks.files import read_instruction, read_text, read_toml, scan_source_folder
from trialkit.tasks.task import (
    BenchDefaults,
    Environment,
    Limits,
    PositiveInt,
    Seconds,
    SourceFolder,
    Step,
    Task,
    Verifier,
    with_digest,
)
from trialkit.values.record import Record

PROJECT_FILE = "bench.toml"
_INSTRUCTION_PLACEHOLDER = "{{instruction}}"

NonBlank = Annotated[str, Meta(pattern=r"\S")]


class _ProjectConfig(Record, kw_only=True, forbid_unknown_fields=True):
    """The keys of a project file. Paths are relative to the file's folder."""

    id: NonBlank | None = None
    version: str | int | float = ""
    instruction: NonBlank | None = None
    instruction_file: NonBlank | None = None
    template: NonBlank | None = None
    extensions: tuple[NonBlank, ...] = ()
    workspace: NonBlank | None = None
    dockerfile: NonBlank | None = None
    env: dict[str, str] = {}
    setup: NonBlank | None = None
    tests: NonBlank | None = None
    verify: NonBlank | None = None
    verify_timeout: Seconds = 600
    solution: NonBlank | None = None
    protect: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    expected_hash: str | None = None
    models: tuple[NonBlank, ...] = ()
    efforts: tuple[NonBlank, ...] = ()
    repeats: PositiveInt | None = None
    limits: Limits = Limits()
    output: NonBlank | None = None


def read_project_file(file: Path) -> Task:
    """Return the task that a project file describes, or raise UsageError."""
    config = read_toml(file, _ProjectConfig)
    output = str(_resolve_path(file, "output", config.output)) if config.output else None
    step = _read_step(file, config, output)
    default_id = file.parent.name if file.name == PROJECT_FILE else file.stem
    task = Task(
        id=config.id or default_id,
        kind="project",
        steps=(step,),
        path=str(file),
        version=str(config.version),
        environment=Environment(context=_read_build_context(file, config.dockerfile), env=config.env),
        protect=config.protect,
        exclude=config.exclude,
        defaults=BenchDefaults(config.models, config.efforts, config.repeats, config.limits, output),
    )
    actual_hash = with_digest(task).digest
    if config.expected_hash is not None and config.expected_hash != actual_hash:
        raise UsageError(
            f'{file}: its inputs hash to "{actual_hash}", not "{config.expected_hash}". '
            "Undo the change, or set expected_hash to the new one"
        )
    return task


def _read_step(file: Path, config: _ProjectConfig, output: str | None) -> Step:
    tests = _read_folder(file, "tests", config.tests)
    solution = _read_folder(file, "solution", config.solution)
    if tests and not config.verify and not Path(tests.path, "test.sh").is_file():
        raise UsageError(f"{file}: {tests.path}/test.sh is missing: write it, or set `verify` to a command")
    if solution and not Path(solution.path, "solve.sh").is_file():
        raise UsageError(f"{file}: {solution.path}/solve.sh is missing: write it")

    # The agent must not see these, even if they are inside the workspace's folder.
    hidden = [file]
    if output:
        hidden.append(Path(output))
    hidden += [Path(folder.path) for folder in (tests, solution) if folder]
    workspace = _read_folder(file, "workspace", config.workspace, hidden)

    verifier = None
    if tests or config.verify:
        verifier = Verifier(tests=(tests,) if tests else (), command=config.verify, timeout=config.verify_timeout)
    return Step(
        _build_instruction(file, config),
        files=(workspace,) if workspace else (),
        setup=config.setup,
        verifier=verifier,
        solution=solution,
    )


def _build_instruction(file: Path, config: _ProjectConfig) -> str:
    """Put the instruction into its template, and append the extensions."""
    instruction = _read_instruction_text(file, config)
    parts = [instruction]
    if config.template:
        template = read_text(_resolve_path(file, "template", config.template))
        if _INSTRUCTION_PLACEHOLDER in template:
            parts = [template.replace(_INSTRUCTION_PLACEHOLDER, instruction)]
        else:
            parts = [template, instruction]
    for name in config.extensions:
        parts.append(read_text(_resolve_path(file, "extensions", name)))
    return "\n\n".join(part.strip() for part in parts if part.strip())


def _read_instruction_text(file: Path, config: _ProjectConfig) -> str:
    if config.instruction_file and not config.instruction:
        return read_instruction(_resolve_path(file, "instruction_file", config.instruction_file))
    if config.instruction and not config.instruction_file:
        is_file_name = re.fullmatch(r"\S+\.(md|txt)", config.instruction)
        if is_file_name:
            return read_instruction(_resolve_path(file, "instruction", config.instruction))
        return config.instruction.strip()
    raise UsageError(f"{file}: set either `instruction`, the text, or `instruction_file`")


def _resolve_path(file: Path, key: str, value: str) -> Path:
    """Return the path that the setting `key = value` names. It must be inside the project's folder."""
    if "\0" not in value:
        path = (file.parent / value.replace("\\", "/")).resolve()
        if path.is_relative_to(file.parent):
            return path
    raise UsageError(f'{file}: {key} = "{value}" leaves the project\'s folder: move it inside')


def _read_folder(file: Path, key: str, value: str | None, hidden: Sequence[Path] = ()) -> SourceFolder | None:
    """Return the folder that the setting `key = value` names, without the `hidden` paths inside it."""
    if value is None:
        return None
    folder = _resolve_path(file, key, value)
    if not folder.is_dir():
        raise UsageError(f'{file}: {key} = "{value}" is not a folder')
    if folder in hidden:
        raise UsageError(f"{file}: the {key} cannot also be the folder of the tests, the solution or the output")

    exclude = list(PRIVATE_PATTERNS)
    for path in hidden:
        if path.is_relative_to(folder):
            exclude.append(_literal_pattern(path.relative_to(folder)))
    return scan_source_folder(folder, exclude)


def _literal_pattern(relative_path: Path) -> str:
    """Return a gitignore pattern that matches exactly this path."""
    escaped = re.sub(r"([][*?\\ ])", r"\\\1", str(relative_path))
    return f"/{escaped}"


def _read_build_context(file: Path, dockerfile: str | None) -> SourceFolder | None:
    if dockerfile is None:
        return None
    path = _resolve_path(file, "dockerfile", dockerfile)
    if path.name != "Dockerfile" or not path.is_file() or path.parent == file.parent:
        raise UsageError(
            f'{file}: dockerfile must name a Dockerfile in a folder of its own, such as "environment/Dockerfile"'
        )
    return scan_source_folder(path.parent, PRIVATE_PATTERNS)
