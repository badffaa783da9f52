"""Lists a project's evals by reading its files. No code is run, so the dashboard can show evals that never ran."""

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from trialkit.config.options import decode_options
from trialkit.config.settings import Settings
from trialkit.project.config import Config, file_settings
from trialkit.project.discovery import find_eval_files
from trialkit.project.eval_detection import dotted_name, parse_with_decorators


class DeclaredEval(NamedTuple):
    """An eval that the source shows."""

    name: str
    """Empty if it is computed when the file loads."""
    file: str
    """Relative to the project's root."""
    project: str
    suite: str = ""


def list_declared_evals(config: Config) -> list[DeclaredEval]:
    """Raise UsageError if the config is invalid. Plugins are code, so their settings are not applied."""
    declared = []
    for project in config.projects or [""]:
        table = file_settings(config, project, plugins=False)
        patterns = decode_options({key: table[key] for key in ("include", "exclude") if key in table}, Settings)
        for path in find_eval_files(config.root, [], patterns, only_included=False):
            if path.suffix != ".py" or not path.is_relative_to(config.root):
                continue
            file = path.relative_to(config.root).as_posix()
            found = list(_read_names_and_suites(path, config.root)) or [("", "")]
            declared += [DeclaredEval(name, file, project, suite) for name, suite in found]
    return list(dict.fromkeys(declared))


def _read_names_and_suites(file: Path, root: Path) -> Iterator[tuple[str, str]]:
    module, decorators = parse_with_decorators(file, root)
    decorator_calls = set()
    for node in ast.walk(module):  # A function comes before its decorators.
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            for decorator in node.decorator_list:
                if dotted_name(decorator) in decorators:
                    yield node.name, ""
                elif isinstance(decorator, ast.Call) and dotted_name(decorator.func) in decorators:
                    decorator_calls.add(decorator)
                    yield _read_keyword(decorator, "name", node.name), _read_keyword(decorator, "suite")
        elif isinstance(node, ast.Call) and node not in decorator_calls and dotted_name(node.func) in decorators:
            yield _read_keyword(node, "name"), _read_keyword(node, "suite")


def _read_keyword(call: ast.Call, name: str, default: str = "") -> str:
    """Return a keyword argument's text, or "" if it is computed."""
    for keyword in call.keywords:
        if keyword.arg == name:
            return str(keyword.value.value) if isinstance(keyword.value, ast.Constant) else ""
    return default
