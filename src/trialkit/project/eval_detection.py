"""Tells an eval's file from an unrelated script of a similar name, without running either."""

import ast
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

_MAX_IMPORT_DEPTH = 10


def may_define_evals(file: Path, root: Path) -> bool:
    """Whether the file mentions trialkit, or uses `tk.eval` through a module of the project. Raises OSError."""
    source = file.read_bytes().replace(b"\0", b"")  # A UTF-16 file is then refused, not passed over.
    if b"trialkit" in source or re.search(rb"\btk\.eval\b", source):
        return True

    # This is the import path that the file would be loaded with.
    import_path = [file.parent, root]
    for folder in file.parents:
        if not (folder / "__init__.py").is_file():
            import_path.append(folder)
            break
    module = _parse(file)
    return _uses(module, _EvalMakers(import_path).of(file))


class _EvalMakers:
    """Finds the dotted names in a module that make an eval when called: `tk.eval`, its aliases and its wrappers."""

    def __init__(self, import_path: list[Path]) -> None:
        self._import_path = import_path
        self._found: dict[Path, set[str]] = {}
        self._depth = 0

    def of(self, file: Path) -> set[str]:
        if file in self._found or self._depth > _MAX_IMPORT_DEPTH:
            return self._found.get(file, set())
        names = self._found[file] = set()  # Stored first, since imports may form a cycle.
        module = _parse(file)

        self._depth += 1
        for node in ast.walk(module):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    makers = self._of_module(alias.name, self._import_path)
                    names.update(f"{alias.asname or alias.name}.{maker}" for maker in makers)
            elif isinstance(node, ast.ImportFrom):
                names.update(self._imported_from(node, file))
        self._depth -= 1

        for statement in module.body:
            names.update(list(_defined_by(statement, names)))
        return names

    def _imported_from(self, node: ast.ImportFrom, file: Path) -> Iterator[str]:
        folders = list(file.parents[node.level - 1 : node.level]) if node.level else self._import_path
        module = node.module or ""
        makers = self._of_module(module, folders)
        for alias in node.names:
            if alias.name == "*":
                yield from makers
                continue
            local_name = alias.asname or alias.name
            yield from _renamed(makers, alias.name, local_name)
            for maker in self._of_module(f"{module}.{alias.name}", folders):
                yield f"{local_name}.{maker}"

    def _of_module(self, module: str, folders: list[Path]) -> set[str]:
        if module == "trialkit":
            return {"eval"}
        for folder in folders:
            path = folder.joinpath(*module.split("."))
            for file in (path / "__init__.py", path.parent / f"{path.name}.py"):
                if file.is_file():
                    return set(self.of(file))
        return set()


def _defined_by(statement: ast.stmt, makers: set[str]) -> Iterator[str]:
    """The makers that a statement adds, as `tk = trialkit` or a function that calls `tk.eval` does."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        if any(_uses(inner, makers) for inner in statement.body):
            yield statement.name
    elif isinstance(statement, ast.Assign) and isinstance(target := statement.targets[0], ast.Name):
        yield from _renamed(makers, dotted_name(statement.value), target.id)
        if _uses(statement.value, makers):
            yield target.id


def _renamed(makers: set[str], old: str, new: str) -> Iterator[str]:
    for maker in makers:
        if maker == old or maker.startswith(f"{old}."):
            yield new + maker.removeprefix(old)


def _uses(tree: ast.AST, makers: set[str]) -> bool:
    return bool(makers) and any(dotted_name(node) in makers for node in ast.walk(tree))


def dotted_name(node: ast.AST) -> str:
    """`a.b.c` for such an expression, and "" for any other."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute) and (owner := dotted_name(node.value)):
        return f"{owner}.{node.attr}"
    return ""


def _parse(file: Path) -> ast.Module:
    """A file that cannot be parsed shows no use of trialkit. The caller reports it as skipped."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])
