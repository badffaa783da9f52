"""Finds the user's own modules that a script imports, without running it, so that an edit to one is noticed."""

import ast
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

_RELATIVE_IMPORT = re.compile(r"""\b(?:require|import|from)\s*\(?\s*["'](\.\.?/[^"'\n]*)["']""")
_JAVASCRIPT_SUFFIXES = (".js", ".cjs", ".mjs")
_JAVASCRIPT_ENDINGS = ("", ".js", ".json", "/index.js")
"""What Node may add to the path in a `require`."""


def find_imported_files(script: Path) -> set[Path]:
    """Return the script, and the files that it imports directly or through one another.

    Those are Python modules in the script's folder or below it, and JavaScript modules that a relative path names.
    """
    found = {script}
    unread = [script]
    while unread:
        for candidate in _list_candidates(unread.pop(), script.parent):
            if candidate not in found and candidate.is_file():
                found.add(candidate)
                unread.append(candidate)
    return found


def _list_candidates(file: Path, import_root: Path) -> list[Path]:
    """Return the paths that a file's imports could mean. A file that cannot be read fails later, when it is run."""
    try:
        if file.suffix == ".py":
            return list(_list_python_candidates(file, import_root))
        if file.suffix in _JAVASCRIPT_SUFFIXES:
            paths = _RELATIVE_IMPORT.findall(file.read_text("utf-8", errors="replace"))
            return [(file.parent / f"{path}{ending}").resolve() for path in paths for ending in _JAVASCRIPT_ENDINGS]
    except (OSError, SyntaxError, ValueError, RecursionError):
        pass
    return []


def _list_python_candidates(file: Path, import_root: Path) -> Iterator[Path]:
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(file.read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _list_module_files(import_root, alias.name)
        elif isinstance(node, ast.ImportFrom):
            folder = file.joinpath(*[".."] * node.level).resolve() if node.level else import_root
            for alias in node.names:  # In `from a import b`, b may be a module too.
                yield from _list_module_files(folder, f"{node.module or ''}.{alias.name}")


def _list_module_files(folder: Path, dotted_name: str) -> Iterator[Path]:
    for part in filter(str.isidentifier, dotted_name.split(".")):
        yield folder / f"{part}.py"
        folder /= part
        yield folder / "__init__.py"
