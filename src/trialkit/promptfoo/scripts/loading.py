"""Finds the function that a reference such as `file://check.py:is_polite` names."""

import re
import shutil
from pathlib import Path
from typing import Any

from trialkit.evals.parameters import format_path
from trialkit.promptfoo.context import LoadContext
from trialkit.promptfoo.positions import Position
from trialkit.promptfoo.scripts.imports import find_imported_files
from trialkit.promptfoo.scripts.javascript import JavaScriptFunction, require_node
from trialkit.promptfoo.scripts.python import PythonFunction
from trialkit.tracing.bridge import background_loop, wait_on

Script = JavaScriptFunction | PythonFunction
"""`await script.call(*arguments)` takes and returns JSON data. It raises ScriptError if the function fails."""

_REFERENCE = re.compile(r"(?:file://)?(?P<path>.+\.(?P<extension>py|rb|[cm]?[jt]s))(?::(?P<name>[\w$.]+))?", re.I)


def is_script_reference(text: str) -> bool:
    """Return whether the text is a path to a script, with or without `file://` and a function's name."""
    return _REFERENCE.fullmatch(text) is not None


def load_script(
    reference: str, position: Position, context: LoadContext, python_function: str, interpreter: str = ""
) -> Script | None:
    """Return the function that a reference names, or None after noting a problem.

    If the reference names no function, it means `python_function` in Python, and the default export in JavaScript.
    `interpreter` is a provider's `pythonExecutable`.
    """
    match = _REFERENCE.fullmatch(reference)
    if match is None:
        context.problems.add(position, f'"{reference}" must name a JavaScript or Python file')
        return None
    extension = match["extension"].lower()
    if extension == "rb":
        context.problems.unsupported(position, "Ruby")
        return None
    if extension.endswith("ts"):
        context.problems.unsupported(position, "TypeScript", "Compile it to JavaScript")
        return None

    file = (context.folder / match["path"]).resolve()
    if not file.is_file():
        context.problems.add(position, f"{format_path(file)} does not exist")
        return None
    add_script_files(file, context)

    if extension == "py":
        return PythonFunction(file, match["name"] or python_function, find_interpreter(position, context, interpreter))
    require_node(position, context)
    return JavaScriptFunction(file, match["name"] or "")


def add_script_files(script: Path, context: LoadContext) -> None:
    """Add a script, and the modules that it imports, to the config's files. Each script is read only once."""
    if script not in context.script_files:
        context.script_files[script] = find_imported_files(script)
    context.files.update(context.script_files[script])


def find_interpreter(position: Position, context: LoadContext, configured: str = "") -> str:
    """Return the Python that the config or PROMPTFOO_PYTHON names, or "" if neither does."""
    name = configured or context.env.get("PROMPTFOO_PYTHON", "")
    if not name:
        return ""
    found = shutil.which(name) or shutil.which(context.folder / name)
    if found is None:
        context.problems.add(position, f'the Python interpreter "{name}" was not found')
        return ""
    return str(Path(found).absolute())


def call_while_loading(script: Script, *arguments: Any) -> Any:
    """Call a script from code that is not async, such as the reader of a config's tests."""
    return wait_on(background_loop(), script.call(*arguments))
