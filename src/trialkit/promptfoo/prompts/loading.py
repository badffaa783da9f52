"""Reads the prompts of a config: text, files of text or of chat messages, and functions."""

import asyncio
import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from trialkit.promptfoo.context import LoadContext
from trialkit.promptfoo.documents.errors import DocumentError
from trialkit.promptfoo.documents.files import (
    DOCUMENT_SUFFIXES,
    FILE_PREFIX,
    find_files,
    is_file_reference,
    load_references,
    match_files,
    read_csv,
    read_text,
    relative_name,
)
from trialkit.promptfoo.documents.yaml_text import parse_document
from trialkit.promptfoo.js_values import parse_json, stringify
from trialkit.promptfoo.positions import ConfigDict, Position, list_items
from trialkit.promptfoo.prompts.rendering import check_prompt
from trialkit.promptfoo.scripts.loading import add_script_files, find_interpreter, is_script_reference, load_script
from trialkit.promptfoo.scripts.process import ScriptError
from trialkit.system.environment import copy_environment

_KEY_TYPES: dict[str, tuple[type, ...]] = {"id": (str,), "raw": (str,), "label": (str, int, float), "config": (dict,)}
_SERVICES = ("portkey://", "langfuse://", "helicone://", "exec:")
_PATH = re.compile(r"[^\s{}]+\.(txt|md|j2|jsonl?|ya?ml|csv|py|[cm]?[jt]s|sh)(:[\w$.]+)?")


class PromptFunction(Protocol):
    """A script that builds a prompt."""

    async def call(self, *arguments: Any) -> Any: ...


@dataclass(frozen=True)
class Prompt:
    """One prompt."""

    name: str
    """Its label on the eval's axis. This stays the same when the text is edited, so that two versions are compared."""
    label: str
    """What promptfoo calls it, which may be its whole text. A test's `prompts` may select it by this."""
    id: str
    template: str
    """For a function, the source of its file."""
    config: ConfigDict
    position: Position
    function: PromptFunction | None = None


@dataclass(frozen=True)
class _PythonProgram:
    """A Python file that is run with the context as its argument, and prints the prompt."""

    interpreter: str
    file: Path

    async def call(self, *arguments: Any) -> str:
        pipe = asyncio.subprocess.PIPE
        command = [self.interpreter, "-X", "utf8", str(self.file), stringify(arguments[0])]
        process = await asyncio.create_subprocess_exec(*command, env=copy_environment(), stdout=pipe, stderr=pipe)
        try:
            output, errors = await process.communicate()
        finally:
            if process.returncode is None:
                process.kill()
        if process.returncode or not output:
            raise ScriptError(f"{self.file.name} printed no prompt. {errors.decode(errors='replace')[-500:]}".strip())
        return output.decode(errors="replace").replace("\r\n", "\n").removesuffix("\n")


def load_prompts(written: Any, position: Position, context: LoadContext) -> list[Prompt]:
    """Return the prompts. Without any, each test's variable "prompt" is sent."""
    entries = list_items(written or "{{prompt}}", position)
    if isinstance(written, ConfigDict) and written:  # It maps each prompt to its label.
        entries = []
        for raw, label in written.items():
            entry = ConfigDict(written.position_of(raw), {"raw": raw, "label": label})
            entries.append((entry, entry.position))

    prompts: list[Prompt] = []
    for number, (entry, entry_position) in enumerate(entries, start=1):
        prompts += _load_entry(entry, f"prompt-{number}", entry_position, context)
    for prompt in prompts:
        if prompt.function is None:
            check_prompt(prompt.template, prompt.position, context.problems)
    return prompts


def _load_entry(entry: Any, default_name: str, position: Position, context: LoadContext) -> list[Prompt]:
    fields = ConfigDict(position, entry if isinstance(entry, ConfigDict) else {"raw": entry})
    context.problems.drop_wrong_types(fields, _KEY_TYPES)
    raw = fields.get("raw") or fields.get("id")
    if not raw:
        advice = "Put chat messages in a JSON or YAML file, and name it with file://"
        context.problems.add(position, f'a prompt is text, or a mapping with "raw" or "id". {advice}')
        return []
    context.problems.check_keys(fields, [*_KEY_TYPES, "display", "description", "name"], "a prompt")
    if raw.startswith(_SERVICES):
        context.problems.unsupported(position, f'a prompt from "{raw.partition(":")[0]}"')
        return []

    label = str(fields.get("label", ""))
    prompt = Prompt(label, label, fields.get("id", ""), raw, fields.get("config") or ConfigDict(position), position)
    is_bare_path = _PATH.fullmatch(raw) or (re.fullmatch(r"\S+/\S+", raw) and match_files(raw, context.folder))
    if is_file_reference(raw) or is_bare_path:
        return _load_files(prompt, context)
    own_id = fields.get("id") if "raw" in fields else None
    return [replace(prompt, name=label or own_id or default_name, label=label or raw)]


