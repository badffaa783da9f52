"""Finds the user's own modules that a script imports, without running it, so that an edit to one is noticed."""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_JAVASCRIPT_IMPORT = re.compile(r"""\b(?:require|import|from)\s*\(?\s*["']([\w@.][^"'\s]{0,200})["']""")
_JAVASCRIPT_SUFFIXES = (".js", ".cjs", ".mjs")
_JAVASCRIPT_ENDINGS = ("", ".js", ".json", "/index.js")
"""What Node may add to the path in a `require`."""


def find_imported_files(script: Path) -> set[Path]:
    """Return the script, and the files that it imports directly or through one another.

    Those are Python modules in the script's folder or below it, and JavaScript modules that a relative path names or
    that are linked into `node_modules`, as the packages of a workspace are.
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
            return list(_list_javascript_candidates(file))
    except (OSError, SyntaxError, ValueError, RecursionError):
        pass
    return []


def _list_javascript_candidates(file: Path) -> Iterator[Path]:
    for name in _JAVASCRIPT_IMPORT.findall(file.read_text("utf-8", errors="replace")):
        paths = [file.parent / name] if name.startswith(".") else _list_linked_modules(name, file)
        for path in paths:
            yield from [Path(f"{path}{ending}").resolve() for ending in _JAVASCRIPT_ENDINGS]


def _list_linked_modules(name: str, importer: Path) -> list[Path]:
    """Return the paths that a package's name could mean, unless it is an installed package."""
    paths = [(folder / "node_modules" / name).resolve() for folder in importer.parents]
    paths = [path for path in paths if "node_modules" not in path.parts]
    for package in paths[:]:
        with suppress(OSError, ValueError, LookupError, TypeError):
            manifest = json.loads((package / "package.json").read_bytes())
            paths.append(package / (manifest.get("main") or manifest["exports"]))
    return paths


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
