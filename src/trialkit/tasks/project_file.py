"""Read a project file (bench.toml), which describes one task and how to benchmark it."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

from msgspec import Meta, to_builtins
from msgspec.structs import replace

from trialkit.errors import UsageError
from trialkit.sandbox.initial_files import PRIVATE_PATTERNS
from trialkit.tasks.files import (
    digest_text_files,
    patterns_hiding,
    read_instruction,
    read_text,
    read_toml,
    scan_source_folder,
)
from trialkit.tasks.inputs import HashMismatch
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
from trialkit.values.jsonable import digest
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
    extensions: tuple[NonBlank, ...] | NonBlank = ()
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


class _PromptFiles(NamedTuple):
    """The files from which a task's instruction is built."""

    instruction: Path | None
    """None if the project file holds the instruction's text itself."""
    template: Path | None
    extensions: list[Path]


def read_project_file(file: Path) -> Task:
    """Return the task that a project file describes, or raise UsageError."""
    config = read_toml(file, _ProjectConfig)
    output = str(_resolve_path(file, "output", config.output)) if config.output else None
    prompt_files = _find_prompt_files(file, config)
    step = _read_step(file, config, _build_instruction(config, prompt_files), output)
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
        text_digests=_digest_text_inputs(file, config, prompt_files),
    )
    task = with_digest(task)
    if config.expected_hash is not None and config.expected_hash != task.digest:
        raise HashMismatch(task, config.expected_hash)
    return task


def _digest_text_inputs(file: Path, config: _ProjectConfig, prompt_files: _PromptFiles) -> dict[str, str]:
    paths = [prompt_files.instruction, prompt_files.template, *prompt_files.extensions]
    digests = digest_text_files(file.parent, [path for path in paths if path])
    # These keys are not part of the task's digest, so an edit to them must not be blamed for a mismatch.
    essentials = replace(
        config,
        id=None,
        version="",
        expected_hash=None,
        models=(),
        efforts=(),
        repeats=None,
        limits=Limits(),
        output=None,
    )
    return digests | {file.name: digest(to_builtins(essentials))}


def _read_step(file: Path, config: _ProjectConfig, instruction: str, output: str | None) -> Step:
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
        instruction,
        files=(workspace,) if workspace else (),
        setup=config.setup,
        verifier=verifier,
        solution=solution,
    )


def _build_instruction(config: _ProjectConfig, files: _PromptFiles) -> str:
    """Put the instruction into its template, and append the extensions."""
    instruction = read_instruction(files.instruction) if files.instruction else (config.instruction or "").strip()
    parts = [instruction]
    if files.template:
        template = read_text(files.template)
        if _INSTRUCTION_PLACEHOLDER in template:
            parts = [template.replace(_INSTRUCTION_PLACEHOLDER, instruction)]
        else:
            parts = [template, instruction]
    parts.extend(read_text(extension) for extension in files.extensions)
    return "\n\n".join(part.strip() for part in parts if part.strip())


def _find_prompt_files(file: Path, config: _ProjectConfig) -> _PromptFiles:
    instruction = _find_instruction_file(file, config)
    template = _resolve_path(file, "template", config.template) if config.template else None
    entries = [config.extensions] if isinstance(config.extensions, str) else config.extensions
    extensions: list[Path] = []
    for entry in entries:
        path = _resolve_path(file, "extensions", entry)
        is_glob = re.search(r"[*?[]", entry) and not path.exists()
        if path.is_dir() or is_glob:
            already_used = {file, instruction, template, *extensions}
            extensions.extend(match for match in _expand_extensions(file, entry, path) if match not in already_used)
        else:
            extensions.append(path)
    return _PromptFiles(instruction, template, extensions)


def _expand_extensions(file: Path, entry: str, path: Path) -> list[Path]:
    """Return the files in a folder and its subfolders, or those that match a glob, in name order.

    `path` is what `entry` resolves to. Hidden files are left out, as they are by a shell.
    """
    pattern = path.relative_to(file.parent).as_posix()
    if path.is_dir():
        pattern = f"{glob.escape(pattern)}/**"
    names = sorted(glob.glob(pattern, root_dir=file.parent, recursive=True), key=Path)  # noqa: PTH207
    matches = [_resolve_path(file, "extensions", name) for name in names if (file.parent / name).is_file()]
    if not matches:
        raise UsageError(f'{file}: extensions has "{entry}", which matches no file: correct it, or remove it')
    return matches


def _find_instruction_file(file: Path, config: _ProjectConfig) -> Path | None:
    if config.instruction_file and not config.instruction:
        return _resolve_path(file, "instruction_file", config.instruction_file)
    if config.instruction and not config.instruction_file:
        is_file_name = re.fullmatch(r"\S+\.(md|txt)", config.instruction)
        return _resolve_path(file, "instruction", config.instruction) if is_file_name else None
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

    return scan_source_folder(folder, [*PRIVATE_PATTERNS, *patterns_hiding(hidden, folder)])


def _read_build_context(file: Path, dockerfile: str | None) -> SourceFolder | None:
    if dockerfile is None:
        return None
    path = _resolve_path(file, "dockerfile", dockerfile)
    if path.name != "Dockerfile" or not path.is_file() or path.parent == file.parent:
        raise UsageError(
            f'{file}: dockerfile must name a Dockerfile in a folder of its own, such as "environment/Dockerfile"'
        )
    return scan_source_folder(path.parent, PRIVATE_PATTERNS)
