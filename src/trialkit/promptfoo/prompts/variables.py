"""Gives a test's variables their values: reads their files, runs their scripts, and fills in their placeholders."""

import re
from base64 import b64encode
from collections.abc import Collection
from mimetypes import guess_type
from pathlib import Path
from typing import Any

from trialkit.promptfoo.context import LoadContext
from trialkit.promptfoo.documents.files import (
    FILE_PREFIX,
    decode_text,
    find_files,
    is_file_reference,
    read_document,
    read_text,
)
from trialkit.promptfoo.documents.yaml_text import parse_document
from trialkit.promptfoo.js_values import stringify, to_string
from trialkit.promptfoo.positions import ConfigDict, Position
from trialkit.promptfoo.scripts.javascript import JavaScriptFunction
from trialkit.promptfoo.scripts.loading import is_script_reference, load_script
from trialkit.promptfoo.scripts.process import ScriptError
from trialkit.values.json_data import Json

CONVERSATION_VARIABLE = "_conversation"

_IMAGES = (".jpg", ".jpeg", ".png", ".gif", ".bmp", ".webp", ".svg", ".tif", ".tiff", ".ico", ".avif", ".heic")
_RECORDINGS = (".wav", ".mp3", ".ogg", ".aac", ".m4a", ".flac", ".opus", ".mp4", ".webm", ".mov", ".avi", ".mkv")
_YAML = (".yaml", ".yml")
_PLACEHOLDER = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_SUBSTITUTION_PASSES = 5


def check_variables(variables: ConfigDict, context: LoadContext) -> None:
    """Note the files and scripts that cannot be used. They are read again for each trial, to save memory."""
    for name, value in variables.items():
        position = variables.position_of(name)
        if isinstance(value, str) and re.fullmatch(r"package:\S+:\S+", value):
            context.problems.unsupported(position, "a variable from an npm package")
        elif is_file_reference(value) and is_script_reference(value):
            load_script(value, position, context, python_function="get_var")
        elif is_file_reference(value):
            for file in find_files(value, position, context):
                _check_file(file, position, context)


def has_scripts(variables: Json) -> bool:
    return any(is_file_reference(value) and is_script_reference(value) for value in variables.values())


async def load_variables(written: ConfigDict, prompt_template: str, provider: Json, context: LoadContext) -> Json:
    """Return the variables, with the content of each file and the output of each script."""
    variables = dict(written)
    for name, value in written.items():
        if not is_file_reference(value):
            continue
        if not is_script_reference(value):
            variables[name] = _read_file(context.folder / value.removeprefix(FILE_PREFIX))
            continue
        script = load_script(value, written.position_of(name), context, python_function="get_var")
        assert script  # `check_variables` has found it.
        if isinstance(script, JavaScriptFunction):
            variables[name] = _read_output(await script.call(name, prompt_template, variables, provider), value)
        else:
            variables[name] = _read_output(await script.call(name, prompt_template, variables), value).strip()
    return variables


def substitute(variables: Json, from_models: Collection[str]) -> tuple[Json, set[str]]:
    """Fill in each `{{name}}` in the variables that names another.

    `from_models` names those that hold a model's output, and so are not templates. Returns the variables, and the names
    of all those that now hold such text.
    """
    variables = dict(variables)
    untrusted = set(from_models)
    names = [name for name, value in variables.items() if isinstance(value, str) and name not in untrusted]
    for name in names:
        variables[name] = variables[name].removesuffix("\n")
    names = [name for name in names if "{{" in variables[name]]

    # As in promptfoo, each pass fills in only the first placeholder of a variable.
    for _ in range(_SUBSTITUTION_PASSES):
        for name in names:
            match = _PLACEHOLDER.search(variables[name])
            if match is None or match[1] not in variables or name in untrusted:
                continue
            if match[1] in untrusted:
                variables[name] = _PLACEHOLDER.sub(lambda each: _look_up(each, variables), variables[name])
                untrusted.add(name)
            else:
                variables[name] = variables[name].replace(match[0], to_string(variables[match[1]]), 1)
    return variables, untrusted


def _look_up(placeholder: re.Match[str], variables: Json) -> str:
    return to_string(variables.get(placeholder[1], placeholder[0]))


def _check_file(file: Path, position: Position, context: LoadContext) -> None:
    suffix = file.suffix.lower()
    if suffix == ".pdf":
        context.problems.unsupported(position, "reading a PDF file", "Extract its text to a .txt file")
    elif suffix in _IMAGES or suffix in _RECORDINGS or file in context.files:
        context.files.add(file)
    elif suffix in _YAML:
        read_document(file, position, context)
    else:
        read_text(file, position, context)


def _read_file(file: Path) -> str:
    content = file.read_bytes()
    suffix = file.suffix.lower()
    if suffix in _IMAGES:
        media_type = guess_type(file.name)[0] or f"image/{suffix[1:]}"
        return f"data:{media_type};base64,{b64encode(content).decode()}"
    if suffix in _RECORDINGS:
        return b64encode(content).decode()
    if suffix in _YAML:
        return stringify(parse_document(decode_text(content), file).data)
    return decode_text(content).strip()


def _read_output(result: Any, reference: str) -> str:
    if isinstance(result, dict) and result.get("error"):
        raise ScriptError(f"{reference} failed: {result['error']}")
    if not isinstance(result, dict) or not isinstance(result.get("output"), str):
        raise ScriptError(f'{reference} must return {{"output": TEXT}}')
    return str(result["output"])