def _load_files(entry: Prompt, context: LoadContext) -> list[Prompt]:
    """`entry.template` is a path or a glob, which may end with the name of a function."""
    path = entry.template.removeprefix(FILE_PREFIX)
    function_suffix = ""
    if is_script_reference(path) and (match := re.search(r":[\w$.]+$", path)):
        function_suffix = match[0]
    files = find_files(entry.template.removesuffix(function_suffix), entry.position, context)

    prompts = []
    for file in files:
        file_name = relative_name(file, context.folder) + function_suffix
        name = entry.name or file_name
        if entry.name and len(files) > 1:
            name = f"{entry.name}: {file_name}"
        if is_script_reference(file_name):
            function = _load_function(file, function_suffix, entry.position, context)
            source = read_text(file, entry.position, context) or ""
            if function:
                prompts.append(replace(entry, name=name, label=name, template=source, function=function))
            continue

        texts = _read_texts(file, entry.position, context)
        for number, (text, line) in enumerate(texts, start=1):
            own_name = name if number == 1 else f"{name}#{number}"
            label = f"{name}: {text}" if len(texts) > 1 or not entry.label else name
            prompts.append(replace(entry, name=own_name, label=label, template=text, position=Position(file, line)))
    return prompts


def _load_function(file: Path, function_suffix: str, position: Position, context: LoadContext) -> PromptFunction | None:
    if file.suffix == ".py" and not function_suffix:
        add_script_files(file, context)
        return _PythonProgram(find_interpreter(position, context) or sys.executable, file)
    return load_script(f"{file}{function_suffix}", position, context, python_function="")


def _read_texts(file: Path, position: Position, context: LoadContext) -> list[tuple[str, int]]:
    """Return each prompt in a file, with the line that it starts on."""
    text = read_text(file, position, context)
    if text is None:
        return []
    if file.suffix == ".txt":
        texts = _split_text(text, context.env.get("PROMPTFOO_PROMPT_SEPARATOR") or "---")
    elif file.suffix == ".csv":
        texts = [(row.get("prompt", "").strip(), row.position.line) for row in read_csv(file, position, context)]
    elif file.suffix == ".jsonl":
        texts = [(line, number) for number, line in enumerate(re.split(r"\r?\n", text), start=1)]
    elif file.suffix in DOCUMENT_SUFFIXES:
        texts = [(_to_json(text, file, context), 1)]
    elif file.suffix in (".md", ".j2"):
        texts = [(text, 1)]
    else:
        context.problems.unsupported(position, f"a prompt in {file.name}", "Use .txt, .md, .j2, .json or .yaml")
        return []

    texts = [(text, line) for text, line in texts if text.strip()]
    if not texts:
        advice = '. It needs a column named "prompt"' if file.suffix == ".csv" else ""
        context.problems.add(position, f"{file.name} holds no prompt{advice}")
    return texts


def _split_text(text: str, separator: str) -> list[tuple[str, int]]:
    sections: list[tuple[list[str], int]] = [([], 1)]
    for number, line in enumerate(re.split(r"\r?\n", text), start=1):
        if line.strip() == separator:
            sections.append(([], number + 1))
        else:
            sections[-1][0].append(line)
    return [("\n".join(lines).strip(), start) for lines, start in sections]


def _to_json(text: str, file: Path, context: LoadContext) -> str:
    """A file that does not parse may be a template which does once it is rendered."""
    try:
        if file.suffix == ".json":
            parse_json(text)
        data = parse_document(text, file).data
    except (DocumentError, ValueError):
        return text
    if data is None:
        return ""
    return stringify(load_references(data, Position(file, 1), context))
